// The module's functions and constants.
#include "extension.h"

#include <string.h>

PyObject *CompileError, *StartOver, *Operand;
PyTypeObject *ProgramType, *DeviceType, *HostType;

PyObject *take_text(char *text) {
  size_t length = text ? strlen(text) : 0;
  PyObject *string = PyUnicode_DecodeUTF8(
      text, (Py_ssize_t)(length - (length && text[length - 1] == '\n')), "replace");
  free(text);
  return string;
}

PyObject *raise_messages(PyObject *type, char *messages) {
  if (PyErr_Occurred()) { // One of our callbacks raised it.
    free(messages);
    return NULL;
  }
  PyObject *text = take_text(messages);
  if (text)
    PyErr_SetObject(type, text);
  Py_XDECREF(text);
  return NULL;
}

static PyObject *translate(PyObject *self, PyObject *arguments) {
  NpuSource source = {0};
  Py_ssize_t length;
  int emission;
  (void)self;
  if (!PyArg_ParseTuple(arguments, "s#i|zz", &source.data, &length, &emission, &source.name,
                        &source.target))
    return NULL;
  source.length = (size_t)length;
  char *messages;
  PyThreadState *thread = PyEval_SaveThread();
  char *text = npuTranslate(&source, true, (NpuEmission)emission, &messages);
  PyEval_RestoreThread(thread);
  return text ? Py_BuildValue("NN", take_text(text), take_text(messages))
              : raise_messages(CompileError, messages);
}

static PyObject *read_target(PyObject *self, PyObject *arguments) {
  const char *request;
  (void)self;
  if (!PyArg_ParseTuple(arguments, "z", &request))
    return NULL;
  NpuTarget target;
  char *messages, *profile = npuReadTarget(request, &target, &messages);
  if (!profile)
    return raise_messages(CompileError, messages);
  free(messages);
  PyObject *types = PyList_New(target.elementTypeCount);
  for (int i = 0; types && i < target.elementTypeCount; i++) {
    PyObject *name = PyUnicode_FromString(target.elementTypes[i]);
    if (!name || PyList_SetItem(types, i, name) != 0)
      Py_CLEAR(types);
  }
  return Py_BuildValue("sNNLL", target.name, types, take_text(profile),
                       (long long)target.productRows, (long long)target.attentionKeys);
}

static PyObject *target_names(PyObject *self, PyObject *unused) {
  (void)self;
  (void)unused;
  int count = 0;
  while (npuTargetName(count))
    count++;
  PyObject *names = PyList_New(count);
  for (int i = 0; names && i < count; i++) {
    PyObject *name = PyUnicode_FromString(npuTargetName(i));
    if (!name || PyList_SetItem(names, i, name) != 0)
      Py_CLEAR(names);
  }
  return names;
}

static PyObject *graph_ops(PyObject *self, PyObject *unused) {
  (void)self;
  (void)unused;
  PyObject *list = PyList_New(0);
  NpuGraphOp op;
  for (int i = 0; list && npuGraphOp(i, &op); i++) {
    PyObject *row =
        Py_BuildValue("sssss", op.name, op.operands, op.promotion, op.takes, op.formula);
    if (!row || PyList_Append(list, row) != 0)
      Py_CLEAR(list);
    Py_XDECREF(row);
  }
  return list;
}

static PyObject *statistics(PyObject *self, PyObject *unused) {
  (void)self;
  (void)unused;
  NpuStatistics counts = npuStatistics();
  return Py_BuildValue("{sLsL}", "kernels_compiled", (long long)counts.kernelsCompiled,
                       "kernels_loaded", (long long)counts.kernelsLoaded);
}

// As "".join, which would hold every part and the whole at once. This grows one string in place.
static PyObject *join_text(PyObject *self, PyObject *parts) {
  (void)self;
  PyObject *iterator = PyObject_GetIter(parts), *text = iterator ? PyUnicode_FromString("") : NULL;
  for (PyObject *part; text && (part = PyIter_Next(iterator));)
    PyUnicode_AppendAndDel(&text, part);
  Py_XDECREF(iterator);
  if (PyErr_Occurred())
    Py_CLEAR(text);
  return text;
}

