// npu_mlir._C: npu/Program.h for Python, on the stable ABI.
#ifndef NPU_EXTENSION_H
#define NPU_EXTENSION_H

#include <Python.h>

#include "npu/Program.h"

#include <stdlib.h>

// Frees the text, and gives it as a string without its last newline. NULL gives an empty one.
PyObject *take_text(char *text);
// Raises `type` with the messages, frees them, and returns NULL.
PyObject *raise_messages(PyObject *type, char *messages);
extern PyObject *CompileError;
// Raised by a host that has not changed anything yet, and would rather run the graph by itself.
extern PyObject *StartOver;
// Marks where the next value goes in a tuple of arguments or outputs.
extern PyObject *Operand;

typedef struct {
  PyObject_HEAD NpuProgram *program;
  PyObject *messages;
} Program;

enum { RECORD_FIELDS = 12 };

typedef struct {
  PyObject_HEAD PyObject *fields[RECORD_FIELDS]; // NULL where a type has fewer.
} Record;

// Takes a new reference to each field.
PyObject *record_new(PyTypeObject *type, PyObject *const fields[RECORD_FIELDS]);
int record_traverse(PyObject *self, visitproc visit, void *arg);
void record_dealloc(PyObject *self);

extern PyType_Spec PROGRAM_SPEC, CALL_SPEC, DEVICE_SPEC, HOST_SPEC;
extern PyTypeObject *ProgramType, *DeviceType, *HostType;

extern PyMethodDef PRODUCT_FUNCTIONS[];
extern PyType_Spec KERNELS_SPEC, RECORDINGS_SPEC;

// A tuple of the owner or None, the address, the type, the sizes and the strides.
PyObject *view_of(const NpuTensor *tensor);
// NpuDevice's hooks, for a Device. They need the GIL, and raise an exception when they fail.
bool device_launch(PyObject *device, int kernel, const NpuTensor *const *arguments, int count);
bool device_copy(PyObject *device, const NpuTensor *to, const NpuTensor *from);

PyObject *overlap_launches(PyObject *self, PyObject *overlaps);

// Describes a PyTorch tensor, or an object with the buffer protocol. `owner` is the object,
// borrowed.
bool read_tensor(PyObject *object, bool writes, NpuTensor *tensor);
// Stores a Python number at `storage`, as the type that `tensor` then has.
bool read_number(PyObject *object, NpuType type, int64_t *storage, NpuTensor *tensor);
// A DLPack capsule of that many bytes from the pool.
PyObject *allocate_bytes(PyObject *self, PyObject *count);
PyObject *tuple_of(const int64_t *values, int count);

#endif
