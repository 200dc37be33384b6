#include "analysis/verify.h"

#include "analysis/calls.h"
#include "mlir-c/AffineExpr.h"
#include "ops/body.h"
#include "ops/graph_ops.h"
#include "target/target.h"

#include <inttypes.h>

#define FAIL(op, format, ...) fail(location_of(op), "'%s' " format, op_name(op), ##__VA_ARGS__)

static bool verify_sizes(MlirOperation op, int first) {
  MlirValue tensor = result(op, 0);
  int needed = 0;
  for (int dim = 0; dim < rank_of(tensor); dim++)
    needed += dim_of(tensor, dim) == DYNAMIC;
  if (operand_count(op) != first + needed)
    return FAIL(op, "needs %d size operands, one for each `?` dimension, but has %d", needed,
                operand_count(op) - first);
  for (int i = first; i < operand_count(op); i++)
    if (is_shaped(operand(op, i)) || type_of(operand(op, i)) != NPU_INDEX)
      return FAIL(op, "operand %d is a size, so it must be an index", i);
  return true;
}

static bool verify_factory(MlirOperation op, const GraphOp *row) {
  int count = required_operands(row);
  for (int i = 0; i < count; i++)
    if (rank_of(operand(op, i)) > 0)
      return FAIL(op, "operand %d must be a scalar or a 0-D tensor", i);
  if (count > 1 && rank_of(result(op, 0)) != 1)
    return FAIL(op, "must give a tensor of rank 1");
  return verify_sizes(op, count);
}

// The size that the operands broadcast to, counting dimensions from the last.
static bool broadcast_size(MlirOperation op, int from_end, int64_t *size) {
  *size = 1;
  for (int i = 0; i < operand_count(op); i++) {
    int dim = rank_of(operand(op, i)) - 1 - from_end;
    int64_t own = dim < 0 ? 1 : dim_of(operand(op, i), dim);
    if (own == 1 || own == *size || (own == DYNAMIC && *size != 1))
      continue;
    if (*size != 1 && *size != DYNAMIC)
      return FAIL(op,
                  "cannot broadcast size %" PRId64 " (operand %d, dimension %d) with size %" PRId64,
                  own, i, dim, *size);
    *size = own;
  }
  return true;
}

static bool verify_broadcast(MlirOperation op) {
  MlirValue tensor = result(op, 0);
  int rank = 0;
  for (int i = 0; i < operand_count(op); i++)
    rank = (int)max64(rank, rank_of(operand(op, i)));
  if (rank_of(tensor) != rank)
    return FAIL(op, "gives rank %d, but its operands broadcast to rank %d", rank_of(tensor), rank);
  for (int dim = 0; dim < rank; dim++) {
    int64_t size, declared = dim_of(tensor, dim);
    if (!broadcast_size(op, rank - 1 - dim, &size))
      return false;
    if (size != DYNAMIC && declared != DYNAMIC && size != declared)
      return FAIL(op,
                  "gives size %" PRId64 " in dimension %d, but its operands broadcast to %" PRId64,
                  declared, dim, size);
  }
  return true;
}

static bool verify_axes(MlirOperation op, const char *name, int rank) {
  MlirAttribute list = attribute(op, name);
  bool ok = list.ptr && mlirAttributeIsADenseI64Array(list);
  for (int64_t i = 0, last = -1; ok && i < mlirDenseArrayGetNumElements(list); i++) {
    int64_t axis = mlirDenseI64ArrayGetElement(list, i);
    ok = axis > last && axis < rank;
    last = axis;
  }
  return ok ||
         FAIL(op, "needs `%s`: an array<i64> of rising numbers from 0 and below %d", name, rank);
}

static bool may_be_equal(int64_t a, int64_t b) { return a == b || a == DYNAMIC || b == DYNAMIC; }

static bool may_have_same_shape(MlirValue a, MlirValue b) {
  bool equal = rank_of(a) == rank_of(b);
  for (int dim = 0; equal && dim < rank_of(a); dim++)
    equal = may_be_equal(dim_of(a, dim), dim_of(b, dim));
  return equal;
}

static bool verify_reduced_shape(MlirOperation op, unsigned axes) {
  MlirValue source = operand(op, 0), reduced = result(op, 0);
  int rank = rank_of(source);
  bool fits = rank_of(reduced) == rank || rank_of(reduced) == rank - __builtin_popcount(axes);
  for (int dim = 0; fits && dim < rank_of(reduced); dim++) {
    int from = reduced_source_dim(axes, rank, reduced, dim);
    fits = may_be_equal(dim_of(reduced, dim), from < 0 ? 1 : dim_of(source, from));
  }
  return fits ||
         FAIL(op, "must give its operand's shape, without its `axes` or with size 1 in them");
}

