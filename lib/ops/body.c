#include "ops/body.h"

#include "ops/fp8.h"
#include "support/map.h"

#include <math.h>

enum { MOST_NODES_TO_SCAN = 12 };

static bool nodes_equal(const Node *a, const Node *b) {
  return a->op == b->op && a->type == b->type && a->detail == b->detail &&
         memcmp(a->operands, b->operands, sizeof a->operands) == 0;
}

// The bucket that holds the node's number plus one, or the empty bucket where that belongs.
static int *bucket_of(const Body *body, const Node *node) {
  uint64_t hash = hash_mix((uint64_t)node->op << 8 | node->type, node->detail);
  FOR_OPERANDS (i, node)
    hash = hash_mix(hash, (uint64_t)node->operands[i]);
  for (;; hash++) {
    int *bucket = &body->buckets[hash & (uint64_t)(body->bucket_count - 1)];
    if (!*bucket || nodes_equal(node_at(body, *bucket - 1), node))
      return bucket;
  }
}

static int intern(Body *body, const Node *node) {
  int count = body->nodes.count;
  if (count <= MOST_NODES_TO_SCAN) {
    for (int i = 0; i < count; i++)
      if (nodes_equal(node_at(body, i), node))
        return i;
  } else {
    if (2 * count > body->bucket_count) {
      body->bucket_count = body->bucket_count ? 4 * body->bucket_count : 64;
      body->buckets = NEW(body->arena, int, body->bucket_count);
      for (int i = 0; i < count; i++)
        *bucket_of(body, node_at(body, i)) = i + 1;
    }
    int *bucket = bucket_of(body, node);
    if (*bucket)
      return *bucket - 1;
    *bucket = count + 1;
  }
  PUSH(body->arena, body->nodes, *node);
  return count;
}

NpuType node_operand_type(const Body *body, const Node *node) {
  OpKind kind = SCALAR_OPS[node->op].kind;
  return kind == KIND_COMPARISON || kind == KIND_CAST ? node_type(body, node->operands[0])
                                                      : node->type;
}

// Approximate ops are never folded: the result would depend on whether an operand is a constant.
static int fold(Body *body, const Node *node) {
  OpKind kind = SCALAR_OPS[node->op].kind;
  if (kind == KIND_LEAF || kind == KIND_APPROXIMATE)
    return NO_NODE;
  Bits operands[3] = {0}, folded;
  FOR_OPERANDS (i, node) {
    if (!is_constant(body, node->operands[i]))
      return NO_NODE;
    operands[i] = node_at(body, node->operands[i])->detail;
  }
  Operation operation = {node->op, node->type, node_operand_type(body, node), (int)node->detail};
  return evaluate(operation, operands, &folded) ? body_leaf(body, OP_CONSTANT, node->type, folded)
                                                : NO_NODE;
}

static bool equals(const Body *body, int node, double value) {
  return is_constant(body, node) &&
         bits_value(node_type(body, node), node_at(body, node)->detail) == value;
}

static int power_by_squaring(Body *body, int base, int64_t exponent) {
  int power = body_number(body, node_type(body, base), 1);
  for (; exponent; exponent >>= 1, base = body_apply(body, OP_MULI, base, base, NO_NODE))
    if (exponent & 1)
      power = body_apply(body, OP_MULI, power, base, NO_NODE);
  return power;
}

static int simplify_cast(Body *body, const Node *node) {
  Node inner = *node_at(body, node->operands[0]);
  bool undoes =
      (node->op == OP_TRUNCF && inner.op == OP_EXTF) ||
      (node->op == OP_TRUNCI && (inner.op == OP_EXTSI || inner.op == OP_EXTUI)) ||
      (node->op == OP_BITCAST && inner.op == OP_BITCAST) ||
      (node->op == OP_INDEX_CAST && inner.op == OP_INDEX_CAST && TYPES[inner.type].bits == 64);
  if (undoes && node_type(body, inner.operands[0]) == node->type)
    return inner.operands[0];
  if (node->op == OP_TRUNCI && inner.op == OP_INDEX_CAST && inner.type == NPU_I64)
    return body_cast(body, OP_INDEX_CAST, inner.operands[0], node->type);
  return NO_NODE;
}

