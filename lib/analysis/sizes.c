#include "analysis/sizes.h"

#include "analysis/graph_ops.h"
#include "analysis/views.h"
#include "support/scalar_ops.h"

#include <inttypes.h>

static Size place(MlirValue value, int dim) { return (Size){DYNAMIC, value, dim}; }

static bool is_dim_op(MlirOperation op, int *dim) {
  Bits bits;
  if (!(op_is(op, "tensor.dim") || op_is(op, "memref.dim")) ||
      !constant_bits(operand(op, 1), &bits) || (int64_t)bits < 0 ||
      (int64_t)bits >= rank_of(operand(op, 0)))
    return false;
  *dim = (int)bits;
  return true;
}

static Size step_from_index(Size at) {
  MlirOperation op = definition(at.value);
  Bits bits;
  int dim;
  if (constant_bits(at.value, &bits) && (int64_t)bits >= 0)
    return static_size((int64_t)bits);
  if (is_dim_op(op, &dim))
    return place(operand(op, 0), dim);
  if (op_is(op, "arith.index_cast") && type_of(operand(op, 0)) == NPU_I64) {
    MlirOperation inner = definition(operand(op, 0));
    if (op_is(inner, "arith.index_cast"))
      return place(operand(inner, 0), -1);
  }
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
  if (row || ((op_in(op, "arith.") || op_in(op, "math.")) && operand_count(op)))
    return broadcast_source(op, at);
  bool keeps_shape = is_alias(op) || op_is(op, "bufferization.to_tensor") ||
                     (op_is(op, "tensor.concat") && integer_attribute(op, "dim") != at.dim);
  if (keeps_shape && is_shaped(operand(op, 0)))
    return place(operand(op, 0), at.dim);
  return step_through_view(op, at);
}

