#include "ops/graph_ops.h"

const GraphOp GRAPH_OPS[] = {
#define GRAPH_OP(name, operands, promotion, ...)                                                   \
  {#name, operands, PROMOTE_##promotion, POINTWISE, __VA_ARGS__},
#include "ops/graph_ops.def"
#define REDUCTION_OP(name, form, operands, promotion, ...)                                         \
  {#name, operands, PROMOTE_##promotion, form, __VA_ARGS__},
#include "ops/reduction_ops.def"
};
const int GRAPH_OP_COUNT = COUNT(GRAPH_OPS);

enum {
#define GRAPH_OP(name, ...) ROW_OF_##name,
#include "ops/graph_ops.def"
  FIRST_REDUCING_ROW
};
const int POINTWISE_OP_COUNT = FIRST_REDUCING_ROW;

const GraphOp *graph_op_named(MlirStringRef name) {
  for (const GraphOp *row = GRAPH_OPS; row < GRAPH_OPS + GRAPH_OP_COUNT; row++)
    if (*row->name == *name.data && ref_is(name, row->name))
      return row;
  return NULL;
}

const GraphOp *graph_op_of(MlirOperation op) {
  return op_in(op, "npu.") ? graph_op_named(ref(op_name(op) + strlen("npu."))) : NULL;
}

const char *graph_formula(const GraphOp *row, NpuType type) {
  return !is_float(type) && row->integer_formula ? row->integer_formula : row->formula;
}

int required_operands(const GraphOp *row) { return (int)strcspn(row->operands, "?"); }

char operand_role(const GraphOp *row, int index) {
  size_t at = (size_t)index + (index >= required_operands(row));
  return at < strlen(row->operands) ? row->operands[at] : 0;
}

unsigned listed_axes(MlirOperation op, const char *name) {
  MlirAttribute list = attribute(op, name);
  unsigned axes = 0;
  for (intptr_t i = 0; i < mlirDenseArrayGetNumElements(list); i++)
    axes |= 1U << mlirDenseI64ArrayGetElement(list, i);
  return axes;
}

MlirAttribute axes_attribute(MlirContext context, unsigned axes) {
  int64_t list[NPU_MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < NPU_MAX_RANK; axis++)
    if (axes & 1U << axis)
      list[count++] = axis;
  return mlirDenseI64ArrayGet(context, count, list);
}

int reduced_source_dim(unsigned axes, int rank, MlirValue reduced, int dim) {
  if (rank_of(reduced) == rank)
    return axes & 1U << dim ? -1 : dim;
  for (int source = 0; source <= dim; source++)
    dim += (axes & 1U << source) != 0;
  return dim;
}

// torch.promote_types.
static NpuType promote_pair(NpuType a, NpuType b) {
  const TypeInfo *x = &TYPES[a], *y = &TYPES[b];
  if (a == b)
    return a;
  bool wide_unsigned = (x->is_unsigned && x->bits > 8) || (y->is_unsigned && y->bits > 8);
  if (wide_unsigned && !is_float(a) && !is_float(b))
    return NPU_NO_TYPE;
  if (x->category != y->category)
    return x->category > y->category ? a : b;
  if (x->bits == y->bits)
    return is_float(a) ? NPU_F32 : NPU_I16;
  return x->bits > y->bits ? a : b;
}

static NpuType counted_type(PromotionOperand operand, NpuType default_float) {
  if (operand.rank >= 0 || operand.type == NPU_BOOL)
    return operand.type;
  return is_float(operand.type) ? default_float : NPU_I64;
}

NpuType promote(const PromotionOperand *operands, int count, NpuType default_float) {
  NpuType common = NPU_NO_TYPE;
  for (int tier = 1; tier >= -1; tier--) {
    NpuType joined = NPU_NO_TYPE;
    for (int i = 0; i < count; i++) {
      if (min64(operands[i].rank, 1) != tier)
        continue;
      NpuType type = counted_type(operands[i], default_float);
      joined = joined == NPU_NO_TYPE ? type : promote_pair(joined, type);
      if (joined == NPU_NO_TYPE)
        return joined;
    }
    if (common == NPU_NO_TYPE ||
        (joined != NPU_NO_TYPE && TYPES[joined].category > TYPES[common].category))
      common = joined;
  }
  return common;
}

static NpuType default_float_of(MlirOperation op) {
  for (; op.ptr; op = mlirOperationGetParentOperation(op)) {
    MlirAttribute type = mlirOperationGetDiscardableAttributeByName(op, ref("npu.default_dtype"));
    if (type.ptr)
      return element_type(mlirTypeAttrGetValue(type));
  }
  return NPU_F32;
}

static NpuType promote_operands(MlirOperation op, const GraphOp *row) {
  PromotionOperand operands[MAX_FORMULA_OPERANDS];
  int count = 0;
  for (int i = 0; i < operand_count(op); i++)
    if (is_promoted(operand_role(row, i)))
      operands[count++] = (PromotionOperand){type_of(operand(op, i)), rank_of(operand(op, i))};
  NpuType default_float = default_float_of(op), common = promote(operands, count, default_float);
  if (common == NPU_NO_TYPE || is_float(common))
    return common;
  if (row->promotion == PROMOTE_WIDEN)
    return NPU_I64;
  return row->promotion == PROMOTE_FLOAT ? default_float : common;
}

static bool reject_float_parameters(MlirOperation op, const GraphOp *row, NpuType common) {
  for (int i = required_operands(row); i < operand_count(op) && !is_float(common); i++)
    if (strchr("pn", operand_role(row, i)) && is_float(type_of(operand(op, i))))
      return fail(location_of(op), "'%s' computes in %s, so operand %d must not be a float",
                  op_name(op), TYPES[common].name, i);
  return true;
}

// As in PyTorch, an fp8 tensor has no arithmetic and no promotion.
static bool has_fp8_arithmetic(MlirOperation op, const GraphOp *row) {
  if (op_is(op, "npu.convert_element_type") || op_is(op, "npu.clone"))
    return false;
  if (op_is(op, "npu.where") && is_shaped(operand(op, 1)) && is_shaped(operand(op, 2)) &&
      type_of(operand(op, 1)) == type_of(operand(op, 2)))
    return false;
  for (int i = 0; i < operand_count(op); i++)
    if (is_fp8(type_of(operand(op, i))))
      return true;
  return keeps_declared_type(row) && is_fp8(type_of(result(op, 0)));
}

NpuType graph_common_type(MlirOperation op, const GraphOp *row) {
  if (has_fp8_arithmetic(op, row)) {
    fail(location_of(op), "'%s' is not defined for fp8; convert with npu.convert_element_type",
         op_name(op));
    return NPU_NO_TYPE;
  }
  NpuType common = keeps_declared_type(row) ? type_of(result(op, 0)) : promote_operands(op, row);
  if (common == NPU_NO_TYPE)
    fail(location_of(op),
         "'%s' mixes ui16, ui32 or ui64 with another integer type, which has no promotion; "
         "convert one operand with npu.convert_element_type",
         op_name(op));
  else if (!strchr(row->takes, "bif"[TYPES[common].category]))
    fail(location_of(op), "'%s' is not defined for %s; convert with npu.convert_element_type",
         op_name(op), TYPES[common].name);
  else if (reject_float_parameters(op, row, common))
    return common;
  return NPU_NO_TYPE;
}

NpuType graph_result_type(const GraphOp *row, NpuType common) {
  if (row->promotion == PROMOTE_POSITION)
    return NPU_I64;
  return row->promotion == PROMOTE_BOOL ? NPU_BOOL : common;
}