static bool verify_reduction(MlirOperation op, const GraphOp *row) {
  MlirValue source = operand(op, 0);
  if (!is_shaped(source))
    return FAIL(op, "operand 0 must be a tensor");
  for (int i = 1; i < operand_count(op); i++)
    if (operand_role(row, i) == 'p' ? is_shaped(operand(op, i))
                                    : !may_have_same_shape(source, operand(op, i)))
      return FAIL(op, "operand %d must be %s", i,
                  operand_role(row, i) == 'p' ? "a scalar" : "a tensor of the shape of operand 0");
  if (!verify_axes(op, "axes", rank_of(source)))
    return false;
  unsigned axes = listed_axes(op, "axes"), inner = axes & (axes - 1);
  for (int dim = 0; row->promotion == PROMOTE_POSITION && dim < rank_of(source); dim++)
    if (inner & 1U << dim && dim_of(source, dim) == DYNAMIC)
      return FAIL(op, "counts positions, so only the first of its `axes` may be a `?` dimension");
  if (row->form == REDUCES)
    return verify_reduced_shape(op, axes);
  return may_have_same_shape(source, result(op, 0)) || FAIL(op, "must give its operand's shape");
}

bool verify_graph_op(MlirOperation op) {
  const GraphOp *row = graph_op_of(op);
  int count = operand_count(op);
  if (count < required_operands(row) ||
      (row->promotion != PROMOTE_FACTORY && !operand_role(row, count - 1)))
    return FAIL(op, "takes %d operands%s, not %d", required_operands(row),
                strchr(row->operands, '?') ? " and an optional factor" : "", count);
  for (int i = 0; i <= count; i++) {
    MlirValue value = i < count ? operand(op, i) : result(op, 0);
    if (i < count && !is_shaped(value) && type_of(value) != NPU_NO_TYPE)
      continue;
    if (!is_plain_tensor(value) || type_of(value) == NPU_INDEX)
      return FAIL(op,
                  "takes scalars and tensors, and gives a tensor: of rank %d at most, and of i1, "
                  "i8 to i64, ui8 to ui64, f16, bf16, f32, f64, f8E4M3FN or f8E5M2",
                  NPU_MAX_RANK);
  }
  if (row->form != POINTWISE)
    return verify_reduction(op, row);
  return row->promotion == PROMOTE_FACTORY ? verify_factory(op, row) : verify_broadcast(op);
}

bool verify_alloc(MlirOperation op) { return verify_sizes(op, 0); }

bool verify_kernel(MlirOperation op) {
  MlirBlock body = first_block(op);
  for (int i = 0; i < mlirBlockGetNumArguments(body); i++)
    if (type_of(mlirBlockGetArgument(body, i)) == NPU_NO_TYPE ||
        is_tensor(mlirBlockGetArgument(body, i)))
      return FAIL(op, "argument %d must be a number, or a memref of numbers", i);
  return true;
}

bool verify_launch(MlirOperation op) {
  int results = 0;
  for (int i = glue_first_destination(op); i < operand_count(op); i++) {
    if (!is_tensor(operand(op, i)))
      continue;
    if (i != glue_first_destination(op) + results)
      return FAIL(op, "must list its tensor destinations before its memrefs");
    if (results == result_count(op) ||
        !mlirTypeEqual(mlirValueGetType(operand(op, i)), mlirValueGetType(result(op, results))))
      return FAIL(op, "must have a result of the same type for each tensor destination");
    results++;
  }
  return results == result_count(op) || FAIL(op, "has more results than tensor destinations");
}

static bool verify_stages_operand(MlirOperation op, int i, MlirAttribute extents) {
  MlirValue value = operand(op, i);
  MlirAffineMap map =
      mlirAffineMapAttrGetValue(mlirArrayAttrGetElement(attribute(op, "indexing_maps"), i));
  if (mlirAffineMapGetNumDims(map) != mlirDenseArrayGetNumElements(extents) ||
      mlirAffineMapGetNumSymbols(map) || mlirAffineMapGetNumResults(map) != rank_of(value))
    return FAIL(op, "map %d must lead from the axes to the dimensions of operand %d", i, i);
  for (int dim = 0; dim < rank_of(value); dim++) {
    MlirAffineExpr index = mlirAffineMapGetResult(map, dim);
    if (mlirAffineExprIsADim(index) &&
        !may_be_equal(dim_of(value, dim),
                      mlirDenseI64ArrayGetElement(extents, mlirAffineDimExprGetPosition(index))))
      return FAIL(op, "dimension %d of operand %d differs from the extent of its axis", dim, i);
  }
  if (is_tensor(value) != (result_count(op) > 0))
    return FAIL(op, "takes tensors and gives results, or takes memrefs and gives none");
  return mlirTypeEqual(glue_element_type(mlirValueGetType(value)),
                       mlirValueGetType(mlirBlockGetArgument(first_block(op), i))) ||
         FAIL(op, "argument %d of its body must be an element of operand %d", i, i);
}

