// Reduces a body to f32, i32 and i64 ops that the vendor's compiler computes as we define them.
// It would take narrow integers and i32 division through floats, and it knows few unsigned ops.
#include "backend/expand.h"
#include "backend/ascend/ascend.h"

#include <math.h>

// The 910B has no fused multiply-add. Halves of 12 bits give the product's error e, two-sums give
// the sums' errors, and rounding the small parts to odd makes the last rounding the only one.
static const char EXACT_FMA[] =
    "ah = from_bits(bits(a) & -4096); al = a - ah; bh = from_bits(bits(b) & -4096); bl = b - bh;"
    "p = a * b; e = ah * bh - p + ah * bl + al * bh + al * bl;"
    "s = p + c; z = s - p; t = (p - (s - z)) + (c - z);"
    "v = t + e; y = v - t; w = (t - (v - y)) + (e - y);"
    "odd = w == 0 ? v : from_bits(bits(v) + ((bits(v) ^ bits(w)) >> 31) | 1);"
    "c == 0 & a != 0 & b != 0 ? p :"
    "abs(v) > 0 & abs(v) < INF ? s + odd : abs(c) == INF & al == al & bl == bl ? c : s";

// By predicate. The vector unit's own comparisons are the ordered ones.
static const char *const FLOAT_COMPARISONS[CMPF_TRUE + 1] = {
    [0] = "a < a",
    [CMPF_ONE] = "a < b | a > b",
    [CMPF_ORD] = "a == a & b == b",
    [CMPF_UEQ] = "~(a < b | a > b)",
    [CMPF_UGT] = "~(a <= b)",
    [CMPF_UGE] = "~(a < b)",
    [CMPF_ULT] = "~(a >= b)",
    [CMPF_ULE] = "~(a > b)",
    [CMPF_UNE] = "~(a == b)",
    [CMPF_UNO] = "~(a == a & b == b)",
    [CMPF_TRUE] = "~(a < a)",
};

static const char *const INTEGER_COMPARISONS[] = {"==", "!=", "<",  "<=", ">",
                                                  ">=", "<",  "<=", ">",  ">="};

static bool has_bits(const Body *body, int node, Bits bits) {
  return is_constant(body, node) && node_at(body, node)->detail == bits;
}

static bool is_number(const Body *body, int node, double number) {
  return has_bits(body, node, bits_of_double(NPU_F32, number));
}

// The vendor drops `+ 0`, which turns -0 into 0, and makes one division of `x * (1 / y)`.
static const char *unsimplifiable(const Body *body, const Node *node) {
  int a = node->operands[0], b = node->operands[1];
  switch (node->op) {
  case OP_ADDF:
    return is_number(body, b, 0)   ? "a == 0 ? 0 : a"
           : is_number(body, a, 0) ? "b == 0 ? 0 : b"
                                   : NULL;
  case OP_SUBF:
    return is_number(body, b, -0.0) ? "a + 0" : is_number(body, a, 0) ? "-b + 0" : NULL;
  case OP_DIVF:
    return is_number(body, a, 1) ? "-1 / -b" : NULL;
  default:
    return NULL;
  }
}

// Against a constant, one comparison settles NaN and the sign of zero.
static const char *bound_formula(const Body *body, const Node *node) {
  int b = node->operands[1];
  if ((node->op != OP_MAXIMUMF && node->op != OP_MINIMUMF) || !is_constant(body, b) ||
      is_number(body, b, -0.0) || isnan(bits_to_double(NPU_F32, node_at(body, b)->detail)))
    return NULL;
  return node->op == OP_MAXIMUMF ? "a <= b ? b : a" : "a > b ? b : a";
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

// Out of range, eager gives the least integer; the chip would saturate.
static const char *from_float(const Body *body, const Node *node) {
  Arena *arena = body->arena;
  if (node->op == OP_FPTOUI)
    return converted(arena, "a >= 0x1p63 ? to_i64(a - 0x1p63) ^ -0x1p63 : to_i64(a)", node->type);
  if (is_narrow(node->type))
    return converted(arena, "to_i32(a)", node->type);
  const Node *source = node_at(body, node->operands[0]);
  if (source->op == OP_SELECT &&
      is_number(body, source->operands[2], node->type == NPU_I32 ? -0x1p31 : -0x1p63))
    return NULL;
  return format(arena, "to_%s(abs(a) < %s ? a : %s)", TYPES[node->type].name, least(node->type) + 1,
                least(node->type));
}

static const char *from_unsigned(Arena *arena, NpuType from, NpuType to) {
  if (from == NPU_BOOL)
    return is_narrow(to) || to == NPU_INDEX ? converted(arena, "to_i32(a)", to) : NULL;
  if (TYPES[from].bits == 64)
    return "a < 0 ? 2 * to_f32(shrui(a, 1) | a & 1) : to_f32(a)";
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
    return from_float(body, node);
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

static const char *integer_formula(const Body *body, const Node *node, NpuType type) {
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

static const char *any_formula(const Body *body, const Node *node, const void *has_fma) {
  OpKind kind = SCALAR_OPS[node->op].kind;
  NpuType type = node_operand_type(body, node);
  if (kind == KIND_LEAF || kind == KIND_CAST)
    return kind == KIND_CAST ? cast_formula(body, node) : NULL;
  if (!is_float(type))
    return is_narrow(type) ? narrow_formula(body->arena, node, type)
                           : integer_formula(body, node, type);
  if (node->op == OP_CMPF)
    return FLOAT_COMPARISONS[node->detail];
  if (node->op == OP_FMA) // Only in polynomials by now.
    return *(const bool *)has_fma ? NULL : "a * b + c";
  const char *formula = unsimplifiable(body, node);
  formula = formula ? formula : bound_formula(body, node);
  return formula ? formula : ascend_math_formula(node->op);
}

static const char *fma_formula(const Body *body, const Node *node, const void *context) {
  (void)body, (void)context;
  return node->op == OP_FMA ? EXACT_FMA : NULL;
}

Loop *ascend_expand(Arena *arena, const Loop *loop, bool has_fma) {
  if (!has_fma)
    loop = expand_loop(arena, loop, fma_formula, NULL);
  return expand_loop(arena, loop, any_formula, &has_fma);
}
