// Call(program, dtypes, allocate, allocate_on_host, host=None, device=None): a program bound to the
// functions of an array library. Its `run` checks, allocates, launches and calls in one call.
#include "running.h"

#include "backend/cpu/tensors.h"

enum { TENSORS_ON_STACK = 24, LEAST_ELEMENTS_TO_FREE_THE_GIL = 1 << 15 };

static PyObject *call_allocator(const Running *running, PyObject *allocator,
                                const NpuTensor *tensor) {
  PyObject *sizes = tuple_of(tensor->sizes, tensor->rank),
           *strides = sizes ? tuple_of(tensor->strides, tensor->rank) : NULL,
           *dtype = PyTuple_GetItem(running->call[DTYPES], tensor->type);
  PyObject *made =
      strides ? PyObject_CallFunctionObjArgs(allocator, sizes, strides, dtype, NULL) : NULL;
  Py_XDECREF(sizes);
  Py_XDECREF(strides);
  return made;
}

bool allocate_with(Running *running, PyObject *allocator, NpuTensor *tensor) {
  enter_python(running);
  PyObject *made;
  // Ctrl-C waits for the next call or the end, so that it leaves no run of stores half made.
  while (!(made = call_allocator(running, allocator, tensor)) &&
         PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
    PyErr_Clear();
    running->was_interrupted = true;
  }
  NpuTensor described;
  if (made && !read_tensor(made, true, &described))
    Py_CLEAR(made);
  if (running->avoids_gil)
    leave_python(running);
  tensor->data = made ? described.data : NULL;
  tensor->owner = made;
  return made != NULL;
}

static bool allocate(void *self, NpuTensor *tensor, bool on_host) {
  Running *running = self;
  return allocate_with(running, running->call[on_host ? ALLOCATE_ON_HOST : ALLOCATE], tensor);
}

static void release(void *self, void *owner) {
  Running *running = self;
  enter_python(running);
  Py_CLEAR(running->answer); // It holds the results too, and no hook needs it after its call.
  Py_DECREF((PyObject *)owner);
  if (running->avoids_gil)
    leave_python(running);
}

static bool launch(void *self, int kernel, const NpuTensor *const *arguments, int count) {
  enter_python(self);
  return device_launch(((Running *)self)->call[DEVICE], kernel, arguments, count);
}

static bool copy(void *self, const NpuTensor *to, const NpuTensor *from) {
  enter_python(self);
  return device_copy(((Running *)self)->call[DEVICE], to, from);
}

// Takes the references that the results hold.
static PyObject *give_results(const Running *running, int count, const NpuTensor *results) {
  PyObject *objects[count + 1];
  for (int i = 0; i < count; i++)
    objects[i] = results[i].owner;
  if (running->host)
    return fill_template(running->host[OUTPUTS], objects, count);
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; i < count; i++)
    if (tuple)
      PyTuple_SetItem(tuple, i, objects[i]);
    else
      Py_DECREF(objects[i]);
  return tuple;
}

static const NpuProgram *program_of(const Running *running) {
  return ((Program *)running->call[PROGRAM])->program;
}

typedef struct {
  PyObject *const *given;
  int count; // Without the host's constants, which follow.
  NpuTensor *tensors;
  int64_t *numbers;
} Arguments;

// The exception says why kernels cannot go on, and stands if there is no host.
static PyObject *leave_to_host(const Running *running, const Arguments *arguments) {
  if (!running->host || !PyErr_ExceptionMatches(PyExc_Exception))
    return NULL;
  PyObject *type, *reason, *traceback, *list = NULL, *answer = NULL;
  PyErr_Fetch(&type, &reason, &traceback);
  PyErr_NormalizeException(&type, &reason, &traceback);
  if ((list = PyList_New(arguments->count))) {
    for (int i = 0; i < arguments->count; i++)
      PyList_SetItem(list, i, Py_NewRef(arguments->given[i]));
    answer = PyObject_CallFunctionObjArgs(running->host[IN_PYTORCH], list, reason, NULL);
  }
  Py_XDECREF(list);
  Py_XDECREF(type);
  Py_XDECREF(reason);
  Py_XDECREF(traceback);
  return answer;
}

static bool read_arguments(Running *running, const Arguments *arguments) {
  const NpuSignature *signature = npuSignature(program_of(running));
  int64_t elements = 0;
  for (int i = 0; i < signature->argumentCount; i++) {
    const NpuParameter *parameter = &signature->arguments[i];
    NpuTensor *tensor = &arguments->tensors[i];
    PyObject *object = i < arguments->count
                           ? arguments->given[i]
                           : PyTuple_GetItem(running->host[CONSTANTS], i - arguments->count);
    if (parameter->type == NPU_NO_TYPE)
      *tensor = (NpuTensor){.owner = object, .type = NPU_NO_TYPE};
    else if (!(parameter->rank < 0
                   ? read_number(object, parameter->type, &arguments->numbers[i], tensor)
                   : read_tensor(object, parameter->isMemRef && !parameter->isReadOnly, tensor)))
      return false;
    if (!running->host)
      elements += min64(tensor_elements(tensor), LEAST_ELEMENTS_TO_FREE_THE_GIL);
  }
  // Work for a device is only queued, which takes no time worth sharing.
  running->avoids_gil =
      elements >= LEAST_ELEMENTS_TO_FREE_THE_GIL && running->call[DEVICE] == Py_None;
  return true;
}