static bool verify_stages_body(MlirOperation op, int rank) {
  FOR_OPS (inner, first_block(op)) {
    if (op_is(inner, "npu.index") && (uint64_t)integer_attribute(inner, "dim") >= (uint64_t)rank)
      return FAIL(inner, "must name one of the %d axes", rank);
    if (!op_is(inner, "npu.reduce"))
      continue;
    Opcode combiner = opcode_named(mlirStringAttrGetValue(attribute(inner, "combiner")));
    if (!is_combiner(combiner) || combines_floats(combiner) != is_float(type_of(result(inner, 0))))
      return FAIL(inner, "needs an arith op on its type that adds, multiplies, takes a minimum or "
                         "maximum, or is and, or or xor");
  }
  MlirOperation yield = mlirBlockGetTerminator(first_block(op));
  int first = glue_first_destination(op);
  bool fits = op_is(yield, "npu.yield") && operand_count(yield) == operand_count(op) - first;
  for (int i = 0; fits && i < operand_count(yield); i++)
    fits = mlirTypeEqual(mlirValueGetType(operand(yield, i)),
                         glue_element_type(mlirValueGetType(operand(op, first + i))));
  return fits || FAIL(op, "must end with an npu.yield of an element for each output");
}

bool verify_stages(MlirOperation op) {
  MlirAttribute extents = attribute(op, "extents");
  int rank = (int)mlirDenseArrayGetNumElements(extents), count = operand_count(op);
  if (rank > NPU_MAX_RANK)
    return FAIL(op, "has more than %d axes", NPU_MAX_RANK);
  for (int axis = 0; axis < rank; axis++)
    if (mlirDenseI64ArrayGetElement(extents, axis) < 0 &&
        mlirDenseI64ArrayGetElement(extents, axis) != DYNAMIC)
      return FAIL(op, "has a negative extent");
  if (mlirArrayAttrGetNumElements(attribute(op, "indexing_maps")) != count ||
      mlirBlockGetNumArguments(first_block(op)) != count)
    return FAIL(op, "needs a map, and an argument of its body, for each of its %d operands", count);
  for (int i = 0; i < count; i++)
    if (!verify_stages_operand(op, i, extents))
      return false;
  return verify_axes(op, "reduced", rank) && verify_stages_body(op, rank);
}

static bool can_pass(MlirValue value, MlirValue parameter) {
  bool fits = type_of(value) == type_of(parameter) && rank_of(value) == rank_of(parameter);
  for (int dim = 0; fits && dim < rank_of(value); dim++)
    fits = dim_of(parameter, dim) == DYNAMIC || dim_of(parameter, dim) == dim_of(value, dim);
  return fits;
}

bool verify_launch_target(MlirOperation launch, MlirOperation kernel) {
  if (!op_is(kernel, "npu.kernel"))
    return FAIL(launch, "does not name an npu.kernel");
  MlirBlock body = first_block(kernel);
  int count = body.ptr ? (int)mlirBlockGetNumArguments(body) : 0;
  if (count != operand_count(launch))
    return FAIL(launch, "passes %d operands to a kernel of %d", operand_count(launch), count);
  for (int i = 0; i < count; i++)
    if (!can_pass(operand(launch, i), mlirBlockGetArgument(body, i)))
      return FAIL(launch, "operand %d differs from the kernel's argument in type or shape", i);
  return true;
}

bool verify_attribute(MlirOperation op, MlirNamedAttribute named, MlirType type) {
  MlirStringRef name = mlirIdentifierStr(named.name);
  MlirAttribute value = named.attribute;
  MlirLocation location = location_of(op);
  Target target;
  if (ref_is(name, "npu.device"))
    return (mlirAttributeIsAString(value) && (ref_is(mlirStringAttrGetValue(value), "cpu") ||
                                              ref_is(mlirStringAttrGetValue(value), "npu"))) ||
           fail(location, "npu.device must be \"cpu\" or \"npu\"");
  if (ref_is(name, type.ptr ? "npu.read_only" : "npu.eager"))
    return mlirAttributeIsAUnit(value) || fail(location, "%s takes no value", name.data);
  if (ref_is(name, "npu.order") && type.ptr)
    return is_dimension_order(value, type_rank(type)) ||
           fail(location, "npu.order must be an array<i64> that names each dimension once");
  if (ref_is(name, "npu.default_dtype") && !type.ptr)
    return (mlirAttributeIsAType(value) && mlirTypeIsAFloat(mlirTypeAttrGetValue(value)) &&
            is_float(element_type(mlirTypeAttrGetValue(value))) &&
            !is_fp8(element_type(mlirTypeAttrGetValue(value)))) ||
           fail(location, "npu.default_dtype must be f16, bf16, f32 or f64");
  if (ref_is(name, "npu.target") && !type.ptr)
    return target_from_attribute(value, location, &target);
  return fail(location, "%s is not an attribute that the npu dialect knows here", name.data);
}
