// A safetensors file is the length of a header, the header and the elements. The header is JSON:
//
//   {"x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}
#include "driver/arrays/arrays.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

enum { LENGTH_BYTES = 8, MOST_HEADER_BYTES = 100000000 };

static const char *const NAMES[NPU_NO_TYPE] = {[NPU_BOOL] = "BOOL",     [NPU_I8] = "I8",
                                               [NPU_I16] = "I16",       [NPU_I32] = "I32",
                                               [NPU_I64] = "I64",       [NPU_U8] = "U8",
                                               [NPU_U16] = "U16",       [NPU_U32] = "U32",
                                               [NPU_U64] = "U64",       [NPU_F16] = "F16",
                                               [NPU_BF16] = "BF16",     [NPU_F32] = "F32",
                                               [NPU_F64] = "F64",       [NPU_F8E4M3FN] = "F8_E4M3",
                                               [NPU_F8E5M2] = "F8_E5M2"};

static bool read_type(const char *name, Array *array) {
  for (NpuType type = NPU_BOOL; type < NPU_NO_TYPE; type++)
    if (NAMES[type] && strcmp(NAMES[type], name) == 0) {
      array->tensor.type = type;
      return true;
    }
  return complain("%s has the dtype %.20s, which is not read", array->label, name);
}

static bool read_shape(const json_t *shape, Array *array) {
  if (json_array_size(shape) > NPU_MAX_RANK)
    return complain("%s has more than %d dimensions", array->label, NPU_MAX_RANK);
  array->tensor.rank = (int)json_array_size(shape);
  bool ok = json_is_array(shape);
  for (int dim = 0; dim < array->tensor.rank; dim++) {
    const json_t *size = json_array_get(shape, (size_t)dim);
    ok &= json_is_integer(size);
    array->tensor.sizes[dim] = json_integer_value(size);
  }
  return ok || complain("%s is damaged: its shape is not a list of whole numbers", array->label);
}

static bool read_entry(Arena *arena, json_t *entry, MlirStringRef elements, Array *array) {
  const char *type;
  json_t *shape;
  json_int_t start, end;
  json_error_t error;
  if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &shape,
                     "data_offsets", &start, &end) != 0)
    return complain("%s is damaged: %s", array->label, error.text);
  if (start < 0 || end < start || (size_t)end > elements.length)
    return complain("%s is damaged: its elements lie outside the file", array->label);
  return read_type(type, array) && read_shape(shape, array) &&
         take_elements(arena, array, NULL,
                       mlirStringRefCreate(elements.data + start, (size_t)(end - start)));
}

static bool read_entries(Arena *arena, const char *path, json_t *header, MlirStringRef elements,
                         Arrays *arrays) {
  size_t used = 0;
  for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
    const char *name = json_object_iter_key(at);
    if (strcmp(name, "__metadata__") == 0)
      continue;
    Array array = {format(arena, "%s", name), format(arena, "'%s' in '%s'", name, path)};
    if (!read_entry(arena, json_object_iter_value(at), elements, &array))
      return false;
    PUSH(arena, *arrays, array);
    if ((used += element_bytes(&array.tensor)) > elements.length)
      break;
  }
  return used == elements.length ||
         complain("'%s' is damaged: its arrays overlap, or leave bytes unused", path);
}

static bool read_safetensors(Arena *arena, const char *path, MlirStringRef contents,
                             Arrays *arrays) {
  size_t length = contents.length < LENGTH_BYTES ? SIZE_MAX : bits_load(NPU_U64, contents.data);
  if (length > MOST_HEADER_BYTES || LENGTH_BYTES + length > contents.length)
    return complain("'%s' is not a safetensors file, or is cut short", path);
  json_error_t error;
  json_t *header = json_loadb(contents.data + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, &error);
  if (!header)
    return complain("'%s' is damaged: its header is not JSON: %s", path, error.text);
  size_t start = LENGTH_BYTES + length;
  bool ok =
      read_entries(arena, path, header,
                   mlirStringRefCreate(contents.data + start, contents.length - start), arrays);
  json_decref(header);
  return ok;
}

static void write_safetensors(Arrays arrays, Text *contents) {
  Text header = text_new(contents->arena);
  size_t start = 0;
  text_print(&header, "{");
  FOR_EACH (array, arrays) {
    const NpuTensor *tensor = &array->tensor;
    text_print(&header, "%s\"%s\":{\"dtype\":\"%s\",\"shape\":[", array == arrays.items ? "" : ",",
               array->name, NAMES[tensor->type]);
    for (int dim = 0; dim < tensor->rank; dim++)
      text_print(&header, "%s%" PRId64, dim ? "," : "", tensor->sizes[dim]);
    text_print(&header, "],\"data_offsets\":[%zu,%zu]}", start, start + element_bytes(tensor));
    start += element_bytes(tensor);
  }
  text_print(&header, "}");
  while (header.length % LENGTH_BYTES)
    text_print(&header, " ");
  text_append(contents, &(uint64_t){header.length}, LENGTH_BYTES);
  text_sink(text_ref(&header), contents);
  FOR_EACH (array, arrays)
    append_elements(contents, &array->tensor);
}

const ArrayFormat SAFETENSORS = {".safetensors", true, false, read_safetensors, write_safetensors};
