// npu/Products.h for Python. Each function returns whether it did the work.
#include "extension.h"

#include "npu/Products.h"

// `given[i]` is NULL for None. False if one is not a tensor that C can read.
static bool read_operands(PyObject *const *objects, int count, NpuTensor *tensors,
                          const NpuTensor **given) {
  for (int i = 0; i < count; i++) {
    given[i] = objects[i] == Py_None ? NULL : &tensors[i];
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
  if (!read_operands(objects, 4, tensors, x) || !x[0] || !x[1] || !x[2])
    Py_RETURN_FALSE;
  PyThreadState *thread = PyEval_SaveThread();
  bool done = npuMultiply(x[0], x[1], x[2], x[3]);
  PyEval_RestoreThread(thread);
  return PyBool_FromLong(done);
}

PyMethodDef PRODUCT_FUNCTIONS[] = {{"has_products", has_products, METH_NOARGS, NULL},
                                   {"multiply", multiply, METH_VARARGS, NULL},
                                   {NULL}};
