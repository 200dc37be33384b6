// One run of a Call, which call.c starts and host.c serves.
#ifndef NPU_EXTENSION_RUNNING_H
#define NPU_EXTENSION_RUNNING_H

#include "extension.h"

// A Call's references to its constructor's arguments.
enum { PROGRAM, DTYPES, ALLOCATE, ALLOCATE_ON_HOST, HOST, DEVICE, WATCHER, SWITCH };

// A Host's. python/npu_mlir/_host.py says what each is.
enum {
  CALLEES,
  OUTPUTS,
  CONSTANTS,
  ALIAS,
  TRACKED_VIEW,
  COUNT_WRITE,
  CHECK_INFERENCE_WRITE,
  IS_SOLE,
  FROM_POOL,
  REPLACE,
  RELAYOUT,
  IN_PYTORCH,
  HOST_FIELDS
};

typedef struct {
  PyObject *const *call, *const *host; // Their fields; `host` may be NULL.
  PyThreadState *thread;               // Set while the GIL is released.
  bool avoids_gil;                     // Release it again after each visit to Python.
  bool was_interrupted;
  PyObject *answer;    // Of the last call.
  PyObject *surprises; // A list of the layouts that were not as declared, or NULL.
  int launches;        // That the watcher has been shown.
  PyObject *finisher;  // What it gave for the launch under way.
} Running;

static inline void enter_python(Running *running) {
  if (running->thread)
    PyEval_RestoreThread(running->thread);
  running->thread = NULL;
}

static inline void leave_python(Running *running) {
  if (!running->thread)
    running->thread = PyEval_SaveThread();
}

// Sets the tensor's `data` and `owner` from a call to `allocator`.
bool allocate_with(Running *running, PyObject *allocator, NpuTensor *tensor);

extern const NpuHost PYTHON_HOST;

// Call.watched, and what it does to a run.
PyObject *call_watched(PyObject *self, PyObject *arguments);
void watch_launches(const Running *running, NpuDevice *device);

// A copy of the tuple, with the next of `values` for each OPERAND in it. Takes their references.
PyObject *fill_template(PyObject *template, PyObject *const *values, int count);

#endif
