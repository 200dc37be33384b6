// Recordings(roles, most_staged_bytes): says which recording of a graph suits a call, and when one
// is worth making. python/npu_mlir/_replay.py makes and plays them.
//
// A recording holds for one form: the arguments' sizes and strides, and the host's numbers. It also
// holds their addresses, but for the staged arguments, which are copied to a buffer of its own.
#include "extension.h"

#include "backend/cpu/tensors.h"

#include <string.h>

enum { MOST_RECORDINGS = 256, MOST_FORMS = 256, MOST_STAGED = 16, REMEMBERED_CALLS = 256 };
enum { INTEGER = 'i', REAL = 'r', ON_HOST = 'h', MOVABLE = 'm', FIXED = 'f', WRITTEN = 'w' };
enum { MOST_WORDS = 2 + 2 * NPU_MAX_RANK }; // For an argument.

typedef struct {
  PyObject *form;
  const char **addresses; // NULL for those that are staged.
} Recording;

typedef struct {
  PyObject_HEAD char *roles;
  int count;
  long long most_staged_bytes;
  bool *was_staged;
  PyObject *last_addresses; // By form.
  uint64_t calls[REMEMBERED_CALLS], call_count;
  Recording made[MOST_RECORDINGS];
  int made_count;
} Recordings;

typedef struct {
  const char *first, *end;
} Extent;

typedef struct {
  PyObject *form;
  const char **addresses;
  Extent *extents;
} Sighting;

static Extent extent_of(const NpuTensor *tensor) {
  int64_t reach = 1;
  for (int dim = 0; dim < tensor->rank; dim++)
    reach += (tensor->sizes[dim] - 1) * tensor->strides[dim];
  reach = tensor_elements(tensor) ? reach * npuTypeBytes(tensor->type) : 0;
  return (Extent){tensor->data, (const char *)tensor->data + reach};
}

// Returns the end of the words that it adds to a form, or NULL.
static int64_t *describe(char role, PyObject *argument, int64_t *words, Extent *extent) {
  NpuTensor tensor;
  *extent = (Extent){0};
  if (role == INTEGER || role == REAL)
    return read_number(argument, role == REAL ? NPU_F64 : NPU_I64, words, &tensor) ? words + 1
                                                                                   : NULL;
  if (!read_tensor(argument, false, &tensor))
    return NULL;
  *words++ = tensor.type * (NPU_MAX_RANK + 1) + tensor.rank;
  if (role == ON_HOST) {
    *words = 0;
    memcpy(words, tensor.data, (size_t)npuTypeBytes(tensor.type));
    return words + 1;
  }
  for (int dim = 0; dim < tensor.rank; dim++) {
    *words++ = tensor.sizes[dim];
    *words++ = tensor.strides[dim];
  }
  *extent = extent_of(&tensor);
  return words;
}

static bool sight(const Recordings *self, PyObject *arguments, long long context, Sighting *call) {
  int64_t *words = malloc(sizeof *words * (1 + (size_t)self->count * MOST_WORDS)), *next = words;
  if (next)
    *next++ = context;
  for (int i = 0; next && i < self->count; i++) {
    PyObject *argument = PyTuple_GetItem(arguments, i);
    next = argument ? describe(self->roles[i], argument, next, &call->extents[i]) : NULL;
    call->addresses[i] = next ? call->extents[i].first : NULL;
  }
  call->form = next ? PyBytes_FromStringAndSize((char *)words, (char *)next - (char *)words) : NULL;
  free(words);
  return call->form != NULL;
}

// A copy would miss what the graph writes to the original.
static bool is_written_through(const Recordings *self, const Sighting *call, int argument) {
  Extent own = call->extents[argument];
  for (int i = 0; i < self->count; i++)
    if (self->roles[i] == WRITTEN && call->extents[i].first < own.end &&
        own.first < call->extents[i].end)
      return true;
  return false;
}

static bool suits(const Recordings *self, const Recording *recording, const Sighting *call) {
  for (int i = 0; i < self->count; i++)
    if (recording->addresses[i] != call->addresses[i] &&
        (recording->addresses[i] || is_written_through(self, call, i)))
      return false;
  return PyObject_RichCompareBool(recording->form, call->form, Py_EQ) == 1;
}

// Clears the addresses of what has moved since the last such call, if it is cheap to copy.
static bool stage(Recordings *self, Sighting *call) {
  size_t bytes = sizeof *call->addresses * (size_t)self->count;
  PyObject *own = PyBytes_FromStringAndSize((const char *)call->addresses, (Py_ssize_t)bytes);
  PyObject *last = PyDict_GetItem(self->last_addresses, call->form);
  const char **before = last ? (const char **)PyBytes_AsString(last) : call->addresses;
  int chosen[MOST_STAGED + 1], count = 0;
  long long total = 0;
  for (int i = 0; i < self->count && count <= MOST_STAGED; i++)
    if (self->roles[i] == MOVABLE && call->addresses[i] &&
        (self->was_staged[i] || before[i] != call->addresses[i]) &&
        !is_written_through(self, call, i)) {
      chosen[count++] = i;
      total += call->extents[i].end - call->extents[i].first;
    }
  for (int i = 0; count <= MOST_STAGED && total <= self->most_staged_bytes && i < count; i++)
    call->addresses[chosen[i]] = NULL;
  if (PyDict_Size(self->last_addresses) >= MOST_FORMS)
    PyDict_Clear(self->last_addresses);
  bool ok = own && PyDict_SetItem(self->last_addresses, call->form, own) == 0;
  Py_XDECREF(own);
  return ok;
}