static bool cancels_out(const Node *node) {
  return node->operands[0] == node->operands[1] &&
         (node->op == OP_XORI || node->op == OP_SUBI ||
          (node->op == OP_ADDI && node->type == NPU_BOOL));
}

// Only identities that hold for every value, NaN and the sign of zero included.
static int simplify(Body *body, const Node *node) {
  int a = node->operands[0], b = node->operands[1], c = node->operands[2];
  if (cancels_out(node))
    return body_number(body, node->type, 0);
  switch (node->op) {
  case OP_SELECT:
    return b == c ? b : is_constant(body, a) ? (equals(body, a, 0) ? c : b) : NO_NODE;
  case OP_MULF:
  case OP_MULI:
    return equals(body, b, 1) ? a : equals(body, a, 1) ? b : NO_NODE;
  case OP_ADDI:
  case OP_ORI:
    return equals(body, b, 0) ? a : equals(body, a, 0) ? b : NO_NODE;
  case OP_ANDI:
    if (equals(body, a, 0) || (node->type == NPU_BOOL && equals(body, b, 1)))
      return a;
    return equals(body, b, 0) || (node->type == NPU_BOOL && equals(body, a, 1)) ? b : NO_NODE;
  case OP_FMA:
    if (equals(body, b, 1))
      return body_apply(body, OP_ADDF, c, a, NO_NODE);
    return equals(body, b, -1) ? body_apply(body, OP_SUBF, c, a, NO_NODE) : NO_NODE;
  case OP_POWF: // The gradient of a square has such a power.
    return equals(body, b, 1) ? a : NO_NODE;
  case OP_IPOWI: {
    int64_t exponent = bits_to_signed(node->type, node_at(body, b)->detail);
    return is_constant(body, b) && exponent >= 0 ? power_by_squaring(body, a, exponent) : NO_NODE;
  }
  default:
    return SCALAR_OPS[node->op].kind == KIND_CAST ? simplify_cast(body, node) : NO_NODE;
  }
}

int body_add(Body *body, Node node) {
  if (!node.location.ptr)
    node.location = body->location;
  int known = fold(body, &node);
  if (known == NO_NODE)
    known = simplify(body, &node);
  return known != NO_NODE ? known : intern(body, &node);
}

int body_leaf(Body *body, Opcode op, NpuType type, Bits detail) {
  Node leaf = {op, TYPES[type].signless, {NO_NODE, NO_NODE, NO_NODE}, detail, body->location};
  return intern(body, &leaf);
}

int body_number(Body *body, NpuType type, double value) {
  return body_leaf(body, OP_CONSTANT, type,
                   is_float(type) ? bits_of_double(type, value)
                                  : bits_of_integer(type, (int64_t)value));
}

int body_apply(Body *body, Opcode op, int a, int b, int c) {
  NpuType type = node_type(body, c != NO_NODE ? c : a);
  return body_add(body, (Node){.op = op, .type = type, .operands = {a, b, c}});
}

int body_cast(Body *body, Opcode op, int a, NpuType type) {
  type = TYPES[type].signless;
  if (node_type(body, a) == type)
    return a;
  return body_add(body, (Node){.op = op, .type = type, .operands = {a, NO_NODE, NO_NODE}});
}

int body_compare(Body *body, int predicate, int a, int b) {
  Opcode op = is_float(node_type(body, a)) ? OP_CMPF : OP_CMPI;
  return body_add(body, (Node){op, NPU_BOOL, {a, b, NO_NODE}, (Bits)predicate, body->location});
}

bool is_combiner(Opcode op) {
  static const bool combines[NO_OPCODE + 1] = {
      [OP_ADDF] = true,    [OP_MULF] = true,    [OP_MAXIMUMF] = true, [OP_MINIMUMF] = true,
      [OP_MAXNUMF] = true, [OP_MINNUMF] = true, [OP_ADDI] = true,     [OP_MULI] = true,
      [OP_ANDI] = true,    [OP_ORI] = true,     [OP_XORI] = true,     [OP_MAXSI] = true,
      [OP_MINSI] = true,   [OP_MAXUI] = true,   [OP_MINUI] = true};
  return combines[op];
}

