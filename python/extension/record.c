// The life of an object that only holds references, as Call and Device do.
#include "extension.h"

PyObject *record_new(PyTypeObject *type, PyObject *const fields[RECORD_FIELDS]) {
  Record *record = (Record *)PyType_GenericAlloc(type, 0);
  for (int i = 0; record && i < RECORD_FIELDS; i++)
    record->fields[i] = Py_XNewRef(fields[i]);
  return (PyObject *)record;
}

int record_traverse(PyObject *self, visitproc visit, void *arg) {
  for (int i = 0; i < RECORD_FIELDS; i++)
    Py_VISIT(((Record *)self)->fields[i]);
  Py_VISIT(Py_TYPE(self));
  return 0;
}

void record_dealloc(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  for (int i = 0; i < RECORD_FIELDS; i++)
    Py_XDECREF(((Record *)self)->fields[i]);
  PyObject_GC_Del(self);
  Py_DECREF((PyObject *)type);
}