// Moves the references to the arguments from the list to the run.
static void take_arguments(const Arguments *arguments, int count, PyObject *list) {
  for (int i = 0; i < count; i++)
    Py_XINCREF((PyObject *)arguments->tensors[i].owner);
  PyList_SetSlice(list, 0, arguments->count, NULL);
}

static PyObject *finish(Running *running, const NpuTensor *results) {
  PyObject *answer = give_results(running, npuSignature(program_of(running))->resultCount, results);
  if (!answer || !running->surprises)
    return answer;
  return PyObject_CallFunction(running->host[RELAYOUT], "NO", answer, running->surprises);
}

// If there is a `list`, it holds the arguments, and is emptied so that each can go after its last
// use.
static PyObject *run_program(Running *running, const Arguments *arguments, PyObject *list) {
  const NpuProgram *program = program_of(running);
  bool on_device = running->call[DEVICE] != Py_None;
  NpuDevice device = {running,
                      allocate,
                      release,
                      on_device ? launch : NULL,
                      on_device ? copy : NULL,
                      running->host ? &PYTHON_HOST : NULL,
                      list != NULL};
  if (running->call[WATCHER])
    watch_launches(running, &device);
  NpuTensor *results = arguments->tensors + npuSignature(program)->argumentCount;
  char *messages = NULL;
  NpuStatus status = list ? npuCheck(program, arguments->tensors, &messages) : NPU_OK;
  if (list && status == NPU_OK)
    take_arguments(arguments, npuSignature(program)->argumentCount, list);
  if (running->avoids_gil)
    leave_python(running);
  if (status == NPU_OK)
    status = npuRun(program, arguments->tensors, results, &device, &messages);
  enter_python(running);
  if (status == NPU_OK)
    return finish(running, results);
  raise_messages(status == NPU_FAILED ? PyExc_RuntimeError : PyExc_ValueError, messages);
  bool can_start_over = status != NPU_FAILED || (!list && PyErr_ExceptionMatches(StartOver));
  return can_start_over ? leave_to_host(running, arguments) : NULL;
}

static PyObject *run_with(PyObject *self, PyObject *const *given, Py_ssize_t count,
                          PyObject *list) {
  PyObject *const *call = ((Record *)self)->fields;
  Running running = {call, call[HOST] == Py_None ? NULL : ((Record *)call[HOST])->fields};
  const NpuSignature *signature = npuSignature(program_of(&running));
  Py_ssize_t wanted =
      signature->argumentCount - (running.host ? PyTuple_Size(running.host[CONSTANTS]) : 0);
  if (count != wanted)
    return PyErr_Format(PyExc_TypeError, "the function takes %zd arguments, not %zd", wanted,
                        count);
  size_t total = (size_t)signature->argumentCount + (size_t)signature->resultCount;
  NpuTensor local[TENSORS_ON_STACK];
  int64_t numbers[signature->argumentCount + 1];
  Arguments arguments = {given, (int)count,
                         total <= TENSORS_ON_STACK ? local : malloc(total * sizeof *local),
                         numbers};
  PyObject *answer = !arguments.tensors ? PyErr_NoMemory()
                     : read_arguments(&running, &arguments)
                         ? run_program(&running, &arguments, list)
                         : leave_to_host(&running, &arguments);
  if (arguments.tensors != local)
    free(arguments.tensors);
  Py_XDECREF(running.answer);
  Py_XDECREF(running.surprises);
  Py_XDECREF(running.finisher);
  if (running.was_interrupted) {
    Py_CLEAR(answer);
    PyErr_SetNone(PyExc_KeyboardInterrupt);
  }
  return answer;
}

static PyObject *run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  return run_with(self, arguments, count, NULL);
}

static PyObject *run_emptying(PyObject *self, PyObject *list) {
  Py_ssize_t count = PyList_Size(list);
  if (count < 0)
    return NULL;
  PyObject *given[count + 1];
  for (Py_ssize_t i = 0; i < count; i++)
    given[i] = PyList_GetItem(list, i);
  return run_with(self, given, count, list);
}

static PyObject *call_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  PyObject *fields[RECORD_FIELDS] = {[HOST] = Py_None, [DEVICE] = Py_None};
  (void)keywords;
  if (!PyArg_ParseTuple(arguments, "O!O!OO|OO!", ProgramType, &fields[PROGRAM], &PyTuple_Type,
                        &fields[DTYPES], &fields[ALLOCATE], &fields[ALLOCATE_ON_HOST],
                        &fields[HOST], DeviceType, &fields[DEVICE]))
    return NULL;
  if (fields[HOST] != Py_None && Py_TYPE(fields[HOST]) != HostType)
    return PyErr_Format(PyExc_TypeError, "the host must be a Host or None");
  return record_new(type, fields);
}

static PyMethodDef METHODS[] = {{"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
                                {"run_emptying", run_emptying, METH_O, NULL},
                                {"watched", call_watched, METH_VARARGS, NULL},
                                {NULL}};
static PyType_Slot SLOTS[] = {{Py_tp_new, (void *)call_new},
                              {Py_tp_dealloc, (void *)record_dealloc},
                              {Py_tp_traverse, (void *)record_traverse},
                              {Py_tp_methods, METHODS},
                              {0}};
PyType_Spec CALL_SPEC = {"npu_mlir._C.Call", sizeof(Record), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, SLOTS};
