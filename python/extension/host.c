// Host(callees, outputs, ...): PyTorch, as the host that runs a program's npu.call ops.
#include "running.h"

#include "backend/cpu/tensors.h"

enum { FUNCTION, ARGUMENTS, KEYWORDS, GIVES_SEQUENCE }; // The items of a callee.

PyObject *fill_template(PyObject *template, PyObject *const *values, int count) {
  Py_ssize_t size = PyTuple_Size(template);
  PyObject *filled = size < 0 ? NULL : PyTuple_New(size);
  int next = 0;
  for (Py_ssize_t i = 0; filled && i < size; i++) {
    PyObject *item = PyTuple_GetItem(template, i);
    PyTuple_SetItem(filled, i, item == Operand && next < count ? values[next++] : Py_NewRef(item));
  }
  while (next < count)
    Py_DECREF(values[next++]);
  return filled;
}

static PyObject *object_of(const NpuTensor *value) {
  if (value->owner)
    return Py_NewRef((PyObject *)value->owner);
  return value->type == NPU_BOOL  ? PyBool_FromLong(*(const bool *)value->data)
         : value->type == NPU_F64 ? PyFloat_FromDouble(*(const double *)value->data)
                                  : PyLong_FromLongLong(*(const int64_t *)value->data);
}

static PyObject *call_callee(PyObject *callee, const NpuTensor *const *operands, int count) {
  PyObject *values[count + 1];
  for (int i = 0; i < count; i++)
    if (!(values[i] = object_of(operands[i]))) {
      while (i > 0)
        Py_DECREF(values[--i]);
      return NULL;
    }
  PyObject *arguments = fill_template(PyTuple_GetItem(callee, ARGUMENTS), values, count),
           *keywords = PyTuple_GetItem(callee, KEYWORDS);
  PyObject *answer = arguments ? PyObject_Call(PyTuple_GetItem(callee, FUNCTION), arguments,
                                               keywords == Py_None ? NULL : keywords)
                               : NULL;
  Py_XDECREF(arguments);
  return answer;
}

static bool unpack(PyObject *sequence, void **results, int count) {
  for (int i = 0; i < count; i++)
    if (!(results[i] = PySequence_GetItem(sequence, i))) {
      while (i > 0)
        Py_DECREF((PyObject *)results[--i]);
      return false;
    }
  return true;
}

static bool call(void *self, int number, const NpuTensor *const *operands, int count,
                 void **results, int result_count, bool may_stop) {
  Running *running = self;
  enter_python(running);
  if (may_stop && (running->was_interrupted || PyErr_CheckSignals() != 0))
    return false;
  PyObject *callee = PyTuple_GetItem(running->host[CALLEES], number);
  PyObject *answer = callee ? call_callee(callee, operands, count) : NULL;
  if (!answer)
    return false;
  if (PyTuple_GetItem(callee, GIVES_SEQUENCE) == Py_True) {
    Py_XDECREF(running->answer);
    running->answer = answer;
    return unpack(answer, results, result_count);
  }
  if (result_count)
    results[0] = answer;
  else
    Py_DECREF(answer);
  return true;
}

static bool describe(void *self, NpuTensor *tensor) {
  enter_python(self);
  bool ok = read_tensor(tensor->owner, false, tensor);
  if (!ok)
    PyErr_Clear();
  return ok;
}

static bool take_number(void *self, void *object, NpuType type, int64_t *bits) {
  enter_python(self);
  NpuTensor described;
  bool ok = read_number(object, type, bits, &described);
  if (!ok)
    PyErr_Clear();
  return ok;
}

static void *replace_result(void *self, int number, int position, void *object) {
  Running *running = self;
  return PyObject_CallFunction(running->host[REPLACE], "iiOO", number, position, object,
                               running->answer ? running->answer : Py_None);
}

static bool note_layout(void *self, int number, int position, const NpuTensor *tensor) {
  Running *running = self;
  if (!running->surprises && !(running->surprises = PyList_New(0)))
    return false;
  PyObject *surprise = Py_BuildValue("iiO", number, position, Py_None),
           *strides = surprise ? tuple_of(tensor->strides, tensor->rank) : NULL;
  bool ok = strides && PyTuple_SetItem(surprise, 2, strides) == 0 &&
            PyList_Append(running->surprises, surprise) == 0;
  Py_XDECREF(surprise);
  return ok;
}

