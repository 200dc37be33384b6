// Call(program, dtypes, allocate, allocate_on_host, after_write, on_overlap, device=None): a
// program bound to the functions of an array library. Its `run` checks, allocates and launches in
// one call.
#include "extension.h"

#include "runtime/tensors.h"

enum { TENSORS_ON_STACK = 24, LEAST_ELEMENTS_TO_FREE_THE_GIL = 1 << 15 };

// A reference to each of the constructor's arguments.
enum { PROGRAM, DTYPES, ALLOCATE, ALLOCATE_ON_HOST, AFTER_WRITE, ON_OVERLAP, DEVICE };
typedef Record Call;

typedef struct {
  const Call *call;
  PyThreadState *thread; // Set while the GIL is released.
} Running;

static void enter_python(const Running *running) {
  if (running->thread)
    PyEval_RestoreThread(running->thread);
}

static void leave_python(Running *running) {
  if (running->thread)
    running->thread = PyEval_SaveThread();
}

static bool allocate(void *self, NpuTensor *tensor, bool on_host) {
  Running *running = self;
  PyObject *const *fields = running->call->fields;
  enter_python(running);
  PyObject *sizes = tuple_of(tensor->sizes, tensor->rank),
           *strides = tuple_of(tensor->strides, tensor->rank);
  PyObject *made = sizes && strides
                       ? PyObject_CallFunctionObjArgs(
                             fields[on_host ? ALLOCATE_ON_HOST : ALLOCATE], sizes, strides,
                             PyTuple_GetItem(fields[DTYPES], tensor->type), NULL)
                       : NULL;
  NpuTensor described;
  if (made && !read_tensor(made, true, &described))
    Py_CLEAR(made);
  Py_XDECREF(sizes);
  Py_XDECREF(strides);
  leave_python(running);
  tensor->data = made ? described.data : NULL;
  tensor->owner = made;
  return made != NULL;
}

static void release(void *self, void *owner) {
  enter_python(self);
  Py_DECREF((PyObject *)owner);
  leave_python(self);
}

static bool launch(void *self, int kernel, const NpuTensor *const *arguments, int count) {
  return device_launch(((Running *)self)->call->fields[DEVICE], kernel, arguments, count);
}

static bool copy(void *self, const NpuTensor *to, const NpuTensor *from) {
  return device_copy(((Running *)self)->call->fields[DEVICE], to, from);
}

// Takes the references that the results hold.
static PyObject *give_results(int count, const NpuTensor *results) {
  if (count == 1)
    return results[0].owner;
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; i < count; i++)
    if (tuple)
      PyTuple_SetItem(tuple, i, results[i].owner);
    else
      Py_DECREF((PyObject *)results[i].owner);
  return tuple;
}

// Calls a function with a list of the arguments: all, or those that were written to.
static PyObject *call_with(PyObject *function, const NpuSignature *signature,
                           PyObject *const *arguments, bool only_written) {
  PyObject *list = PyList_New(0);
  for (int i = 0; list && i < signature->argumentCount; i++)
    if ((!only_written || signature->arguments[i].isMemRef) &&
        PyList_Append(list, arguments[i]) != 0)
      Py_CLEAR(list);
  PyObject *answer = list ? PyObject_CallFunctionObjArgs(function, list, NULL) : NULL;
  Py_XDECREF(list);
  return answer;
}

static PyObject *run_with(const Call *call, PyObject *const *arguments, NpuTensor *tensors) {
  const NpuProgram *program = ((Program *)call->fields[PROGRAM])->program;
  const NpuSignature *signature = npuSignature(program);
  int64_t numbers[signature->argumentCount + 1], elements = 0;
  bool writes = false;
  for (int i = 0; i < signature->argumentCount; i++) {
    const NpuParameter *parameter = &signature->arguments[i];
    if (!(parameter->rank < 0 ? read_number(arguments[i], parameter->type, &numbers[i], &tensors[i])
                              : read_tensor(arguments[i], parameter->isMemRef, &tensors[i])))
      return NULL;
    elements += tensor_elements(&tensors[i]);
    writes |= parameter->isMemRef;
  }
  // Work for a device is only queued, which takes no time worth sharing.
  bool on_device = call->fields[DEVICE] != Py_None,
       frees_gil = !on_device && elements >= LEAST_ELEMENTS_TO_FREE_THE_GIL;
  Running running = {call, frees_gil ? PyEval_SaveThread() : NULL};
  NpuDevice device = {&running, allocate, release, on_device ? launch : NULL,
                      on_device ? copy : NULL};
  NpuTensor *results = tensors + signature->argumentCount;
  char *messages;
  NpuStatus status = npuRun(program, tensors, results, &device, &messages);
  enter_python(&running);

  if (status == NPU_OVERLAP && call->fields[ON_OVERLAP] != Py_None) {
    free(messages);
    return call_with(call->fields[ON_OVERLAP], signature, arguments, false);
  }
  if (status != NPU_OK)
    return raise_messages(status == NPU_FAILED ? PyExc_RuntimeError : PyExc_ValueError, messages);
  PyObject *answer = give_results(signature->resultCount, results);
  if (answer && writes && call->fields[AFTER_WRITE] != Py_None) {
    PyObject *nothing = call_with(call->fields[AFTER_WRITE], signature, arguments, true);
    if (!nothing)
      Py_CLEAR(answer);
    Py_XDECREF(nothing);
  }
  return answer;
}

static PyObject *run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  const Call *call = (const Call *)self;
  const NpuSignature *signature = npuSignature(((Program *)call->fields[PROGRAM])->program);
  if (count != signature->argumentCount)
    return PyErr_Format(PyExc_TypeError, "the function takes %d arguments, not %zd",
                        signature->argumentCount, count);
  size_t total = (size_t)count + (size_t)signature->resultCount;
  NpuTensor local[TENSORS_ON_STACK],
      *tensors = total <= TENSORS_ON_STACK ? local : malloc(total * sizeof *tensors);
  PyObject *answer = tensors ? run_with(call, arguments, tensors) : PyErr_NoMemory();
  if (tensors != local)
    free(tensors);
  return answer;
}

static PyObject *call_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  PyObject *fields[RECORD_FIELDS] = {[DEVICE] = Py_None};
  (void)keywords;
  if (!PyArg_ParseTuple(arguments, "O!O!OOOO|O!", ProgramType, &fields[PROGRAM], &PyTuple_Type,
                        &fields[DTYPES], &fields[ALLOCATE], &fields[ALLOCATE_ON_HOST],
                        &fields[AFTER_WRITE], &fields[ON_OVERLAP], DeviceType, &fields[DEVICE]))
    return NULL;
  return record_new(type, fields);
}

static PyMethodDef METHODS[] = {{"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
                                {NULL}};
static PyType_Slot SLOTS[] = {{Py_tp_new, (void *)call_new},
                              {Py_tp_dealloc, (void *)record_dealloc},
                              {Py_tp_traverse, (void *)record_traverse},
                              {Py_tp_methods, METHODS},
                              {0}};
PyType_Spec CALL_SPEC = {"npu_mlir._C.Call", sizeof(Call), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, SLOTS};
