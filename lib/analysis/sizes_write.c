// Writes the host ops that read sizes and check them, each once.
#include "analysis/sizes.h"

#include "support/scalar_ops.h"

#include <inttypes.h>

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

// Whether the op gives a size as an index: a dimension, or with -1 an i64.
static bool reads_size(MlirOperation op, int *dim) {
  *dim = -1;
  return is_dim_op(op, dim) || (op_is(op, "arith.index_cast") && !is_shaped(operand(op, 0)) &&
                                type_of(operand(op, 0)) == NPU_I64);
}

static MlirOperation scan_prologue(Sizes *sizes, MlirValue value) {
  MlirOperation last = definition(value);
  MlirOperation op =
      last.ptr ? mlirOperationGetNextInBlock(last) : mlirBlockGetFirstOperation(block_of(value));
  for (int dim; op.ptr; op = mlirOperationGetNextInBlock(op)) {
    if (reads_size(op, &dim) && prologue_key(operand(op, 0)) == prologue_key(value)) {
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
  if (size.dim < 0 && type_of(size.value) == NPU_INDEX)
    return size.value;
  Builder prologue = prologue_builder(sizes, size.value);
  MlirValue value = {map_get(&sizes->dim_ops, size.value.ptr, size.dim)};
  if (!value.ptr) {
    MlirType index = mlirIndexTypeGet(prologue.context);
    value =
        size.dim < 0
            ? BUILD_VALUE(&prologue, "arith.index_cast", OPERANDS(size.value), RESULT(index))
            : BUILD_VALUE(&prologue, is_tensor(size.value) ? "tensor.dim" : "memref.dim",
                          OPERANDS(size.value, build_index(&prologue, size.dim)), RESULT(index));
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
  const Size *x = representative(sizes, op, size_intern(sizes, a));
  const Size *y = representative(sizes, op, size_intern(sizes, b));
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
