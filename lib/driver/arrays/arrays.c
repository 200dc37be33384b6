#include "driver/arrays/arrays.h"

#include "backend/cpu/tensors.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const ArrayFormat *array_format(const char *path) {
  const ArrayFormat *const formats[] = {&NPY, &NPZ, &SAFETENSORS};
  const char *extension = strrchr(path, '.');
  for (int i = 0; extension && i < COUNT(formats); i++)
    if (strcasecmp(extension, formats[i]->extension) == 0)
      return formats[i];
  return NULL;
}

bool take_elements(Arena *arena, Array *array, const int *order, MlirStringRef bytes) {
  NpuTensor *tensor = &array->tensor;
  int64_t needed = tensor_lay_out(tensor, order);
  if (needed < 0)
    return complain("%s is damaged: its shape is negative or too large", array->label);
  if ((size_t)needed != bytes.length)
    return complain("%s is damaged: its shape needs %" PRId64 " bytes, but it has %zu",
                    array->label, needed, bytes.length);
  bool is_aligned = (uintptr_t)bytes.data % (uintptr_t)TYPES[tensor->type].bytes == 0;
  tensor->data = is_aligned ? (void *)bytes.data : arena_copy(arena, bytes.data, bytes.length);
  uint8_t *flags = tensor->data;
  for (size_t i = 0; tensor->type == NPU_BOOL && i < bytes.length; i++)
    flags[i] = flags[i] != 0;
  return true;
}

size_t element_bytes(const NpuTensor *tensor) {
  return (size_t)(tensor_elements(tensor) * TYPES[tensor->type].bytes);
}

void append_elements(Text *text, const NpuTensor *tensor) {
  Arena scratch = {0};
  NpuTensor dense = *tensor;
  if (!tensor_is_dense(tensor)) {
    dense.data = arena_alloc(&scratch, (size_t)tensor_lay_out(&dense, NULL));
    tensor_copy(&dense, tensor);
  }
  text_append(text, dense.data, element_bytes(tensor));
  arena_free(&scratch);
}

static size_t stem_length(const char *name) {
  size_t length = strlen(name);
  while (length && isdigit((unsigned char)name[length - 1]))
    length--;
  return length;
}

// As in 0, 1, 2 or arr_0, arr_1, arr_2.
static bool are_numbered(Arrays arrays) {
  const char *first = arrays.items[0].name;
  size_t stem = stem_length(first);
  FOR_EACH (array, arrays)
    if (stem_length(array->name) != stem || !array->name[stem] ||
        strncmp(array->name, first, stem) != 0)
      return false;
  return true;
}

static int by_number(const void *a, const void *b) {
  const char *x = ((const Array *)a)->name, *y = ((const Array *)b)->name;
  unsigned long first = strtoul(x + stem_length(x), NULL, 10),
                second = strtoul(y + stem_length(y), NULL, 10);
  return (first > second) - (first < second);
}

bool read_arrays(Arena *arena, const char *path, Arrays *arrays) {
  const ArrayFormat *kind = array_format(path);
  MlirStringRef contents;
  Arrays found = {0};
  if (!read_input(arena, path, &contents) || !kind->read(arena, path, contents, &found))
    return false;
  if (!found.count)
    return complain("'%s' holds no array", path);
  if (found.count > 1 && !kind->keeps_order) {
    if (!are_numbered(found))
      return complain("'%s' does not say which argument each array is; name them 0, 1, 2 and so on",
                      path);
    qsort(found.items, (size_t)found.count, sizeof(Array), by_number);
  }
  FOR_EACH (array, found)
    PUSH(arena, *arrays, *array);
  return true;
}

bool write_arrays(const char *path, const NpuTensor *tensors, int count) {
  Arena arena = {0};
  Arrays arrays = {0};
  for (int i = 0; i < count; i++) {
    PUSH(&arena, arrays, (Array){.name = format(&arena, "arr_%d", i), .tensor = tensors[i]});
    if (tensors[i].type == NPU_INDEX)
      arrays.items[i].tensor.type = NPU_I64;
  }
  Text contents = text_new(&arena);
  array_format(path)->write(arrays, &contents);
  bool ok = write_output(path, text_ref(&contents));
  arena_free(&arena);
  return ok;
}
