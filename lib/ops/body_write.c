#include "ops/body_write.h"

#include "ops/formula.h"

MlirValue build_host_scalar(Builder *builder, MlirValue value) {
  if (is_shaped(value))
    value = BUILD_VALUE(builder, is_tensor(value) ? "npu.item" : "memref.load", OPERANDS(value),
                        RESULT(mlir_type(builder->context, type_of(value))));
  return build_sign_cast(builder, value, TYPES[type_of(value)].signless);
}

MlirValue write_node(Builder *builder, const Node *node, const MlirValue *values) {
  builder->location = node->location;
  if (node->op == OP_CONSTANT)
    return build_constant(builder, node->type, node->detail);
  MlirValue operands[3];
  int count = 0;
  FOR_OPERANDS (i, node)
    operands[count++] = values[node->operands[i]];
  bool compares = SCALAR_OPS[node->op].kind == KIND_COMPARISON;
  return BUILD_VALUE(
      builder, SCALAR_OPS[node->op].name, .operands = operands, .operand_count = count,
      RESULT(mlir_type(builder->context, node->type)),
      .attributes = {
          {"predicate", compares ? i64_attribute(builder->context, (int64_t)node->detail)
                                 : mlirAttributeGetNull()},
          {"combiner", node->op == OP_REDUCE
                           ? string_attribute(builder->context, SCALAR_OPS[node->detail].name)
                           : mlirAttributeGetNull()}});
}

MlirValue body_write(Builder *builder, const Body *body, int node, MlirValue *values) {
  bool *needed = NEW(body->arena, bool, node + 1);
  needed[node] = true;
  mark_operands(body, needed, node + 1);
  Builder at = *builder;
  for (int n = 0; n <= node; n++)
    if (needed[n] && !values[n].ptr)
      values[n] = write_node(&at, node_at(body, n), values);
  return values[node];
}

MlirValue build_formula(Builder *builder, const char *formula, const MlirValue *operands,
                        int count) {
  Arena arena = {0};
  Body body = {.arena = &arena, .location = builder->location};
  Term terms[MAX_FORMULA_OPERANDS];
  for (int i = 0; i < count; i++) {
    Bits bits = (Bits)i;
    Opcode op = constant_bits(operands[i], &bits) ? OP_CONSTANT : OP_INPUT;
    terms[i] = (Term){body_leaf(&body, op, type_of(operands[i]), bits), type_of(operands[i])};
  }
  int node = formula_apply(&body, formula, type_of(operands[0]), terms, count).node;
  MlirValue *values = NEW(&arena, MlirValue, body.nodes.count);
  for (int i = 0; i < count; i++)
    values[terms[i].node] = operands[i];
  MlirValue value = body_write(builder, &body, node, values);
  arena_free(&arena);
  return value;
}
