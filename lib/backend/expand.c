#include "backend/expand.h"

#include "ops/formula.h"

// To odd in f32 first, so that the second rounding is the only one that counts.
#define TO_ODD_F32                                                                                 \
  "f = to_f32(a); back = to_f64(f); n = bits(f);"                                                  \
  "back == a | a != a ? f : from_bits((abs(back) > abs(a) ? n - 1 : n) | 1)"

bool reads_unsigned(const Node *node) {
  switch (node->op) {
  case OP_DIVUI:
  case OP_REMUI:
  case OP_SHRUI:
  case OP_MAXUI:
  case OP_MINUI:
  case OP_EXTUI:
  case OP_UITOFP:
  case OP_INDEX_CASTUI:
    return true;
  default:
    return node->op == OP_CMPI && node->detail >= CMPI_ULT;
  }
}

static int widen(Body *body, int node) {
  return is_half(node_type(body, node)) ? body_cast(body, OP_EXTF, node, NPU_F32) : node;
}

static int compute_in_f32(Body *body, Node node) {
  NpuType type = node.type, from = node_operand_type(body, &node);
  bool converts = node.op == OP_EXTF || node.op == OP_TRUNCF;
  if ((!is_half(type) && !is_half(from)) || SCALAR_OPS[node.op].kind == KIND_LEAF ||
      node.op == OP_BITCAST || (converts && (type == NPU_F32 || from == NPU_F32)))
    return body_add(body, node);
  if (node.op == OP_TRUNCF && from == NPU_F64)
    return body_cast(body, OP_TRUNCF, formula_on_nodes(body, TO_ODD_F32, node.operands), type);
  FOR_OPERANDS (i, &node)
    node.operands[i] = widen(body, node.operands[i]);
  node.type = compute_type(type);
  return body_cast(body, OP_TRUNCF, body_add(body, node), type);
}

static Loop *rewrite(Arena *arena, const Loop *loop, Expansion *expansion, const void *context,
                     bool *changed) {
  Loop *copy = loop_new(arena, loop, loop->rank, loop->sizes);
  copy->inputs = loop->inputs;
  int *renumbered = NEW(arena, int, loop->body.nodes.count);
  bool *needed = needed_nodes(arena, loop);
  for (int n = 0; n < loop->body.nodes.count; n++) {
    Node node = *node_at(&loop->body, n);
    if (!needed[n])
      continue;
    const char *formula = expansion ? expansion(&loop->body, &node, context) : NULL;
    FOR_OPERANDS (i, &node)
      node.operands[i] = renumbered[node.operands[i]];
    renumbered[n] = formula ? formula_on_nodes(&copy->body, formula, node.operands)
                            : compute_in_f32(&copy->body, node);
    *changed |= formula != NULL;
  }
  FOR_EACH (output, loop->outputs) {
    PUSH(arena, copy->outputs, *output);
    copy->outputs.items[copy->outputs.count - 1].node = renumbered[output->node];
  }
  return copy;
}

Loop *expand_loop(Arena *arena, const Loop *loop, Expansion *expansion, const void *context) {
  bool changed = false;
  Loop *expanded = rewrite(arena, loop, NULL, NULL, &changed);
  do { // A formula may use an op that has a formula too.
    changed = false;
    expanded = rewrite(arena, expanded, expansion, context, &changed);
  } while (changed);
  return expanded;
}
