//   truncf(select(c, a, extf b))  becomes  select(c, truncf a, b)
#include "passes/legalize/narrow.h"

#include "kernel/stages.h"

#include <math.h>

typedef struct {
  const Target *target;
  Body *body;
  // For each node of `body`, filled as far as they were needed.
  Ints narrowed[NPU_NO_TYPE];
  Ints fits_f32;
} Narrower;

static bool rounds_to_whole(Opcode op) {
  return op == OP_CEIL || op == OP_FLOOR || op == OP_TRUNC || op == OP_ROUND || op == OP_ROUNDEVEN;
}

static bool operands_fit_f32(const Narrower *narrower, const Node *node) {
  FOR_OPERANDS (i, node)
    if (node_type(narrower->body, node->operands[i]) == NPU_F64 &&
        !narrower->fits_f32.items[node->operands[i]])
      return false;
  return true;
}

// Whether an f64 node only ever has values that f32 holds exactly.
static bool fits_f32(const Narrower *narrower, const Node *node) {
  if (node->op == OP_CONSTANT) {
    double value = bits_to_double(node->type, node->detail);
    return isnan(value) || (float)value == value;
  }
  if (node->op == OP_SITOFP || node->op == OP_UITOFP)
    return TYPES[node_operand_type(narrower->body, node)].bits <= 16;
  bool keeps = SCALAR_OPS[node->op].kind == KIND_PICKING || rounds_to_whole(node->op);
  return node->op == OP_EXTF || (keeps && operands_fit_f32(narrower, node));
}

static void classify_new_nodes(Narrower *narrower) {
  while (narrower->fits_f32.count < narrower->body->nodes.count) {
    const Node *node = node_at(narrower->body, narrower->fits_f32.count);
    PUSH(narrower->body->arena, narrower->fits_f32,
         node->type == NPU_F64 && fits_f32(narrower, node));
  }
}

static bool commutes(const Narrower *narrower, const Node *node, NpuType to) {
  Opcode op = node->op;
  if (SCALAR_OPS[op].kind == KIND_PICKING)
    return true;
  if (!is_float(to)) // The low bits of these depend only on low bits.
    return op == OP_ADDI || op == OP_SUBI || op == OP_MULI || op == OP_ANDI || op == OP_ORI ||
           op == OP_XORI;
  // f64 has more than twice the digits of f32, so rounding these twice equals rounding once.
  bool basic = op == OP_ADDF || op == OP_SUBF || op == OP_MULF || op == OP_DIVF || op == OP_SQRT;
  return to == NPU_F32 && node->type == NPU_F64 && (basic || rounds_to_whole(op)) &&
         operands_fit_f32(narrower, node);
}

static int narrow_one(Narrower *narrower, int n, NpuType to) {
  Body *body = narrower->body;
  Node node = *node_at(body, n);
  NpuType from = node_operand_type(body, &node);
  body->location = node.location;
  if (node.op == OP_EXTF)
    return body_convert(body, node.operands[0], from, to);
  if (node.op == OP_EXTSI || node.op == OP_EXTUI)
    return body_cast(body, TYPES[to].bits < TYPES[from].bits ? OP_TRUNCI : node.op,
                     node.operands[0], to);
  if ((node.op == OP_SITOFP || node.op == OP_UITOFP) && TYPES[from].bits <= 32 && to == NPU_F32)
    return body_cast(body, node.op, node.operands[0], to);
  if (!commutes(narrower, &node, to))
    return body_cast(body, is_float(to) ? OP_TRUNCF : OP_TRUNCI, n, to);
  FOR_OPERANDS (i, &node)
    if (node_type(body, node.operands[i]) == node.type)
      node.operands[i] = narrower->narrowed[to].items[node.operands[i]];
  node.type = to;
  return body_add(body, node);
}

static bool lacks(const Narrower *narrower, NpuType type) {
  return !type_in(narrower->target->element_types, type);
}

// Narrows every candidate up to `n` in order, so that no chain is followed twice or recursively.
static int narrow(Narrower *narrower, int n, NpuType to) {
  Ints *known = &narrower->narrowed[to];
  while (known->count <= n) {
    NpuType type = node_type(narrower->body, known->count);
    bool candidate = lacks(narrower, type) && is_float(type) == is_float(to) &&
                     TYPES[type].bits > TYPES[to].bits;
    PUSH(narrower->body->arena, *known,
         candidate ? narrow_one(narrower, known->count, to) : NO_NODE);
  }
  return known->items[n];
}

static int rewrite(Narrower *narrower, int n) {
  Node node = *node_at(narrower->body, n);
  NpuType from = node_operand_type(narrower->body, &node);
  if (!lacks(narrower, from))
    return n;
  classify_new_nodes(narrower);
  if (node.op == OP_TRUNCF || (node.op == OP_TRUNCI && node.type != NPU_BOOL))
    return narrow(narrower, node.operands[0], node.type);
  bool reads_only = node.op == OP_CMPF || node.op == OP_FPTOSI || node.op == OP_FPTOUI;
  if (!reads_only || from != NPU_F64 || !operands_fit_f32(narrower, &node))
    return n;
  FOR_OPERANDS (i, &node)
    node.operands[i] = narrow(narrower, node.operands[i], NPU_F32);
  return body_add(narrower->body, node);
}

Loop *narrow_loop(const Target *target, const Loop *loop) {
  Arena *arena = loop->body.arena;
  Loop *narrowed = loop_new(arena, loop, loop->rank, loop->sizes);
  Narrower narrower = {.target = target, .body = &narrowed->body};
  IndexMap counters = index_map_identity(arena, loop->rank);
  int *renumbered = NEW(arena, int, loop->body.nodes.count);
  for (int n = 0; n < loop->body.nodes.count; n++)
    renumbered[n] = rewrite(&narrower, loop_import(narrowed, loop, n, counters, renumbered));
  FOR_EACH (output, loop->outputs)
    loop_copy_output(narrowed, *output, counters, renumbered[output->node]);
  keep_extents(narrowed, loop);
  return loop_compact(narrowed);
}
