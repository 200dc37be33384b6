#include "analysis/views.h"

bool is_alias(MlirOperation op) {
  return op_is(op, "tensor.cast") || op_is(op, "npu.to_host") || op_is(op, "npu.to_device");
}

bool is_reshape(MlirOperation op) {
  return op_is(op, "tensor.expand_shape") || op_is(op, "tensor.collapse_shape");
}

static bool has_usable_rank(MlirValue value) {
  return is_tensor(value) && rank_of(value) <= NPU_MAX_RANK;
}

bool is_tensor_view(MlirOperation op) {
  MlirStringRef name = op.ptr ? glue_op_name(op) : ref("");
  return (ref_is(name, "tensor.expand_shape") || ref_is(name, "tensor.collapse_shape") ||
          ref_is(name, "tensor.extract_slice") || ref_is(name, "tensor.cast")) &&
         has_usable_rank(operand(op, 0)) && has_usable_rank(result(op, 0));
}

MlirValue view_source(MlirValue tensor) {
  while (is_tensor_view(definition(tensor)))
    tensor = operand(definition(tensor), 0);
  return tensor;
}

bool is_window(MlirValue tensor) {
  while (is_reshape(definition(tensor)) || op_is(definition(tensor), "tensor.cast"))
    tensor = operand(definition(tensor), 0);
  return op_is(definition(tensor), "tensor.extract_slice");
}

static bool shares_memory(MlirOperation op) {
  static const char *const names[] = {"tensor.extract_slice",
                                      "tensor.reshape",
                                      "tensor.bitcast",
                                      "memref.subview",
                                      "memref.cast",
                                      "memref.reinterpret_cast",
                                      "memref.expand_shape",
                                      "memref.collapse_shape",
                                      "memref.transpose",
                                      "npu.view",
                                      "bufferization.to_tensor",
                                      "bufferization.to_buffer"};
  if (!op.ptr || op_in(op, "linalg."))
    return false;
  MlirStringRef name = glue_op_name(op);
  for (int i = 0; i < COUNT(names); i++)
    if (ref_is(name, names[i]))
      return true;
  return is_alias(op) || is_reshape(op);
}

MlirValue memory_root(MlirValue value) {
  while (shares_memory(definition(value)))
    value = operand(definition(value), 0);
  return value;
}

int reshape_runs(MlirOperation op, int ends[NPU_MAX_RANK]) {
  MlirAttribute runs = attribute(op, "reassociation");
  int count = (int)mlirArrayAttrGetNumElements(runs);
  for (int i = 0, end = 0; i < count; i++)
    ends[i] = end += (int)mlirArrayAttrGetNumElements(mlirArrayAttrGetElement(runs, i));
  return count;
}

int reshape_source_dim(MlirOperation op, int dim) {
  if (!is_tensor_view(op))
    return -1;
  bool expands = op_is(op, "tensor.expand_shape");
  MlirValue expanded = expands ? result(op, 0) : operand(op, 0);
  int ends[NPU_MAX_RANK], count = reshape_runs(op, ends), run = expands ? 0 : dim;
  while (expands && run < count && ends[run] <= dim)
    run++;
  int only = -1;
  for (int i = run ? ends[run - 1] : 0; run < count && i < ends[run]; i++) {
    if (dim_of(expanded, i) == 1)
      continue;
    if (only >= 0)
      return -1;
    only = i;
  }
  return expands && only >= 0 ? run : only;
}

static MlirAttribute reassociation(MlirContext context, int count, const int *ends) {
  MlirAttribute runs[NPU_MAX_RANK], dims[NPU_MAX_RANK];
  for (int i = 0, start = 0; i < count; start = ends[i++]) {
    for (int dim = start; dim < ends[i]; dim++)
      dims[dim] = i64_attribute(context, dim);
    runs[i] = mlirArrayAttrGet(context, ends[i] - start, dims + start);
  }
  return mlirArrayAttrGet(context, count, runs);
}

// Appends the `?` sizes to `operands`, and returns how many there are.
static int append_dynamic(MlirValue *operands, int rank, const int64_t *shape,
                          const MlirValue *dynamic) {
  int count = 0;
  for (int dim = 0; dim < rank; dim++)
    if (shape[dim] == DYNAMIC)
      operands[count++] = dynamic[dim];
  return count;
}

