// Hands memory from the pool to PyTorch, which gives it back when the last tensor on it goes.
#include "extension.h"

#include <dlpack.h>

typedef struct {
  DLManagedTensor tensor;
  int64_t size;
} Block;

static void give_back(DLManagedTensor *tensor) {
  npuRelease(tensor->dl_tensor.data);
  free(tensor);
}

// Whoever takes the tensor renames the capsule.
static void drop_if_untaken(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor"))
    give_back(PyCapsule_GetPointer(capsule, "dltensor"));
}

PyObject *allocate_bytes(PyObject *self, PyObject *count) {
  (void)self;
  size_t bytes = PyLong_AsSize_t(count);
  if (PyErr_Occurred())
    return NULL;
  Block *block = malloc(sizeof *block);
  void *data = block ? npuAllocate(bytes) : NULL;
  if (!data) {
    free(block);
    return PyErr_Format(PyExc_RuntimeError, "out of memory for a tensor of %zu bytes", bytes);
  }
  *block = (Block){{{data, {kDLCPU, 0}, 1, {kDLUInt, 8, 1}, &block->size}, NULL, give_back},
                   (int64_t)bytes};
  PyObject *capsule = PyCapsule_New(block, "dltensor", drop_if_untaken);
  if (!capsule)
    give_back(&block->tensor);
  return capsule;
}
