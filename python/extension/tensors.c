// Reads tensors through DLPack's C exchange table, which needs no link to libtorch.
#include "extension.h"

#include "backend/cpu/tensors.h"

#include <dlpack.h>
#include <string.h>

static NpuType type_for(int code, int bits) {
  int size = bits == 8 ? 0 : bits == 16 ? 1 : bits == 32 ? 2 : bits == 64 ? 3 : -1;
  static const NpuType floats[] = {NPU_NO_TYPE, NPU_F16, NPU_F32, NPU_F64};
  if (size < 0)
    return NPU_NO_TYPE;
  return code == kDLInt             ? (NpuType)(NPU_I8 + size)
         : code == kDLUInt          ? (NpuType)(NPU_U8 + size)
         : code == kDLFloat         ? floats[size]
         : code == kDLBfloat        ? NPU_BF16
         : code == kDLFloat8_e4m3fn ? NPU_F8E4M3FN
         : code == kDLFloat8_e5m2   ? NPU_F8E5M2
         : code == kDLBool          ? NPU_BOOL
                                    : NPU_NO_TYPE;
}

static const DLPackExchangeAPI *exchange_table(PyObject *object) {
  static PyTypeObject *known_type; // Its subclasses, such as Parameter, share its table.
  static const DLPackExchangeAPI *known_table;
  PyTypeObject *type = Py_TYPE(object);
  if (known_type && PyObject_TypeCheck(object, known_type))
    return known_table;
  PyObject *capsule = PyObject_GetAttrString((PyObject *)type, "__dlpack_c_exchange_api__");
  const DLPackExchangeAPI *table =
      capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
  Py_XDECREF(capsule);
  PyErr_Clear();
  if (!table || table->header.version.major != DLPACK_MAJOR_VERSION ||
      !table->dltensor_from_py_object_no_sync)
    return NULL;
  Py_INCREF((PyObject *)type);
  Py_XDECREF((PyObject *)known_type);
  known_type = type;
  return known_table = table;
}

static bool set_shape(NpuTensor *tensor, int rank, const int64_t *sizes, const int64_t *strides,
                      int64_t unit) {
  if (rank > NPU_MAX_RANK || tensor->type == NPU_NO_TYPE) {
    PyErr_SetString(PyExc_TypeError, "the array's dtype or rank is not one that kernels take");
    return false;
  }
  tensor->rank = rank;
  for (int64_t dim = rank, dense = 1; dim-- > 0; dense *= sizes[dim]) {
    tensor->sizes[dim] = sizes[dim];
    tensor->strides[dim] = !strides ? dense : unit == 1 ? strides[dim] : strides[dim] / unit;
  }
  return true;
}

static bool read_buffer(PyObject *object, bool writes, NpuTensor *tensor) {
  Py_buffer view;
  if (PyObject_GetBuffer(object, &view, writes ? PyBUF_RECORDS : PyBUF_RECORDS_RO) != 0)
    return false;
  char letter = view.format[1] ? 'x' : view.format[0];
  int code = strchr("bhilq", letter)   ? kDLInt
             : strchr("BHILQ", letter) ? kDLUInt
             : strchr("efd", letter)   ? kDLFloat
             : letter == '?'           ? kDLBool
                                       : -1;
  tensor->data = view.buf;
  tensor->type = type_for(code, (int)view.itemsize * 8);
  bool ok = set_shape(tensor, view.ndim, view.shape, view.strides, view.itemsize);
  PyBuffer_Release(&view);
  return ok;
}

bool read_tensor(PyObject *object, bool writes, NpuTensor *tensor) {
  const DLPackExchangeAPI *table = exchange_table(object);
  DLTensor described;
  tensor->owner = object;
  if (!table)
    return read_buffer(object, writes, tensor);
  if (table->dltensor_from_py_object_no_sync(object, &described) != 0)
    return false;
  tensor->data = (void *)((uintptr_t)described.data + described.byte_offset);
  tensor->type = type_for(described.dtype.code, described.dtype.bits);
  if (!set_shape(tensor, described.ndim, described.shape, described.strides, 1))
    return false;
  if (described.data || !tensor_elements(tensor))
    return true;
  PyErr_SetString(PyExc_ValueError, "a tensor has no memory, as fake and zero tensors have none");
  return false;
}

static int64_t read_integer(PyObject *object, NpuType type) {
  bool is_unsigned = type >= NPU_U8 && type <= NPU_U64;
  int bits = type == NPU_INDEX ? 64 : 8 << (type - (is_unsigned ? NPU_U8 : NPU_I8));
  PyObject *whole = PyNumber_Index(object);
  if (!whole)
    return 0;
  int64_t value =
      is_unsigned ? (int64_t)PyLong_AsUnsignedLongLong(whole) : PyLong_AsLongLong(whole);
  int64_t beyond = bits == 64    ? 0
                   : is_unsigned ? value >> bits
                                 : (value < 0 ? ~value : value) >> (bits - 1);
  if (beyond && !PyErr_Occurred())
    PyErr_Format(PyExc_OverflowError, "%S does not fit %si%d", whole, is_unsigned ? "u" : "", bits);
  Py_DECREF(whole);
  return value;
}

bool read_number(PyObject *object, NpuType type, int64_t *storage, NpuTensor *tensor) {
  tensor->data = storage;
  tensor->owner = NULL;
  tensor->type = type;
  tensor->rank = 0;
  if (type == NPU_F64 || type == NPU_F32) {
    double wide = PyFloat_AsDouble(object);
    float narrow = (float)wide;
    memcpy(storage, type == NPU_F64 ? (void *)&wide : (void *)&narrow,
           type == NPU_F64 ? sizeof wide : sizeof narrow);
  } else if (is_half(type) || is_fp8(type)) {
    return read_tensor(object, false, tensor);
  } else {
    *storage = type == NPU_BOOL ? PyObject_IsTrue(object) : read_integer(object, type);
  }
  return !PyErr_Occurred();
}

PyObject *tuple_of(const int64_t *values, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++)
    if (PyTuple_SetItem(tuple, i, PyLong_FromLongLong(values[i])) != 0)
      Py_CLEAR(tuple);
  return tuple;
}