MlirValue build_expand(Builder *builder, MlirValue tensor, int rank, const int64_t *shape,
                       const int *ends, const MlirValue *dynamic) {
  if (rank == rank_of(tensor))
    return tensor;
  MlirContext context = builder->context;
  MlirValue operands[NPU_MAX_RANK + 1] = {tensor};
  int count = 1 + append_dynamic(operands + 1, rank, shape, dynamic);
  return BUILD_VALUE(
      builder, "tensor.expand_shape", .operands = operands, .operand_count = count,
      RESULT(tensor_type(context, rank, shape, type_of(tensor))),
      .attributes = {{"reassociation", reassociation(context, rank_of(tensor), ends)},
                     {"static_output_shape", mlirDenseI64ArrayGet(context, rank, shape)}});
}

MlirValue build_collapse(Builder *builder, MlirValue tensor, int rank, const int *ends) {
  if (rank == rank_of(tensor))
    return tensor;
  int64_t shape[NPU_MAX_RANK];
  for (int i = 0, dim = 0; i < rank; i++)
    for (shape[i] = 1; dim < ends[i]; dim++) {
      int64_t size = dim_of(tensor, dim);
      shape[i] = size == DYNAMIC || shape[i] == DYNAMIC ? DYNAMIC : shape[i] * size;
    }
  return BUILD_VALUE(
      builder, "tensor.collapse_shape", OPERANDS(tensor),
      RESULT(tensor_type(builder->context, rank, shape, type_of(tensor))),
      .attributes = {{"reassociation", reassociation(builder->context, rank, ends)}});
}

bool window_read(MlirOperation slice, Window *window) {
  MlirAttribute offsets = attribute(slice, "static_offsets");
  MlirAttribute sizes = attribute(slice, "static_sizes");
  MlirAttribute strides = attribute(slice, "static_strides");
  window->rank = (int)mlirDenseArrayGetNumElements(sizes);
  bool is_static = window->rank <= NPU_MAX_RANK;
  for (int dim = 0; dim < window->rank && dim < NPU_MAX_RANK; dim++) {
    window->offsets[dim] = mlirDenseI64ArrayGetElement(offsets, dim);
    window->sizes[dim] = mlirDenseI64ArrayGetElement(sizes, dim);
    window->strides[dim] = mlirDenseI64ArrayGetElement(strides, dim);
    is_static &= window->offsets[dim] != DYNAMIC && window->strides[dim] != DYNAMIC;
  }
  return is_static;
}

unsigned window_kept_dims(const Window *window, MlirType sliced) {
  unsigned kept = 0;
  for (int dim = 0, next = 0; dim < window->rank && next < type_rank(sliced); dim++)
    if (window->sizes[dim] == mlirShapedTypeGetDimSize(sliced, next)) {
      kept |= 1U << dim;
      next++;
    }
  return kept;
}

static MlirValue build_slice(Builder *builder, const char *name, MlirValue part, MlirValue tensor,
                             const Window *window) {
  MlirContext context = builder->context;
  int first = part.ptr ? 2 : 1, rank = window->rank;
  MlirValue operands[NPU_MAX_RANK + 2] = {part.ptr ? part : tensor, tensor};
  int dynamic = append_dynamic(operands + first, rank, window->sizes, window->dynamic);
  int32_t segments[] = {1, 1, 0, dynamic, 0};
  MlirType type = part.ptr ? mlirValueGetType(tensor)
                           : tensor_type(context, rank, window->sizes, type_of(tensor));
  return BUILD_VALUE(
      builder, name, .operands = operands, .operand_count = first + dynamic, RESULT(type),
      .attributes = {
          {"static_offsets", mlirDenseI64ArrayGet(context, rank, window->offsets)},
          {"static_sizes", mlirDenseI64ArrayGet(context, rank, window->sizes)},
          {"static_strides", mlirDenseI64ArrayGet(context, rank, window->strides)},
          {"operandSegmentSizes", mlirDenseI32ArrayGet(context, 3 + first, segments + 2 - first)}});
}

MlirValue build_extract_slice(Builder *builder, MlirValue tensor, const Window *window) {
  return build_slice(builder, "tensor.extract_slice", NO_VALUE, tensor, window);
}

MlirValue build_insert_slice(Builder *builder, MlirValue part, MlirValue tensor,
                             const Window *window) {
  return build_slice(builder, "tensor.insert_slice", part, tensor, window);
}