static PyMethodDef FUNCTIONS[] = {{"join_text", join_text, METH_O, NULL},
                                  {"translate", translate, METH_VARARGS, NULL},
                                  {"allocate", allocate_bytes, METH_O, NULL},
                                  {"read_target", read_target, METH_VARARGS, NULL},
                                  {"graph_ops", graph_ops, METH_NOARGS, NULL},
                                  {"target_names", target_names, METH_NOARGS, NULL},
                                  {"overlap_launches", overlap_launches, METH_O, NULL},
                                  {"statistics", statistics, METH_NOARGS, NULL},
                                  {NULL}};
static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, "npu_mlir._C", NULL, -1, FUNCTIONS};

PyMODINIT_FUNC PyInit__C(void) { // NOLINT(bugprone-reserved-identifier): Python chooses the name.
  PyObject *module = PyModule_Create(&MODULE), *call_type = PyType_FromSpec(&CALL_SPEC);
  ProgramType = (PyTypeObject *)PyType_FromSpec(&PROGRAM_SPEC);
  DeviceType = (PyTypeObject *)PyType_FromSpec(&DEVICE_SPEC);
  HostType = (PyTypeObject *)PyType_FromSpec(&HOST_SPEC);
  StartOver = PyErr_NewException("npu_mlir._C.StartOver", NULL, NULL);
  Operand = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type);
  CompileError = PyErr_NewException("npu_mlir.CompileError", PyExc_ValueError, NULL);
  if (module && (PyModule_AddObjectRef(module, "Call", call_type) ||
                 PyModule_AddObjectRef(module, "Program", (PyObject *)ProgramType) ||
                 PyModule_AddObjectRef(module, "Device", (PyObject *)DeviceType) ||
                 PyModule_AddObjectRef(module, "Host", (PyObject *)HostType) ||
                 PyModule_AddObjectRef(module, "StartOver", StartOver) ||
                 PyModule_AddObjectRef(module, "OPERAND", Operand) ||
                 PyModule_AddIntConstant(module, "EMIT_VALUES", NPU_EMIT_VALUES) ||
                 PyModule_AddObjectRef(module, "CompileError", CompileError) ||
                 PyModule_AddIntConstant(module, "MAX_RANK", NPU_MAX_RANK) ||
                 PyModule_AddIntConstant(module, "EMIT_REPORT", NPU_EMIT_REPORT) ||
                 PyModule_AddIntConstant(module, "EMIT_MLIR", NPU_EMIT_MLIR) ||
                 PyModule_AddIntConstant(module, "EMIT_ASCEND", NPU_EMIT_ASCEND) ||
                 PyModule_AddIntConstant(module, "EMIT_GRAPH", NPU_EMIT_GRAPH) ||
                 PyModule_AddIntConstant(module, "EMIT_FACTS", NPU_EMIT_FACTS) ||
                 PyModule_AddIntConstant(module, "EMIT_UNFUSED_FACTS", NPU_EMIT_UNFUSED_FACTS) ||
                 PyModule_AddIntConstant(module, "EMIT_TRITON", NPU_EMIT_TRITON)))
    Py_CLEAR(module);
  PyObject *kernels_type = PyType_FromSpec(&KERNELS_SPEC);
  if (module && PyModule_AddObjectRef(module, "Kernels", kernels_type))
    Py_CLEAR(module);
  if (module && PyModule_AddFunctions(module, PRODUCT_FUNCTIONS))
    Py_CLEAR(module);
  PyObject *recordings_type = PyType_FromSpec(&RECORDINGS_SPEC);
  if (module && PyModule_AddObjectRef(module, "Recordings", recordings_type))
    Py_CLEAR(module);
  Py_XDECREF(recordings_type);
  Py_XDECREF(kernels_type);
  Py_XDECREF(call_type);
  return module;
}
