#include "analysis/verify.h"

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
                  "i8 to i64, ui8 to ui64, f16, bf16, f32 or f64",
                  NPU_MAX_RANK);
  }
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

static bool is_dimension_order(MlirAttribute order, int rank) {
  if (!mlirAttributeIsADenseI64Array(order) || mlirDenseArrayGetNumElements(order) != rank ||
      rank > NPU_MAX_RANK)
    return false;
  unsigned seen = 0;
  for (int i = 0; i < rank; i++) {
    int64_t dim = mlirDenseI64ArrayGetElement(order, i);
    seen |= dim >= 0 && dim < rank ? 1U << dim : 0;
  }
  return seen == (1U << rank) - 1;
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
  if (ref_is(name, "npu.order") && type.ptr)
    return is_dimension_order(value, type_rank(type)) ||
           fail(location, "npu.order must be an array<i64> that names each dimension once");
  if (ref_is(name, "npu.default_dtype") && !type.ptr)
    return (mlirAttributeIsAType(value) && mlirTypeIsAFloat(mlirTypeAttrGetValue(value)) &&
            is_float(element_type(mlirTypeAttrGetValue(value)))) ||
           fail(location, "npu.default_dtype must be f16, bf16, f32 or f64");
  if (ref_is(name, "npu.target") && !type.ptr)
    return target_from_attribute(value, location, &target);
  return fail(location, "%s is not an attribute that the npu dialect knows here", name.data);
}
