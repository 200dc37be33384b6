#include "runtime/literal.h"

#include "backend/cpu/tensors.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

bool tensor_of_attribute(Arena *arena, MlirAttribute attribute, NpuTensor *tensor) {
  bool is_dense = mlirAttributeIsADenseElements(attribute),
       is_number = mlirAttributeIsAFloat(attribute) || mlirAttributeIsAInteger(attribute);
  const void *resource = glue_resource_data(attribute);
  if (!is_dense && !is_number && !resource)
    return false;
  MlirType type = mlirAttributeGetType(attribute);
  *tensor = (NpuTensor){.type = element_type(type)};
  tensor->rank = (int)max64(shape_of(type, tensor->sizes), 0);
  if (tensor->type == NPU_NO_TYPE || tensor->rank > NPU_MAX_RANK)
    return false;
  if (is_number || (is_dense && mlirDenseElementsAttrIsSplat(attribute))) {
    Bits bits =
        bits_of_attribute(is_number ? attribute : mlirDenseElementsAttrGetSplatValue(attribute));
    tensor->data = arena_copy(arena, &bits, sizeof bits);
    return true;
  }
  size_t bytes = (size_t)tensor_lay_out(tensor, NULL);
  if (resource || tensor->type != NPU_BOOL) {
    tensor->data =
        arena_copy(arena, resource ? resource : mlirDenseElementsAttrGetRawData(attribute), bytes);
    return true;
  }
  bool *flags = tensor->data = arena_alloc(arena, bytes); // MLIR packs these into bits.
  for (size_t i = 0; i < bytes; i++)
    flags[i] = mlirDenseElementsAttrGetBoolValue(attribute, (intptr_t)i);
  return true;
}

static void print_number(Text *text, NpuType type, const void *address) {
  Bits bits = bits_load(type, address);
  if (type == NPU_BOOL)
    text_print(text, bits ? "true" : "false");
  else if (!is_float(type))
    text_print(text, TYPES[type].is_unsigned ? "%" PRIu64 : "%" PRId64,
               TYPES[type].is_unsigned ? (int64_t)bits : bits_to_signed(type, bits));
  else if (!isfinite(bits_to_double(type, bits))) // MLIR has no word for these.
    text_print(text, "0x%0*" PRIX64, 2 * TYPES[type].bytes, bits);
  else
    text_print_real(text, bits_to_double(type, bits), type != NPU_F64);
}

static void print_elements(Text *text, const NpuTensor *tensor, int dim, const char *data) {
  if (dim == tensor->rank) {
    print_number(text, tensor->type, data);
    return;
  }
  for (int64_t i = 0; i < tensor->sizes[dim]; i++) {
    text_print(text, i ? ", " : "[");
    print_elements(text, tensor, dim + 1,
                   data + i * tensor->strides[dim] * TYPES[tensor->type].bytes);
  }
  text_print(text, "]");
}

void print_literal(Text *text, const NpuTensor *tensor, bool is_scalar) {
  if (is_scalar) {
    print_number(text, tensor->type, tensor->data);
    if (tensor->type != NPU_BOOL)
      text_print(text, " : %s", TYPES[tensor->type].name);
    return;
  }
  text_print(text, "dense<");
  if (tensor_elements(tensor))
    print_elements(text, tensor, 0, tensor->data);
  text_print(text, "> : tensor<");
  for (int dim = 0; dim < tensor->rank; dim++)
    text_print(text, "%" PRId64 "x", tensor->sizes[dim]);
  text_print(text, "%s>", TYPES[tensor->type].name);
}
