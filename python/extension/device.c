// Device(launch, copy, current_stream, index, allocate_bytes=None): where a Call's kernels run, if
// not on the CPU.
//
// `launch(kernel, views)` runs a kernel from Python. On CUDA it may answer with a Recipe.
// Later launches with the same classes, sizes, strides and alignment then go straight to the
// driver.
#include "extension.h"

#include "device_cuda.h"

enum { MOST_RECIPES = 4096, ALIGNMENT = 16 };
enum { LAUNCH, COPY, ALLOCATE_BYTES, CURRENT_STREAM, INDEX, RECIPES };

typedef struct {
  Record record;
  void *context; // CUDA's, once there is a recipe.
} Device;

// Each launch takes the kernel's own arguments, then the buffers for partial results, and then the
// 64-bit words that follow the last launch here.
typedef struct {
  int64_t launch_count, partial_count, partial_bytes;
  CudaKernel launches[];
} Recipe;

PyObject *view_of(const NpuTensor *tensor) {
  return Py_BuildValue(
      "ONiNN", tensor->owner ? tensor->owner : Py_None, PyLong_FromVoidPtr(tensor->data),
      tensor->type, tuple_of(tensor->sizes, tensor->rank), tuple_of(tensor->strides, tensor->rank));
}

bool device_copy(PyObject *device, const NpuTensor *to, const NpuTensor *from) {
  PyObject *answer =
      PyObject_CallFunction(((Record *)device)->fields[COPY], "NN", view_of(to), view_of(from));
  Py_XDECREF(answer);
  return answer != NULL;
}

static PyObject *launch_in_python(const Device *device, int kernel,
                                  const NpuTensor *const *arguments, int count) {
  PyObject *views = PyList_New(count);
  for (int i = 0; views && i < count; i++) {
    PyObject *view = view_of(arguments[i]);
    if (!view || PyList_SetItem(views, i, view) != 0)
      Py_CLEAR(views);
  }
  return views ? PyObject_CallFunction(device->record.fields[LAUNCH], "iN", kernel, views) : NULL;
}

// All that a launcher's choices depend on.
static PyObject *key_of(int kernel, const NpuTensor *const *arguments, int count) {
  int64_t words[1 + count * (1 + 2 * NPU_MAX_RANK)], *next = words;
  *next++ = kernel;
  for (int i = 0; i < count; i++) {
    const NpuTensor *tensor = arguments[i];
    *next++ = tensor->owner ? (intptr_t)Py_TYPE((PyObject *)tensor->owner) +
                                  ((uintptr_t)tensor->data % ALIGNMENT == 0)
                            : 0;
    for (int dim = 0; dim < tensor->rank; dim++) {
      *next++ = tensor->sizes[dim];
      *next++ = tensor->strides[dim];
    }
  }
  return PyBytes_FromStringAndSize((const char *)words, (char *)next - (char *)words);
}

static bool launch_on_stream(const Device *device, const Recipe *recipe, void **parameters) {
  PyObject *handle = PyObject_CallFunctionObjArgs(device->record.fields[CURRENT_STREAM],
                                                  device->record.fields[INDEX], NULL);
  if (!handle)
    return false;
  void *stream = PyLong_AsVoidPtr(handle);
  Py_DECREF(handle);
  const char *error = NULL;
  PyThreadState *thread = PyEval_SaveThread(); // The driver waits when its queue is full.
  for (int64_t i = 0; !error && i < recipe->launch_count; i++)
    error = cuda_launch(device->context, &recipe->launches[i], stream, parameters);
  PyEval_RestoreThread(thread);
  if (error)
    PyErr_Format(PyExc_RuntimeError, "CUDA could not launch a kernel: %s", error);
  return !error;
}

static bool follow_recipe(const Device *device, PyObject *bytes, const NpuTensor *const *arguments,
                          int count) {
  char *start = PyBytes_AsString(bytes);
  Recipe *recipe = (Recipe *)start;
  int64_t *words = (int64_t *)(recipe->launches + recipe->launch_count);
  int64_t word_count = (int64_t *)(start + PyBytes_Size(bytes)) - words;
  PyObject *scratch = NULL; // PyTorch hands it out again only to later work on this stream.
  NpuTensor memory;
  if (recipe->partial_count) {
    scratch = PyObject_CallFunction(device->record.fields[ALLOCATE_BYTES], "L",
                                    (long long)recipe->partial_count * recipe->partial_bytes);
    if (!scratch || !read_tensor(scratch, true, &memory)) {
      Py_XDECREF(scratch);
      return false;
    }
  }
  char *partials[recipe->partial_count + 1];
  void *parameters[count + recipe->partial_count + word_count], **next = parameters;
  for (int i = 0; i < count; i++)
    *next++ = arguments[i]->owner ? (void *)&arguments[i]->data : arguments[i]->data;
  for (int64_t i = 0; i < recipe->partial_count; i++) {
    partials[i] = (char *)memory.data + i * recipe->partial_bytes;
    *next++ = (void *)&partials[i];
  }
  for (int64_t i = 0; i < word_count; i++)
    *next++ = &words[i];
  bool ok = launch_on_stream(device, recipe, parameters);
  Py_XDECREF(scratch);
  return ok;
}

static bool remember(Device *device, PyObject *key, PyObject *recipe) {
  if (!PyBytes_Check(recipe) || PyBytes_Size(recipe) < (Py_ssize_t)sizeof(Recipe))
    return true;
  if (!device->context)
    device->context = cuda_context((int)PyLong_AsLong(device->record.fields[INDEX]));
  if (PyDict_Size(device->record.fields[RECIPES]) >= MOST_RECIPES)
    PyDict_Clear(device->record.fields[RECIPES]);
  return !device->context || PyDict_SetItem(device->record.fields[RECIPES], key, recipe) == 0;
}

bool device_launch(PyObject *self, int kernel, const NpuTensor *const *arguments, int count) {
  Device *device = (Device *)self;
  PyObject *key = key_of(kernel, arguments, count);
  if (!key)
    return false;
  PyObject *recipe = Py_XNewRef(PyDict_GetItem(device->record.fields[RECIPES], key));
  bool ok = recipe ? follow_recipe(device, recipe, arguments, count)
                   : (recipe = launch_in_python(device, kernel, arguments, count)) &&
                         remember(device, key, recipe);
  Py_XDECREF(recipe);
  Py_DECREF(key);
  return ok;
}

PyObject *overlap_launches(PyObject *self, PyObject *overlaps) {
  (void)self;
  cuda_overlaps = overlaps == Py_True;
  Py_RETURN_NONE;
}

static PyObject *device_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  PyObject *fields[RECORD_FIELDS] = {[ALLOCATE_BYTES] = Py_None};
  (void)keywords;
  if (!PyArg_ParseTuple(arguments, "OOOO!|O", &fields[LAUNCH], &fields[COPY],
                        &fields[CURRENT_STREAM], &PyLong_Type, &fields[INDEX],
                        &fields[ALLOCATE_BYTES]) ||
      !(fields[RECIPES] = PyDict_New()))
    return NULL;
  PyObject *device = record_new(type, fields);
  Py_DECREF(fields[RECIPES]);
  return device;
}

static PyType_Slot SLOTS[] = {{Py_tp_new, (void *)device_new},
                              {Py_tp_dealloc, (void *)record_dealloc},
                              {Py_tp_traverse, (void *)record_traverse},
                              {0}};
PyType_Spec DEVICE_SPEC = {"npu_mlir._C.Device", sizeof(Device), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, SLOTS};
