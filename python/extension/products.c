// npu/Products.h for Python. Each function returns whether it did the work.
#include "extension.h"

#include "npu/Products.h"

// The last may be None, and is then given as NULL. False if one is not a tensor that C can read.
static bool read_operands(PyObject *const *objects, int count, NpuTensor *tensors,
                          const NpuTensor **given) {
  for (int i = 0; i < count; i++) {
    given[i] = i == count - 1 && objects[i] == Py_None ? NULL : &tensors[i];
    if (given[i] && !read_tensor(objects[i], false, &tensors[i])) {
      PyErr_Clear();
      return false;
    }
  }
  return true;
}

static PyObject *has_products(PyObject *self, PyObject *unused) {
  (void)self;
  (void)unused;
  return PyBool_FromLong(npuHasProducts());
}

static PyObject *multiply(PyObject *self, PyObject *arguments) {
  (void)self;
  PyObject *objects[4];
  NpuTensor tensors[4];
  const NpuTensor *x[4];
  if (!PyArg_ParseTuple(arguments, "OOOO", &objects[0], &objects[1], &objects[2], &objects[3]))
    return NULL;
  if (!read_operands(objects, 4, tensors, x))
    Py_RETURN_FALSE;
  PyThreadState *thread = PyEval_SaveThread();
  bool done = npuMultiply(x[0], x[1], x[2], x[3]);
  PyEval_RestoreThread(thread);
  return PyBool_FromLong(done);
}

static PyObject *attend(PyObject *self, PyObject *arguments) {
  (void)self;
  PyObject *objects[6];
  NpuTensor tensors[6];
  const NpuTensor *x[6];
  float scale;
  int is_causal;
  if (!PyArg_ParseTuple(arguments, "OOOOOOfp", &objects[0], &objects[1], &objects[2], &objects[3],
                        &objects[4], &objects[5], &scale, &is_causal))
    return NULL;
  if (!read_operands(objects, 6, tensors, x))
    Py_RETURN_FALSE;
  PyThreadState *thread = PyEval_SaveThread();
  bool done = npuAttend(&(NpuAttention){x[0], x[1], x[2], x[3], x[4], x[5], scale, is_causal});
  PyEval_RestoreThread(thread);
  return PyBool_FromLong(done);
}

// convolve(written, result, image, weight, bias, stride, padding, dilation, groups), where
// `written` is the position of the tensor to compute among the first three.
static PyObject *convolve(PyObject *self, PyObject *arguments) {
  static bool (*const functions[])(const NpuConvolution *) = {npuConvolve, npuConvolveToImage,
                                                              npuConvolveToWeight};
  (void)self;
  PyObject *objects[4];
  NpuTensor tensors[4];
  const NpuTensor *x[4];
  unsigned char written;
  int n[7];
  if (!PyArg_ParseTuple(arguments, "bOOOO(ii)(ii)(ii)i", &written, &objects[0], &objects[1],
                        &objects[2], &objects[3], &n[0], &n[1], &n[2], &n[3], &n[4], &n[5], &n[6]))
    return NULL;
  if (written > 2 || !read_operands(objects, 4, tensors, x))
    Py_RETURN_FALSE;
  NpuConvolution given = {x[0], x[1], x[2], x[3], {n[0], n[1]}, {n[2], n[3]}, {n[4], n[5]}, n[6]};
  PyThreadState *thread = PyEval_SaveThread();
  bool done = functions[written](&given);
  PyEval_RestoreThread(thread);
  return PyBool_FromLong(done);
}

PyMethodDef PRODUCT_FUNCTIONS[] = {{"has_products", has_products, METH_NOARGS, NULL},
                                   {"multiply", multiply, METH_VARARGS, NULL},
                                   {"attend", attend, METH_VARARGS, NULL},
                                   {"convolve", convolve, METH_VARARGS, NULL},
                                   {NULL}};