Bits reduction_identity(Opcode combiner, NpuType type) {
  Bits sign = (Bits)1 << (TYPES[type].bits - 1);
  switch (combiner) {
  case OP_MULF:
    return bits_of_double(type, 1);
  case OP_MAXIMUMF:
    return bits_of_double(type, -INFINITY);
  case OP_MINIMUMF:
    return bits_of_double(type, INFINITY);
  case OP_MAXNUMF:
  case OP_MINNUMF:
    return bits_of_double(type, NAN);
  case OP_MULI:
    return 1;
  case OP_ANDI:
  case OP_MINUI:
    return sign | (sign - 1);
  case OP_MAXSI:
    return sign;
  case OP_MINSI:
    return sign - 1;
  default:
    return 0;
  }
}

int body_reduce(Body *body, Opcode combiner, int a) {
  INVARIANT(is_combiner(combiner), "a reduction's op can combine in any order");
  NpuType type = node_type(body, a), wide = type == NPU_INDEX ? NPU_I64 : compute_type(type);
  Node node = {OP_REDUCE, wide, {body_convert(body, a, type, wide), NO_NODE, NO_NODE}, combiner};
  return body_convert(body, body_add(body, node), wide, type);
}

static int convert_float(Body *body, int node, NpuType from, NpuType to) {
  if (is_float(to))
    return body_cast(body, TYPES[to].bits > TYPES[from].bits ? OP_EXTF : OP_TRUNCF, node, to);
  if (to == NPU_U64)
    return body_cast(body, OP_FPTOUI, node, to);
  // Eager wraps what does not fit a narrow type, after converting to 32 or 64 bits.
  NpuType wide = TYPES[to].bits == 64 || to == NPU_U32 || to == NPU_U8 ? NPU_I64 : NPU_I32;
  return body_convert(body, body_cast(body, OP_FPTOSI, node, wide), wide, to);
}

int body_convert(Body *body, int node, NpuType from, NpuType to) {
  if (from != to && (is_fp8(from) || is_fp8(to)))
    return convert_fp8(body, node, from, to);
  if (TYPES[from].signless == TYPES[to].signless)
    return node;
  if (from == NPU_INDEX)
    return body_convert(body, body_cast(body, OP_INDEX_CAST, node, NPU_I64), NPU_I64, to);
  if (to == NPU_INDEX)
    return body_cast(body, OP_INDEX_CAST, body_convert(body, node, from, NPU_I64), to);
  if ((is_half(from) && to != NPU_F32) || (is_half(to) && from != NPU_F32))
    return body_convert(body, body_convert(body, node, from, NPU_F32), NPU_F32, to);
  if (to == NPU_BOOL)
    return body_compare(body, is_float(from) ? CMPF_UNE : CMPI_NE, node,
                        body_number(body, from, 0));
  if (is_float(from))
    return convert_float(body, node, from, to);
  bool is_unsigned = TYPES[from].is_unsigned;
  if (is_float(to))
    return body_cast(body, is_unsigned ? OP_UITOFP : OP_SITOFP, node, to);
  Opcode widen = is_unsigned ? OP_EXTUI : OP_EXTSI;
  return body_cast(body, TYPES[to].bits < TYPES[from].bits ? OP_TRUNCI : widen, node, to);
}

int body_import(Body *body, Node node, const int *renumbered) {
  FOR_OPERANDS (i, &node)
    node.operands[i] = renumbered[node.operands[i]];
  return body_add(body, node);
}

void mark_operands(const Body *body, bool *marked, int count) {
  for (int n = count; n-- > 0;)
    if (marked[n])
      FOR_OPERANDS (i, node_at(body, n))
        marked[node_at(body, n)->operands[i]] = true;
}

int gather_indices(const Body *body, const Node *gather, int indices[NPU_MAX_RANK]) {
  int rank = 0;
  for (int link = gather->operands[0]; link != NO_NODE; link = node_at(body, link)->operands[1])
    rank++;
  for (int dim = rank, link = gather->operands[0]; dim-- > 0;
       link = node_at(body, link)->operands[1])
    indices[dim] = node_at(body, link)->operands[0];
  return rank;
}