static bool is_same_view(const NpuTensor *a, const NpuTensor *b) {
  bool same = a->data == b->data && a->rank == b->rank;
  for (int dim = 0; same && dim < a->rank; dim++)
    same = a->sizes[dim] == b->sizes[dim] && a->strides[dim] == b->strides[dim];
  return same;
}

static void *view(void *self, const NpuTensor *tensor, bool is_tracked) {
  Running *running = self;
  enter_python(running);
  NpuTensor whole;
  if (!read_tensor(tensor->owner, false, &whole))
    return NULL;
  if (!is_tracked && is_same_view(tensor, &whole))
    return Py_NewRef((PyObject *)tensor->owner);
  int64_t bytes = tensor_elements(tensor) ? (char *)tensor->data - (char *)whole.data : 0;
  return PyObject_CallFunction(running->host[is_tracked ? TRACKED_VIEW : ALIAS], "ONNL",
                               tensor->owner, tuple_of(tensor->sizes, tensor->rank),
                               tuple_of(tensor->strides, tensor->rank),
                               (long long)(bytes / npuTypeBytes(tensor->type)));
}

static void retain(void *self, void *object) {
  enter_python(self);
  Py_INCREF((PyObject *)object);
}

static bool is_sole(void *self, void *object) {
  Running *running = self;
  enter_python(running);
  if (Py_REFCNT((PyObject *)object) != 1)
    return false;
  PyObject *answer = PyObject_CallFunctionObjArgs(running->host[IS_SOLE], object, NULL);
  running->was_interrupted |= !answer && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt);
  PyErr_Clear();
  Py_XDECREF(answer);
  return answer == Py_True;
}

static bool will_write(void *self, void *object) {
  Running *running = self;
  enter_python(running);
  static PyObject *name;
  if (!name && !(name = PyUnicode_InternFromString("is_inference")))
    return false;
  PyObject *is_inference = PyObject_CallMethodObjArgs(object, name, NULL);
  if (!is_inference)
    return false;
  PyObject *answer = is_inference == Py_True
                         ? PyObject_CallNoArgs(running->host[CHECK_INFERENCE_WRITE])
                         : PyObject_CallFunction(running->host[COUNT_WRITE], "([O])", object);
  Py_DECREF(is_inference);
  Py_XDECREF(answer);
  return answer != NULL;
}

static bool allocate_temporary(void *self, NpuTensor *tensor, bool on_host) {
  enum { LEAST_POOLED_BYTES = 31 << 20 }; // malloc itself reuses smaller blocks.
  Running *running = self;
  bool pools = running->host[FROM_POOL] != Py_None &&
               tensor_elements(tensor) * npuTypeBytes(tensor->type) >= LEAST_POOLED_BYTES;
  return allocate_with(running,
                       pools ? running->host[FROM_POOL]
                             : running->call[on_host ? ALLOCATE_ON_HOST : ALLOCATE],
                       tensor);
}

static void will_work(void *self) { leave_python(self); }

const NpuHost PYTHON_HOST = {call,   describe, take_number, replace_result,     note_layout, view,
                             retain, is_sole,  will_write,  allocate_temporary, will_work};

static PyObject *host_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  PyObject *fields[RECORD_FIELDS] = {0};
  (void)keywords;
  if (PyTuple_Size(arguments) != HOST_FIELDS)
    return PyErr_Format(PyExc_TypeError, "Host takes %d arguments", HOST_FIELDS);
  for (int i = 0; i < HOST_FIELDS; i++)
    fields[i] = PyTuple_GetItem(arguments, i);
  return record_new(type, fields);
}

static PyType_Slot SLOTS[] = {{Py_tp_new, (void *)host_new},
                              {Py_tp_dealloc, (void *)record_dealloc},
                              {Py_tp_traverse, (void *)record_traverse},
                              {0}};
PyType_Spec HOST_SPEC = {"npu_mlir._C.Host", sizeof(Record), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, SLOTS};
