// Program(source, name, entry, target): a compiled function.
#include "extension.h"

static PyObject *program_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  NpuSource source;
  Py_ssize_t length;
  (void)keywords;
  if (!PyArg_ParseTuple(arguments, "s#zzz", &source.data, &length, &source.name, &source.entry,
                        &source.target))
    return NULL;
  source.length = (size_t)length;
  char *messages;
  PyThreadState *thread = PyEval_SaveThread();
  NpuProgram *compiled = npuCompile(&source, NPU_KERNELS, &messages);
  PyEval_RestoreThread(thread);
  if (!compiled)
    return raise_messages(CompileError, messages);
  PyObject *text = take_text(messages);
  Program *program = text ? (Program *)PyType_GenericAlloc(type, 0) : NULL;
  if (!program) {
    Py_XDECREF(text);
    npuProgramDestroy(compiled);
    return NULL;
  }
  program->program = compiled;
  program->messages = text;
  return (PyObject *)program;
}

static void program_dealloc(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  npuProgramDestroy(((Program *)self)->program);
  Py_DECREF(((Program *)self)->messages);
  PyObject_Free(self);
  Py_DECREF((PyObject *)type);
}

static PyObject *describe_parameters(const NpuParameter *parameters, int count) {
  PyObject *list = PyList_New(count);
  for (int i = 0; list && i < count; i++)
    if (PyList_SetItem(list, i,
                       Py_BuildValue("iii", parameters[i].type, parameters[i].rank,
                                     parameters[i].isMemRef)) != 0)
      Py_CLEAR(list);
  return list;
}

static PyObject *program_signature(PyObject *self, PyObject *unused) {
  const NpuSignature *signature = npuSignature(((Program *)self)->program);
  (void)unused;
  return Py_BuildValue("NNN", describe_parameters(signature->arguments, signature->argumentCount),
                       describe_parameters(signature->results, signature->resultCount),
                       PyBool_FromLong(signature->needsStockLowering));
}

static PyObject *program_messages(PyObject *self, PyObject *unused) {
  (void)unused;
  return Py_NewRef(((Program *)self)->messages);
}

static PyMethodDef METHODS[] = {{"signature", program_signature, METH_NOARGS, NULL},
                                {"messages", program_messages, METH_NOARGS, NULL},
                                {NULL}};
static PyType_Slot SLOTS[] = {{Py_tp_new, (void *)program_new},
                              {Py_tp_dealloc, (void *)program_dealloc},
                              {Py_tp_methods, METHODS},
                              {0}};
PyType_Spec PROGRAM_SPEC = {"npu_mlir._C.Program", sizeof(Program), 0, Py_TPFLAGS_DEFAULT, SLOTS};
