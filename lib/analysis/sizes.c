#include "analysis/sizes.h"

#include "analysis/calls.h"
#include "analysis/views.h"
#include "ops/graph_ops.h"

static Size place(MlirValue value, int dim) { return (Size){DYNAMIC, value, dim}; }

bool is_dim_op(MlirOperation op, int *dim) {
  Bits bits;
  if (!(op_is(op, "tensor.dim") || op_is(op, "memref.dim")) ||
      !constant_bits(operand(op, 1), &bits) || (int64_t)bits < 0 ||
      (int64_t)bits >= rank_of(operand(op, 0)))
    return false;
  *dim = (int)bits;
  return true;
}

static bool is_size_type(MlirValue value) {
  return is_number(value) && (type_of(value) == NPU_I64 || type_of(value) == NPU_INDEX);
}

static Size step_from_index(Size at) {
  MlirOperation op = definition(at.value);
  Bits bits;
  int dim;
  if (constant_bits(at.value, &bits) && (int64_t)bits >= 0)
    return static_size((int64_t)bits);
  if (is_dim_op(op, &dim))
    return place(operand(op, 0), dim);
  if (op_is(op, "arith.index_cast") && is_size_type(operand(op, 0)))
    return place(operand(op, 0), -1);
  return at;
}

static Size size_operand(MlirOperation op, int first, int dim) {
  for (int before = 0; before < dim; before++)
    first += dim_of(result(op, 0), before) == DYNAMIC;
  return place(operand(op, first), -1);
}

static Size broadcast_source(MlirOperation op, Size at) {
  Size found = static_size(1);
  for (int i = operand_count(op); i-- > 0;) {
    int dim = at.dim - rank_of(at.value) + rank_of(operand(op, i));
    int64_t size = dim < 0 ? 1 : dim_of(operand(op, i), dim);
    if (size != 1 && size != DYNAMIC)
      return static_size(size);
    if (size == DYNAMIC)
      found = place(operand(op, i), dim);
  }
  return found;
}

static Size mixed_entry(MlirOperation op, const char *list, int first_operand, int position) {
  MlirAttribute entries = attribute(op, list);
  if (mlirDenseI64ArrayGetElement(entries, position) != DYNAMIC)
    return static_size(mlirDenseI64ArrayGetElement(entries, position));
  for (int before = 0; before < position; before++)
    first_operand += mlirDenseI64ArrayGetElement(entries, before) == DYNAMIC;
  return place(operand(op, first_operand), -1);
}

static Size step_through_view(MlirOperation op, Size at) {
  if (op_is(op, "tensor.extract_slice") && rank_of(operand(op, 0)) == rank_of(at.value))
    return mixed_entry(op, "static_sizes",
                       1 + mlirDenseI32ArrayGetElement(attribute(op, "operandSegmentSizes"), 1),
                       at.dim);
  int dim = is_reshape(op) ? reshape_source_dim(op, at.dim) : -1;
  if (dim >= 0)
    return place(operand(op, 0), dim);
  return op_is(op, "tensor.expand_shape") ? mixed_entry(op, "static_output_shape", 1, at.dim) : at;
}

static Size kept_size(MlirValue source, const ViewRule *rule, Size at) {
  int earlier = 0;
  for (int dim = 0; dim < at.dim; dim++)
    earlier += rule->entries[dim] == KEPT;
  for (int own = 0; own < rank_of(source); own++)
    if (dim_of(source, own) == DYNAMIC && earlier-- == 0)
      return place(source, own);
  return at;
}

