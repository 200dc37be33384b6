// A .npy file is a magic string, a version, the length of a header, the header and the elements.
// The header is a Python literal:
//
//   {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#include "driver/arrays/arrays.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

enum { MAGIC_BYTES = sizeof MAGIC - 1, LENGTH_AT = MAGIC_BYTES + 2, DATA_ALIGNMENT = 64 };

// NumPy has no bf16. Arrays of ml_dtypes, which JAX uses, are saved as two raw bytes.
// An fp8 is one raw byte, which is read as f8E4M3FN.
static const char *const CODES[NPU_NO_TYPE] = {
    [NPU_BOOL] = "b1", [NPU_I8] = "i1",       [NPU_I16] = "i2",   [NPU_I32] = "i4",
    [NPU_I64] = "i8",  [NPU_U8] = "u1",       [NPU_U16] = "u2",   [NPU_U32] = "u4",
    [NPU_U64] = "u8",  [NPU_F16] = "f2",      [NPU_BF16] = "V2",  [NPU_F32] = "f4",
    [NPU_F64] = "f8",  [NPU_F8E4M3FN] = "V1", [NPU_F8E5M2] = "V1"};

static const char *skip(const char *at, const char *bytes) { return at + strspn(at, bytes); }

// What follows the key and its colon, or "" if the header lacks it.
static const char *value_of(const char *header, const char *key) {
  const char *at = strstr(header, key);
  return at ? skip(at + strlen(key), "'\": ") : "";
}

static bool read_type(const char *header, Array *array, bool *is_big_endian) {
  const char *descr = value_of(header, "descr");
  if (!*descr)
    return complain("%s is damaged: its header has no dtype", array->label);
  *is_big_endian = *descr == '>';
  const char *code = skip(descr, "<>|=");
  size_t length = strcspn(code, "'\"");
  for (NpuType type = NPU_BOOL; type < NPU_NO_TYPE; type++)
    if (CODES[type] && length == strlen(CODES[type]) && strncmp(code, CODES[type], length) == 0) {
      array->tensor.type = type;
      return true;
    }
  return complain(
      "%s has the dtype '%.*s'; only bools, integers and floats of up to 64 bits are read",
      array->label, (int)min64((int64_t)strcspn(descr, "'\""), 20), descr);
}

static bool read_shape(const char *header, Array *array) {
  NpuTensor *tensor = &array->tensor;
  const char *at = value_of(header, "shape");
  bool opens = *at == '(';
  for (at = skip(at + opens, " "); opens && isdigit((unsigned char)*at);) {
    if (tensor->rank == NPU_MAX_RANK)
      return complain("%s has more than %d dimensions", array->label, NPU_MAX_RANK);
    char *end;
    tensor->sizes[tensor->rank++] = strtoll(at, &end, 10);
    at = skip(end, "L, "); // Python 2 wrote 3L.
  }
  return (opens && *at == ')') || complain("%s is damaged: its header has no shape", array->label);
}

static void swap_bytes(const NpuTensor *tensor) {
  int width = TYPES[tensor->type].bytes;
  char *end = (char *)tensor->data + element_bytes(tensor);
  for (char *element = tensor->data; element < end; element += width)
    for (char *low = element, *high = element + width - 1; low < high; low++, high--) {
      char byte = *low;
      *low = *high;
      *high = byte;
    }
}

// Takes the header off the front of `contents`. NULL after an error.
static const char *take_header(Arena *arena, MlirStringRef *contents, const char *label) {
  if (contents->length < LENGTH_AT + 4 || memcmp(contents->data, MAGIC, MAGIC_BYTES) != 0) {
    complain("%s is not a .npy file", label);
    return NULL;
  }
  int version = (uint8_t)contents->data[MAGIC_BYTES];
  if (version < 1 || version > 3) {
    complain("%s has version %d of the .npy format; 1 to 3 are read", label, version);
    return NULL;
  }
  NpuType length_type = version == 1 ? NPU_U16 : NPU_U32;
  size_t start = LENGTH_AT + (size_t)TYPES[length_type].bytes,
         end = start + bits_load(length_type, contents->data + LENGTH_AT);
  if (end > contents->length) {
    complain("%s is damaged: it ends inside its header", label);
    return NULL;
  }
  const char *header = c_string(arena, mlirStringRefCreate(contents->data + start, end - start));
  *contents = mlirStringRefCreate(contents->data + end, contents->length - end);
  return header;
}

bool parse_npy(Arena *arena, MlirStringRef contents, Array *array) {
  const char *header = take_header(arena, &contents, array->label);
  bool is_big_endian = false;
  if (!header || !read_type(header, array, &is_big_endian) || !read_shape(header, array))
    return false;
  const char *fortran = value_of(header, "fortran_order");
  bool is_fortran = strncmp(fortran, "True", strlen("True")) == 0;
  if (!is_fortran && strncmp(fortran, "False", strlen("False")) != 0)
    return complain("%s is damaged: its header has no order", array->label);
  int reversed[NPU_MAX_RANK];
  for (int dim = 0; dim < array->tensor.rank; dim++)
    reversed[dim] = array->tensor.rank - 1 - dim;
  if (!take_elements(arena, array, is_fortran ? reversed : NULL, contents))
    return false;
  if (is_big_endian)
    swap_bytes(&array->tensor);
  return true;
}

void append_npy(Text *text, const NpuTensor *tensor) {
  Text header = text_new(text->arena);
  text_print(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
             TYPES[tensor->type].bytes == 1 ? '|' : '<', CODES[tensor->type]);
  for (int dim = 0; dim < tensor->rank; dim++)
    text_print(&header, "%" PRId64 ",", tensor->sizes[dim]);
  text_print(&header, "), }");
  while ((LENGTH_AT + sizeof(uint16_t) + header.length + 1) % DATA_ALIGNMENT)
    text_print(&header, " ");
  text_print(&header, "\n");
  text_append(text, MAGIC "\1\0", LENGTH_AT);
  text_append(text, &(uint16_t){(uint16_t)header.length}, sizeof(uint16_t));
  text_sink(text_ref(&header), text);
  append_elements(text, tensor);
}

static bool read_npy(Arena *arena, const char *path, MlirStringRef contents, Arrays *arrays) {
  PUSH(arena, *arrays, (Array){.name = "", .label = format(arena, "'%s'", path)});
  return parse_npy(arena, contents, arrays->items);
}

static void write_npy(Arrays arrays, Text *contents) {
  INVARIANT(arrays.count == 1, "a .npy file holds one array");
  append_npy(contents, &arrays.items[0].tensor);
}

const ArrayFormat NPY = {".npy", false, true, read_npy, write_npy};
