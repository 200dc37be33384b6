#include "passes/memory/cut_operands.h"

#include "analysis/calls.h"
#include "ops/graph_ops.h"

enum { MOST_OPS = 16 };

typedef struct {
  Builder *builder;
  MlirOperation view;
  int from_end; // The dimension that is cut, counted as broadcasting does.
  int ops;
} Cut;

static bool is_broadcast(const Cut *cut, MlirValue value) {
  int dim = rank_of(value) - cut->from_end;
  return dim < 0 || dim_of(value, dim) == 1;
}

static bool can_cut(Cut *cut, MlirValue value) {
  if (is_broadcast(cut, value))
    return true;
  MlirOperation op = definition(value);
  if (op_is(op, "npu.read"))
    return attribute(op, "settled").ptr != NULL;
  const GraphOp *row = op.ptr ? graph_op_of(op) : NULL;
  if (!row || row->form != POINTWISE || row->promotion == PROMOTE_FACTORY || ++cut->ops > MOST_OPS)
    return false;
  for (int i = 0; i < operand_count(op); i++)
    if (!can_cut(cut, operand(op, i)))
      return false;
  return true;
}

static MlirType cut_type(const Cut *cut, MlirValue value) {
  int64_t sizes[NPU_MAX_RANK];
  MlirValue part = result(cut->view, 0);
  sizes[shape_of(mlirValueGetType(value), sizes) - cut->from_end] =
      dim_of(part, rank_of(part) - cut->from_end);
  return with_shape(mlirValueGetType(value), sizes);
}

static MlirValue build_copy(const Cut *cut, MlirOperation op) {
  MlirOperation copy = mlirOperationClone(op);
  mlirValueSetType(result(copy, 0), cut_type(cut, result(op, 0)));
  mlirBlockInsertOwnedOperationBefore(cut->builder->block, cut->builder->before, copy);
  return result(copy, 0);
}

static MlirValue build_slice(const Cut *cut, MlirValue memory) {
  ViewRule rule = view_rule(cut->view);
  rule.entries[0] = rank_of(memory) - cut->from_end;
  MlirValue slice = build_copy(cut, cut->view);
  mlirValueSetType(slice, cut_type(cut, memory));
  mlirOperationSetOperand(definition(slice), 0, memory);
  mlirOperationSetAttributeByName(
      definition(slice), ref("entries"),
      mlirDenseI64ArrayGet(cut->builder->context, rule.count, rule.entries));
  return slice;
}

static MlirValue build_part(const Cut *cut, MlirValue value) {
  if (is_broadcast(cut, value))
    return value;
  MlirOperation op = definition(value);
  MlirValue parts[operand_count(op)];
  for (int i = 0; i < operand_count(op); i++)
    parts[i] = (op_is(op, "npu.read") ? build_slice : build_part)(cut, operand(op, i));
  MlirOperation copy = definition(build_copy(cut, op));
  for (int i = 0; i < operand_count(op); i++)
    mlirOperationSetOperand(copy, i, parts[i]);
  return result(copy, 0);
}

MlirValue build_from_cut_operands(Builder *builder, MlirOperation view, MlirValue source) {
  ViewRule rule = view_rule(view);
  if (rule.kind != VIEW_SLICE)
    return NO_VALUE;
  Cut cut = {builder, view, rank_of(source) - (int)rule.entries[0]};
  MlirValue part = result(view, 0);
  bool keeps_type = mlirTypeEqual(cut_type(&cut, source),
                                  with_element_type(mlirValueGetType(part), type_of(part)));
  return keeps_type && !is_broadcast(&cut, source) && can_cut(&cut, source)
             ? build_part(&cut, source)
             : NO_VALUE;
}
