// Call(program, dtypes, allocate, allocate_on_host, before_write, fallback, device=None): a program
// bound to the functions of an array library. Its `run` checks, allocates and launches in one call.
// `fallback`, if not None, does the work for arguments that overlap or are not plain memory.
#include "extension.h"

#include "backend/cpu/tensors.h"

enum { TENSORS_ON_STACK = 24, LEAST_ELEMENTS_TO_FREE_THE_GIL = 1 << 15 };

// A reference to each of the constructor's arguments.
enum { PROGRAM, DTYPES, ALLOCATE, ALLOCATE_ON_HOST, BEFORE_WRITE, FALLBACK, DEVICE };
typedef Record Call;

typedef struct {
  const Call *call;
  PyThreadState *thread; // Set while the GIL is released.
  bool writes, was_interrupted;
} Running;

static void enter_python(const Running *running) {
  if (running->thread)
    PyEval_RestoreThread(running->thread);
}

static void leave_python(Running *running) {
  if (running->thread)
    running->thread = PyEval_SaveThread();
}

static PyObject *call_allocator(const Call *call, const NpuTensor *tensor, bool on_host) {
  PyObject *sizes = tuple_of(tensor->sizes, tensor->rank),
           *strides = sizes ? tuple_of(tensor->strides, tensor->rank) : NULL;
  PyObject *made = strides ? PyObject_CallFunctionObjArgs(
                                 call->fields[on_host ? ALLOCATE_ON_HOST : ALLOCATE], sizes,
                                 strides, PyTuple_GetItem(call->fields[DTYPES], tensor->type), NULL)
                           : NULL;
  Py_XDECREF(sizes);
  Py_XDECREF(strides);
  return made;
}

static bool allocate(void *self, NpuTensor *tensor, bool on_host) {
  Running *running = self;
  enter_python(running);
  PyObject *made;
  // Ctrl-C waits for the end of a call that writes, which it must not leave half done.
  while (!(made = call_allocator(running->call, tensor, on_host)) && running->writes &&
         PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
    PyErr_Clear();
    running->was_interrupted = true;
  }
  NpuTensor described;
  if (made && !read_tensor(made, true, &described))
    Py_CLEAR(made);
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

static const NpuProgram *program_of(const Call *call) {
  return ((Program *)call->fields[PROGRAM])->program;
}

// Calls a field with a list of the arguments: those that are written to for BEFORE_WRITE, else all.
static PyObject *call_hook(const Call *call, int field, PyObject *const *arguments) {
  const NpuSignature *signature = npuSignature(program_of(call));
  PyObject *list = PyList_New(0);
  for (int i = 0; list && i < signature->argumentCount; i++)
    if ((field != BEFORE_WRITE || signature->arguments[i].isMemRef) &&
        PyList_Append(list, arguments[i]) != 0)
      Py_CLEAR(list);
  PyObject *answer = list ? PyObject_CallFunctionObjArgs(call->fields[field], list, NULL) : NULL;
  Py_XDECREF(list);
  return answer;
}

// For arguments that kernels cannot take. An exception says why, and stands if there is no
// fallback.
static PyObject *fall_back(const Call *call, PyObject *const *arguments) {
  if (call->fields[FALLBACK] == Py_None || !PyErr_ExceptionMatches(PyExc_Exception))
    return NULL;
  PyErr_Clear();
  return call_hook(call, FALLBACK, arguments);
}

static PyObject *run_program(Running *running, PyObject *const *arguments, NpuTensor *tensors,
                             bool is_large) {
  const Call *call = running->call;
  const NpuSignature *signature = npuSignature(program_of(call));
  bool on_device = call->fields[DEVICE] != Py_None;
  NpuDevice device = {running, allocate, release, on_device ? launch : NULL,
                      on_device ? copy : NULL};
  NpuTensor *results = tensors + signature->argumentCount;
  char *messages;
  // Work for a device is only queued, which takes no time worth sharing.
  running->thread = is_large && !on_device ? PyEval_SaveThread() : NULL;
  NpuStatus status = npuRun(program_of(call), tensors, results, &device, &messages);
  enter_python(running);
  if (status == NPU_OK)
    return give_results(signature->resultCount, results);
  raise_messages(status == NPU_FAILED ? PyExc_RuntimeError : PyExc_ValueError, messages);
  return status == NPU_OVERLAP ? fall_back(call, arguments) : NULL;
}

static PyObject *run_with(const Call *call, PyObject *const *arguments, NpuTensor *tensors) {
  const NpuSignature *signature = npuSignature(program_of(call));
  int64_t numbers[signature->argumentCount + 1], elements = 0;
  Running running = {call};
  for (int i = 0; i < signature->argumentCount; i++) {
    const NpuParameter *parameter = &signature->arguments[i];
    if (!(parameter->rank < 0 ? read_number(arguments[i], parameter->type, &numbers[i], &tensors[i])
                              : read_tensor(arguments[i], parameter->isMemRef, &tensors[i])))
      return fall_back(call, arguments);
    elements += min64(tensor_elements(&tensors[i]), LEAST_ELEMENTS_TO_FREE_THE_GIL);
    running.writes |= parameter->isMemRef;
  }
  // First, since a call that fails may have written already.
  if (running.writes && call->fields[BEFORE_WRITE] != Py_None) {
    PyObject *nothing = call_hook(call, BEFORE_WRITE, arguments);
    if (!nothing)
      return NULL;
    Py_DECREF(nothing);
  }
  PyObject *answer =
      run_program(&running, arguments, tensors, elements >= LEAST_ELEMENTS_TO_FREE_THE_GIL);
  if (running.was_interrupted) {
    Py_CLEAR(answer);
    PyErr_SetNone(PyExc_KeyboardInterrupt);
  }
  return answer;
}

static PyObject *run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  const Call *call = (const Call *)self;
  const NpuSignature *signature = npuSignature(program_of(call));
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
                        &fields[BEFORE_WRITE], &fields[FALLBACK], DeviceType, &fields[DEVICE]))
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