static Size step_through_memory_view(MlirOperation view, Size at) {
  ViewRule rule = view_rule(view);
  MlirValue source = operand(view, 0);
  int64_t entry = rule.entries[at.dim], cut = rule.entries[0];
  switch (rule.kind) {
  case VIEW_PERMUTE:
    return place(source, (int)entry);
  case VIEW_SLICE:
    return at.dim == cut ? at : place(source, at.dim);
  case VIEW_SELECT:
    return place(source, at.dim + (at.dim >= cut));
  case VIEW_RESHAPE:
  case VIEW_EXPAND:
    if (entry == DYNAMIC)
      return mixed_entry(view, "entries", 1, at.dim);
    if (rule.kind == VIEW_RESHAPE)
      return entry == KEPT ? kept_size(source, &rule, at) : at;
    int own = at.dim - rule.count + rank_of(source);
    return entry == INFERRED && own >= 0 ? place(source, own) : at;
  default:
    return at;
  }
}

// One step towards the origin of a size; the same place if there is none.
static Size step(Size at) {
  if (at.dim < 0)
    return step_from_index(at);
  if (dim_of(at.value, at.dim) != DYNAMIC)
    return static_size(dim_of(at.value, at.dim));
  MlirOperation op = definition(at.value);
  if (!op.ptr)
    return at;
  MlirValue destination = glue_destination(at.value);
  if (destination.ptr)
    return place(destination, at.dim);
  if (op_is(op, "tensor.empty") || op_is(op, "npu.alloc"))
    return size_operand(op, 0, at.dim);
  const GraphOp *row = graph_op_of(op);
  if (row && row->promotion == PROMOTE_FACTORY)
    return size_operand(op, required_operands(row), at.dim);
  if (row && row->form == ALONG_ROWS)
    return place(operand(op, 0), at.dim);
  if (row && row->form == REDUCES) {
    int dim =
        reduced_source_dim(listed_axes(op, "axes"), rank_of(operand(op, 0)), at.value, at.dim);
    return dim < 0 ? static_size(1) : place(operand(op, 0), dim);
  }
  if (row || ((op_in(op, "arith.") || op_in(op, "math.")) && operand_count(op)))
    return broadcast_source(op, at);
  bool keeps_shape = is_alias(op) || op_is(op, "bufferization.to_tensor") ||
                     op_is(op, "npu.read") || op_is(op, "npu.buffer") ||
                     (op_is(op, "tensor.concat") && integer_attribute(op, "dim") != at.dim);
  if (keeps_shape && is_shaped(operand(op, 0)))
    return place(operand(op, 0), at.dim);
  return op_is(op, "npu.view") ? step_through_memory_view(op, at) : step_through_view(op, at);
}

const Size *size_intern(Sizes *sizes, Size size) {
  const void *key = size.value.ptr ? size.value.ptr : sizes;
  intptr_t detail = size.value.ptr ? size.dim : size.constant;
  const Size *known = map_get(&sizes->interned, key, detail);
  if (!known) {
    known = arena_copy(sizes->arena, &size, sizeof size);
    map_put(sizes->arena, &sizes->interned, key, detail, known);
  }
  return known;
}

static Size trace(Sizes *sizes, Size start) {
  if (start.constant != DYNAMIC)
    return start;
  Size at = start;
  int steps = 0;
  for (;; steps++) {
    const Size *known = map_get(&sizes->traced, at.value.ptr, at.dim);
    Size next = known ? *known : step(at);
    bool done = known || next.constant != DYNAMIC || sizes_equal(next, at);
    at = next;
    if (done)
      break;
  }
  // Remembering the whole path keeps long chains linear.
  const Size *origin = size_intern(sizes, at);
  for (; steps > 0; steps--, start = step(start))
    map_put(sizes->arena, &sizes->traced, start.value.ptr, start.dim, origin);
  return at;
}

Size size_of(Sizes *sizes, MlirValue value, int dim) {
  return dim >= 0 && dim_of(value, dim) != DYNAMIC ? static_size(dim_of(value, dim))
                                                   : trace(sizes, place(value, dim));
}

Size listed_size(Sizes *sizes, MlirOperation op, const char *list, int first_operand,
                 int position) {
  return trace(sizes, mixed_entry(op, list, first_operand, position));
}
