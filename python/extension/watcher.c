// Call.watched(watcher, switch=None): the same Call, which shows each launch to a function.
//
// `watcher(position, kernel, views)` runs first, and returns what to call afterwards, or None if it
// has done the kernel's work itself. `position` counts a run's launches. A switch is a dictionary
// and a key: the watcher then runs only while that entry is True, and is given no views.
#include "running.h"

PyObject *call_watched(PyObject *self, PyObject *arguments) {
  PyObject *fields[RECORD_FIELDS], *dictionary, *key;
  for (int i = 0; i < RECORD_FIELDS; i++)
    fields[i] = i < WATCHER ? ((Record *)self)->fields[i] : NULL;
  if (!PyArg_ParseTuple(arguments, "O|O!", &fields[WATCHER], &PyTuple_Type, &fields[SWITCH]) ||
      (fields[SWITCH] && !PyArg_ParseTuple(fields[SWITCH], "O!U", &PyDict_Type, &dictionary, &key)))
    return NULL;
  return record_new(Py_TYPE(self), fields);
}

static bool will_launch(void *self, int kernel, const NpuTensor *const *arguments, int count,
                        bool *skips) {
  Running *running = self;
  enter_python(running);
  PyObject *views = PyList_New(running->call[SWITCH] ? 0 : count);
  for (int i = 0; views && i < PyList_Size(views); i++) {
    NpuTensor tensor = *arguments[i];
    if (running->call[DEVICE] == Py_None)
      tensor.owner = NULL; // The plan's own memory is no object, and an address serves on a CPU.
    PyObject *view = view_of(&tensor);
    if (!view || PyList_SetItem(views, i, view) != 0)
      Py_CLEAR(views);
  }
  Py_CLEAR(running->finisher);
  if (views)
    running->finisher =
        PyObject_CallFunction(running->call[WATCHER], "iiN", running->launches++, kernel, views);
  *skips = running->finisher == Py_None;
  return running->finisher != NULL;
}

static bool did_launch(void *self) {
  Running *running = self;
  enter_python(running);
  PyObject *answer = PyObject_CallNoArgs(running->finisher);
  Py_CLEAR(running->finisher);
  Py_XDECREF(answer);
  return answer != NULL;
}

void watch_launches(const Running *running, NpuDevice *device) {
  PyObject *pair = running->call[SWITCH];
  if (pair && PyDict_GetItem(PyTuple_GetItem(pair, 0), PyTuple_GetItem(pair, 1)) != Py_True)
    return;
  device->willLaunch = will_launch;
  device->didLaunch = did_launch;
}
