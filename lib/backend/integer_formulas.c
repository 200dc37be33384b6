// Integer work in signed i32 and i64 ops alone, for devices and libraries that have little else.
#include "backend/expand.h"

static const char *const INTEGER_COMPARISONS[] = {"==", "!=", "<",  "<=", ">",
                                                  ">=", "<",  "<=", ">",  ">="};

bool has_bits(const Body *body, int node, Bits bits) {
  return is_constant(body, node) && node_at(body, node)->detail == bits;
}

static bool is_narrow(NpuType type) { return TYPES[type].bits < 32; }

static const char *least(NpuType type) {
  return type == NPU_I32 ? "-2147483648" : "-9223372036854775808";
}

// The operand as an i32.
static const char *widened(Arena *arena, char operand, NpuType type, bool is_unsigned) {
  if (type == NPU_BOOL)
    return format(arena, "%sto_i32(%c)", is_unsigned ? "" : "-", operand);
  return format(arena, is_unsigned ? "to_i32(unsigned(%c))" : "to_i32(%c)", operand);
}

static const char *converted(Arena *arena, const char *integer, NpuType type) {
  return type == NPU_BOOL ? format(arena, "((%s) & 1) != 0", integer)
                          : format(arena, "to_%s(%s)", TYPES[type].name, integer);
}

static const char *from_float(Arena *arena, const Node *node) {
  if (node->op == OP_FPTOUI)
    return converted(arena, "a >= 0x1p63 ? to_i64(a - 0x1p63) ^ -0x1p63 : to_i64(a)", node->type);
  return is_narrow(node->type) ? converted(arena, "to_i32(a)", node->type) : NULL;
}

static const char *from_unsigned(Arena *arena, NpuType from, NpuType to) {
  if (from == NPU_BOOL)
    return is_narrow(to) || to == NPU_INDEX ? converted(arena, "to_i32(a)", to) : NULL;
  if (TYPES[from].bits == 64)
    return format(arena, "a < 0 ? 2 * to_%1$s(shrui(a, 1) | a & 1) : to_%1$s(a)", TYPES[to].name);
  return converted(arena,
                   from == NPU_I8    ? "to_i32(a) & 255"
                   : from == NPU_I16 ? "to_i32(a) & 65535"
                                     : "to_i64(a) & 4294967295",
                   to);
}

// What is left widens to i32, narrows from it, or is between i32, i64 and f32.
static const char *cast_formula(const Body *body, const Node *node) {
  Arena *arena = body->arena;
  NpuType from = node_operand_type(body, node), to = node->type;
  if (node->op == OP_BITCAST || (is_float(from) && is_float(to)))
    return NULL;
  if (is_float(from))
    return from_float(arena, node);
  if (node->op == OP_INDEX_CASTUI && TYPES[from].bits == 64)
    return converted(arena, "a", to);
  if (reads_unsigned(node))
    return from_unsigned(arena, from, to);
  bool has_bool = from == NPU_BOOL || to == NPU_BOOL;
  if (has_bool || (is_narrow(from) && to != NPU_I32) || (is_narrow(to) && from != NPU_I32))
    return converted(arena, widened(arena, 'a', from, false), to);
  return NULL;
}

static const char *narrow_formula(Arena *arena, const Node *node, NpuType type) {
  Opcode op = node->op;
  if (type == NPU_BOOL && (op == OP_ANDI || op == OP_ORI || op == OP_XORI))
    return NULL;
  if (op == OP_SELECT)
    return type == NPU_BOOL ? "a & b | ~a & c"
                            : converted(arena, "a ? to_i32(b) : to_i32(c)", type);
  const char *a = widened(arena, 'a', type, reads_unsigned(node));
  const char *b = widened(arena, 'b', type, reads_unsigned(node));
  if (op == OP_CMPI)
    return format(arena, "%s %s %s", a, INTEGER_COMPARISONS[node->detail], b);
  return converted(arena, format(arena, "%s(%s, %s)", strchr(SCALAR_OPS[op].name, '.') + 1, a, b),
                   type);
}

static bool is_below(const Body *body, int node, int width) {
  const Node *count = node_at(body, node);
  return count->op == OP_CONSTANT
             ? count->detail < (Bits)width
             : count->op == OP_ANDI && has_bits(body, count->operands[1], (Bits)width - 1);
}