// Two calls with one hash only make a recording too early.
static bool has_come_before(Recordings *self, const Sighting *call) {
  uint64_t hash = (uint64_t)PyObject_Hash(call->form);
  for (int i = 0; i < self->count; i++)
    hash = (hash ^ hash >> 29 ^ (uintptr_t)call->addresses[i]) * 0x9E3779B97F4A7C15U;
  for (int i = 0; i < REMEMBERED_CALLS; i++)
    if (self->calls[i] == hash)
      return true;
  self->calls[self->call_count++ % REMEMBERED_CALLS] = hash;
  return false;
}

static PyObject *staged_positions(const Recordings *self, const Sighting *call) {
  int64_t positions[MOST_STAGED];
  int count = 0;
  for (int i = 0; i < self->count; i++)
    if (call->addresses[i] != call->extents[i].first)
      positions[count++] = i;
  return tuple_of(positions, count);
}

static PyObject *choose(Recordings *self, Sighting *call) {
  for (int number = self->made_count; number-- > 0;)
    if (suits(self, &self->made[number], call))
      return PyLong_FromLong(number);
  if (self->made_count == MOST_RECORDINGS)
    Py_RETURN_NONE;
  if (!stage(self, call))
    return NULL;
  return has_come_before(self, call) ? staged_positions(self, call) : Py_NewRef(Py_None);
}

static PyObject *enter(Recordings *self, const Sighting *call, PyObject *staged) {
  size_t bytes = sizeof *call->addresses * (size_t)self->count;
  const char **addresses =
      self->made_count < MOST_RECORDINGS ? (const char **)malloc(bytes + 1) : NULL;
  if (!addresses)
    Py_RETURN_NONE;
  memcpy((void *)addresses, (const void *)call->addresses, bytes);
  for (Py_ssize_t i = 0; i < PyTuple_Size(staged); i++) {
    long position = PyLong_AsLong(PyTuple_GetItem(staged, i));
    addresses[position] = NULL;
    self->was_staged[position] = true;
  }
  self->made[self->made_count] = (Recording){Py_NewRef(call->form), addresses};
  return PyLong_FromLong(self->made_count++);
}

// find(arguments, context) gives the number of a recording; or else the arguments to stage, if it
// is time to record; or else None. With those as a third argument, it enters a new recording.
static PyObject *find(PyObject *object, PyObject *given) {
  Recordings *self = (Recordings *)object;
  PyObject *arguments, *staged = NULL;
  long long context;
  if (!PyArg_ParseTuple(given, "O!L|O!", &PyTuple_Type, &arguments, &context, &PyTuple_Type,
                        &staged))
    return NULL;
  const char *addresses[self->count + 1];
  Extent extents[self->count + 1];
  Sighting call = {NULL, addresses, extents};
  if (!sight(self, arguments, context, &call)) { // The program will say what is wrong.
    PyErr_Clear();
    Py_RETURN_NONE;
  }
  PyObject *answer = staged ? enter(self, &call, staged) : choose(self, &call);
  Py_DECREF(call.form);
  return answer;
}

static void recordings_dealloc(PyObject *object) {
  Recordings *self = (Recordings *)object;
  PyTypeObject *type = Py_TYPE(object);
  for (int i = 0; i < self->made_count; i++) {
    Py_DECREF(self->made[i].form);
    free((void *)self->made[i].addresses);
  }
  Py_XDECREF(self->last_addresses);
  free(self->roles);
  free(self->was_staged);
  PyObject_Free(object);
  Py_DECREF((PyObject *)type);
}

static PyObject *recordings_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  const char *roles;
  long long most_staged_bytes;
  (void)keywords;
  if (!PyArg_ParseTuple(arguments, "sL", &roles, &most_staged_bytes))
    return NULL;
  Recordings *self = (Recordings *)PyType_GenericAlloc(type, 0);
  if (!self)
    return NULL;
  self->count = (int)strlen(roles);
  self->most_staged_bytes = most_staged_bytes;
  if ((self->roles = strdup(roles)) &&
      (self->was_staged = calloc((size_t)self->count + 1, sizeof(bool))) &&
      (self->last_addresses = PyDict_New()))
    return (PyObject *)self;
  Py_DECREF((PyObject *)self);
  return PyErr_NoMemory();
}

static PyMethodDef METHODS[] = {{"find", find, METH_VARARGS, NULL}, {NULL}};
static PyType_Slot SLOTS[] = {{Py_tp_new, (void *)recordings_new},
                              {Py_tp_dealloc, (void *)recordings_dealloc},
                              {Py_tp_methods, METHODS},
                              {0}};
PyType_Spec RECORDINGS_SPEC = {"npu_mlir._C.Recordings", sizeof(Recordings), 0, Py_TPFLAGS_DEFAULT,
                               SLOTS};