static const Size *intern(Sizes *sizes, Size size) {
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
  const Size *origin = intern(sizes, at);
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

// A value's prologue is the run of size reads and checks just after its definition. What goes
// there is ready wherever the value is.
static const void *prologue_key(MlirValue value) {
  MlirOperation op = definition(value);
  return op.ptr ? op.ptr : block_of(value).ptr;
}

bool is_size_check(MlirOperation op) {
  if (op_is(op, "cf.assert"))
    op = definition(operand(op, 0));
  return op_is(op, "arith.cmpi") && integer_attribute(op, "predicate") == CMPI_EQ &&
         type_of(operand(op, 0)) == NPU_INDEX && !is_shaped(operand(op, 0));
}

static MlirOperation scan_prologue(Sizes *sizes, MlirValue value) {
  MlirOperation last = definition(value);
  MlirOperation op =
      last.ptr ? mlirOperationGetNextInBlock(last) : mlirBlockGetFirstOperation(block_of(value));
  for (int dim; op.ptr; op = mlirOperationGetNextInBlock(op)) {
    if (is_dim_op(op, &dim) && prologue_key(operand(op, 0)) == prologue_key(value)) {
      if (!map_get(&sizes->dim_ops, operand(op, 0).ptr, dim))
        map_put(sizes->arena, &sizes->dim_ops, operand(op, 0).ptr, dim, result(op, 0).ptr);
    } else if (op_is(op, "arith.constant") && !is_shaped(result(op, 0))) {
      continue;
    } else if (!is_size_check(op)) {
      break;
    }
    last = op;
  }
  return last;
}

static void set_prologue_end(Sizes *sizes, MlirValue value, MlirOperation last) {
  map_put(sizes->arena, &sizes->prologue_ends, prologue_key(value), 0, last.ptr ? last.ptr : sizes);
}

static Builder prologue_builder(Sizes *sizes, MlirValue value) {
  if (!map_get(&sizes->prologue_ends, prologue_key(value), 0))
    set_prologue_end(sizes, value, scan_prologue(sizes, value));
  void *last = map_get(&sizes->prologue_ends, prologue_key(value), 0);
  Builder builder = last == sizes ? builder_before(mlirBlockGetFirstOperation(block_of(value)))
                                  : builder_after((MlirOperation){last});
  builder.location = mlirValueGetLocation(value);
  return builder;
}

MlirValue size_value(Sizes *sizes, Builder *builder, Size size) {
  if (size.constant != DYNAMIC)
    return build_index(builder, size.constant);
  if (size.dim < 0)
    return size.value;
  Builder prologue = prologue_builder(sizes, size.value);
  MlirValue value = {map_get(&sizes->dim_ops, size.value.ptr, size.dim)};
  if (!value.ptr) {
    value = BUILD_VALUE(&prologue, is_tensor(size.value) ? "tensor.dim" : "memref.dim",
                        OPERANDS(size.value, build_index(&prologue, size.dim)),
                        RESULT(mlirIndexTypeGet(prologue.context)));
    map_put(sizes->arena, &sizes->dim_ops, size.value.ptr, size.dim, value.ptr);
    set_prologue_end(sizes, size.value, definition(value));
  }
  return value;
}

// The size that stands for all those that the checks so far, in the op's block and around it, make
// equal to this one.
static const Size *representative(Sizes *sizes, MlirOperation op, const Size *size) {
  MlirOperation parent = mlirOperationGetParentOperation(op);
  if (!parent.ptr)
    return size;
  intptr_t block = (intptr_t)mlirOperationGetBlock(op).ptr;
  const Size *start = representative(sizes, parent, size), *root = start;
  for (const Size *next; (next = map_get(&sizes->checked, root, block));)
    root = next;
  if (root != start)
    map_put(sizes->arena, &sizes->checked, start, block, root);
  return root;
}

// Returns whether that is news.
static bool note_equal(Sizes *sizes, MlirOperation op, Size a, Size b) {
  const Size *x = representative(sizes, op, intern(sizes, a));
  const Size *y = representative(sizes, op, intern(sizes, b));
  if (x != y)
    map_put(sizes->arena, &sizes->checked, y, (intptr_t)mlirOperationGetBlock(op).ptr, x);
  return x != y;
}

void sizes_visit(Sizes *sizes, MlirOperation op) {
  int dim;
  if (is_dim_op(op, &dim)) {
    if (!mlirValueGetFirstUse(result(op, 0)).ptr)
      return;
    Builder builder = builder_before(op);
    MlirValue traced = size_value(sizes, &builder, size_of(sizes, operand(op, 0), dim));
    if (!same(traced, result(op, 0)))
      mlirValueReplaceAllUsesOfWith(result(op, 0), traced);
  } else if (op_is(op, "cf.assert") && is_size_check(op)) {
    MlirOperation comparison = definition(operand(op, 0));
    Size a = size_of(sizes, operand(comparison, 0), -1);
    Size b = size_of(sizes, operand(comparison, 1), -1);
    note_equal(sizes, op, a, b);
  }
}

static bool comes_from_arguments(Size size, MlirBlock block) {
  return !size.value.ptr || (!definition(size.value).ptr && block_of(size.value).ptr == block.ptr);
}

bool sizes_require_equal(Sizes *sizes, MlirOperation op, Size a, Size b) {
  if (sizes_equal(a, b))
    return true;
  if (a.constant != DYNAMIC && b.constant != DYNAMIC)
    return fail(location_of(op), "'%s' needs equal sizes, but gets %" PRId64 " and %" PRId64,
                op_name(op), a.constant, b.constant);
  if (!note_equal(sizes, op, a, b))
    return true;
  Builder builder = builder_before(op);
  MlirBlock block = builder.block;
  bool early = comes_from_arguments(a, block) && comes_from_arguments(b, block);
  MlirValue sides[2], argument = a.value.ptr ? a.value : b.value;
  for (int i = 0; i < 2; i++) {
    if (early)
      builder = prologue_builder(sizes, argument);
    sides[i] = size_value(sizes, &builder, i ? b : a);
    if (early && (i ? b : a).constant != DYNAMIC)
      set_prologue_end(sizes, argument, definition(sides[i]));
  }
  if (early)
    builder = prologue_builder(sizes, argument);
  builder.location = location_of(op);
  MlirValue equal =
      BUILD_VALUE(&builder, "arith.cmpi", OPERANDS(sides[0], sides[1]),
                  RESULT(mlir_type(builder.context, NPU_BOOL)),
                  .attributes = {{"predicate", i64_attribute(builder.context, CMPI_EQ)}});
  build_assert(&builder, equal, "operand sizes differ, and a `?` dimension never broadcasts");
  if (early)
    set_prologue_end(sizes, argument, mlirOperationGetNextInBlock(definition(equal)));
  sizes->late_checks += !early;
  return true;
}

MlirValue build_allocation(Sizes *sizes, Builder *builder, const char *op, int rank,
                           const Size *shape, NpuType type) {
  int64_t extents[NPU_MAX_RANK];
  MlirValue dynamic[NPU_MAX_RANK];
  int count = 0;
  for (int dim = 0; dim < rank; dim++) {
    extents[dim] = shape[dim].constant;
    if (extents[dim] == DYNAMIC)
      dynamic[count++] = size_value(sizes, builder, shape[dim]);
  }
  return BUILD_VALUE(builder, op, .operands = dynamic, .operand_count = count,
                     RESULT(tensor_type(builder->context, rank, extents, type)));
}