static const char *shift_formula(const Body *body, const Node *node) {
  if (node->op == OP_SHRUI)
    return format(body->arena, "a >> b & ~(%s >> b << 1) & ((b & -WIDTH) == 0 ? -1 : b & 0)",
                  least(node->type));
  int width = TYPES[node->type].bits;
  if (is_below(body, node->operands[1], width))
    return NULL;
  return format(body->arena,
                node->op == OP_SHLI ? "(b & -WIDTH) == 0 ? a << (b & %1$d) : 0"
                                    : "a >> (((b & -WIDTH) == 0 ? b : %1$d) & %1$d)",
                width - 1);
}

static const char *wide_formula(const Body *body, const Node *node, NpuType type) {
  switch (node->op) {
  case OP_CMPI:
    return reads_unsigned(node) ? format(body->arena, "(a ^ %1$s) %2$s (b ^ %1$s)", least(type),
                                         INTEGER_COMPARISONS[node->detail])
                                : NULL;
  case OP_MAXUI:
    return "unsigned(a) > unsigned(b) ? a : b";
  case OP_MINUI:
    return "unsigned(a) < unsigned(b) ? a : b";
  case OP_DIVSI:
    return type == NPU_I32 ? "to_i32(to_i64(a) / to_i64(b))" : NULL;
  case OP_DIVUI: // Half the dividend is signed, and twice its quotient is short by 1 at most.
    return type == NPU_I32 ? "to_i32(to_i64(unsigned(a)) / to_i64(unsigned(b)))"
                           : "q = b < 0 ? 0 : shrui(a, 1) / b << 1;"
                             "unsigned(a - q * b) >= unsigned(b) ? q + 1 : q";
  case OP_REMSI:
    return "a - a / b * b";
  case OP_REMUI:
    return "a - divui(a, b) * b";
  case OP_SHLI:
  case OP_SHRSI:
  case OP_SHRUI:
    return shift_formula(body, node);
  default:
    return NULL;
  }
}

// A sum of ones and zeros in f32 may be inexact, but it is 0 only if they all are.
static const char *bool_reduction_formula(Opcode combiner) {
  if (combiner == OP_XORI || combiner == OP_ADDI)
    return "(reduce_add(to_i32(a)) & 1) != 0";
  bool is_any = combiner == OP_ORI || combiner == OP_MAXUI || combiner == OP_MINSI;
  return is_any ? "reduce_add(to_f32(a)) != 0" : "reduce_add(to_f32(~a)) == 0";
}

const char *integer_reduction_formula(const Body *body, const Node *node) {
  Opcode combiner = (Opcode)node->detail;
  if (node->op != OP_REDUCE || is_float(node->type))
    return NULL;
  if (node->type == NPU_BOOL)
    return bool_reduction_formula(combiner);
  const char *type = TYPES[node->type].name;
  int top = TYPES[node->type].bits - 1;
  if (combiner == OP_MAXUI || combiner == OP_MINUI) // Flipping the sign bit keeps the order.
    return format(body->arena, "reduce_%1$s(a ^ -0x1p%2$d) ^ -0x1p%2$d",
                  combiner == OP_MAXUI ? "max" : "min", top);
  if (!is_narrow(node->type))
    return NULL;
  switch (combiner) {
  case OP_ADDI:
    return format(body->arena, "to_%s(reduce_add(to_i32(a)))", type);
  case OP_MULI:
    return format(body->arena, "to_%s(reduce_mul(to_i32(a)))", type);
  case OP_MAXSI: // The bound is for an empty row.
    return format(body->arena, "to_%s(max(reduce_max(to_i32(a)), -0x1p%d))", type, top);
  case OP_MINSI:
    return format(body->arena, "to_%s(min(reduce_min(to_i32(a)), %d))", type, (1 << top) - 1);
  default:
    return NULL;
  }
}

const char *integer_formula(const Body *body, const Node *node) {
  OpKind kind = SCALAR_OPS[node->op].kind;
  NpuType type = node_operand_type(body, node);
  if (kind == KIND_CAST)
    return cast_formula(body, node);
  if (kind == KIND_LEAF || is_float(type))
    return integer_reduction_formula(body, node);
  return is_narrow(type) ? narrow_formula(body->arena, node, type) : wide_formula(body, node, type);
}
