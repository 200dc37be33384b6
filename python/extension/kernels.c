// Kernels(source): a program's kernels as Python source. See npu/Kernels.h.
#include "extension.h"

#include "npu/Kernels.h"

typedef struct {
  PyObject_HEAD NpuKernels *kernels;
} Kernels;

static bool read_sizes(PyObject *tuple, int64_t *sizes) {
  for (Py_ssize_t dim = 0; dim < PyTuple_Size(tuple); dim++)
    sizes[dim] = PyLong_AsLongLong(PyTuple_GetItem(tuple, dim));
  return !PyErr_Occurred();
}

static bool read_layout(PyObject *layout, NpuTensor *tensor) {
  PyObject *sizes, *strides;
  if (!PyArg_ParseTuple(layout, "O!O!", &PyTuple_Type, &sizes, &PyTuple_Type, &strides))
    return false;
  if (PyTuple_Size(sizes) > NPU_MAX_RANK || PyTuple_Size(strides) != PyTuple_Size(sizes)) {
    PyErr_SetString(PyExc_ValueError, "a layout is up to 16 sizes, and as many strides");
    return false;
  }
  tensor->rank = (int)PyTuple_Size(sizes);
  return read_sizes(sizes, tensor->sizes) && read_sizes(strides, tensor->strides);
}

static PyObject *in_triton(PyObject *self, PyObject *arguments) {
  NpuLaunch launch;
  int overlaps = 0;
  unsigned long long steady = 0;
  PyObject *layouts, *answer = NULL;
  if (!PyArg_ParseTuple(arguments, "iO!ii|pK", &launch.kernel, &PyTuple_Type, &layouts,
                        &launch.cores, &launch.halvings, &overlaps, &steady))
    return NULL;
  launch.overlaps = overlaps;
  launch.steadyArguments = steady;
  int count = launch.argumentCount = (int)PyTuple_Size(layouts);
  NpuTensor *tensors = calloc((size_t)count + 1, sizeof *tensors);
  const NpuTensor **pointers = (const NpuTensor **)calloc((size_t)count + 1, sizeof *pointers);
  bool ok = (tensors && pointers) || PyErr_NoMemory();
  for (int i = 0; tensors && pointers && ok && i < count; i++) {
    pointers[i] = &tensors[i];
    ok = read_layout(PyTuple_GetItem(layouts, i), &tensors[i]);
  }
  if (ok) {
    launch.arguments = pointers;
    char *messages, *text = npuKernelInTriton(((Kernels *)self)->kernels, &launch, &messages);
    answer = text ? take_text(text) : raise_messages(PyExc_RuntimeError, messages);
  }
  free(tensors);
  free((void *)pointers);
  return answer;
}

static PyObject *in_pytorch(PyObject *self, PyObject *arguments) {
  int kernel;
  if (!PyArg_ParseTuple(arguments, "i", &kernel))
    return NULL;
  char *text = npuKernelInPyTorch(((Kernels *)self)->kernels, kernel);
  return text ? take_text(text) : PyErr_Format(PyExc_IndexError, "there is no kernel %d", kernel);
}

static PyObject *first_destination(PyObject *self, PyObject *arguments) {
  int kernel;
  return PyArg_ParseTuple(arguments, "i", &kernel)
             ? PyLong_FromLong(npuFirstDestination(((Kernels *)self)->kernels, kernel))
             : NULL;
}

static PyObject *kernels_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  const char *source;
  Py_ssize_t length;
  (void)keywords;
  if (!PyArg_ParseTuple(arguments, "s#", &source, &length))
    return NULL;
  char *messages;
  PyThreadState *thread = PyEval_SaveThread();
  NpuKernels *read = npuKernelsRead(&(NpuSource){source, (size_t)length}, &messages);
  PyEval_RestoreThread(thread);
  if (!read)
    return raise_messages(CompileError, messages);
  free(messages); // The Program of the same source has them.
  Kernels *self = (Kernels *)PyType_GenericAlloc(type, 0);
  if (self)
    self->kernels = read;
  else
    npuKernelsDestroy(read);
  return (PyObject *)self;
}

static void kernels_dealloc(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  npuKernelsDestroy(((Kernels *)self)->kernels);
  PyObject_Free(self);
  Py_DECREF((PyObject *)type);
}

static PyMethodDef METHODS[] = {{"in_triton", in_triton, METH_VARARGS, NULL},
                                {"in_pytorch", in_pytorch, METH_VARARGS, NULL},
                                {"first_destination", first_destination, METH_VARARGS, NULL},
                                {NULL}};
static PyType_Slot SLOTS[] = {{Py_tp_new, (void *)kernels_new},
                              {Py_tp_dealloc, (void *)kernels_dealloc},
                              {Py_tp_methods, METHODS},
                              {0}};
PyType_Spec KERNELS_SPEC = {"npu_mlir._C.Kernels", sizeof(Kernels), 0, Py_TPFLAGS_DEFAULT, SLOTS};
