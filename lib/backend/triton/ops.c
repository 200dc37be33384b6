#include "backend/triton/ops.h"

#include "backend/ascend/ascend.h"
#include "schedule/schedule.h"

#include <inttypes.h>
#include <math.h>

static const char *const TYPE_NAMES[NPU_NO_TYPE] = {
    [NPU_BOOL] = "int1",          [NPU_I8] = "int8",     [NPU_I16] = "int16",
    [NPU_I32] = "int32",          [NPU_I64] = "int64",   [NPU_U8] = "uint8",
    [NPU_U16] = "uint16",         [NPU_U32] = "uint32",  [NPU_U64] = "uint64",
    [NPU_INDEX] = "int64",        [NPU_F16] = "float16", [NPU_BF16] = "bfloat16",
    [NPU_F32] = "float32",        [NPU_F64] = "float64", [NPU_F8E4M3FN] = "float8_e4m3fn",
    [NPU_F8E5M2] = "float8_e5m2", // Only in `torch`.
};

const char *triton_type(NpuType type) { return TYPE_NAMES[type]; }
const char *torch_type(NpuType type) { return type == NPU_BOOL ? "bool" : TYPE_NAMES[type]; }

// $a, $b and $c are the operands, and $w is their width. Other ops are the math library's.
static const char *const PATTERNS[NO_OPCODE] = {
    [OP_ADDF] = "$a + $b",
    [OP_SUBF] = "$a - $b",
    [OP_MULF] = "$a * $b",
    [OP_DIVF] = "$a / $b",
    [OP_NEGF] = "$a * -1.0", // Triton's minus subtracts from 0, which loses the sign of zero.
    [OP_MAXIMUMF] = "tl.maximum($a, $b, tl.PropagateNan.ALL)",
    [OP_MINIMUMF] = "tl.minimum($a, $b, tl.PropagateNan.ALL)",
    [OP_MAXNUMF] = "tl.maximum($a, $b)",
    [OP_MINNUMF] = "tl.minimum($a, $b)",
    [OP_ADDI] = "$a + $b",
    [OP_SUBI] = "$a - $b",
    [OP_MULI] = "$a * $b",
    [OP_DIVSI] = "tl.where($b == -1, 0 - $a, $a // $b)",
    [OP_DIVUI] = "$a // $b",
    [OP_REMSI] = "tl.where($b == -1, 0, $a % $b)",
    [OP_REMUI] = "$a % $b",
    [OP_ANDI] = "$a & $b",
    [OP_ORI] = "$a | $b",
    [OP_XORI] = "$a ^ $b",
    [OP_SHLI] = "tl.where(($b >= 0) & ($b < $w), $a << $b, 0)",
    [OP_SHRSI] = "$a >> tl.where(($b >= 0) & ($b < $w), $b, $w - 1)",
    [OP_SHRUI] = "tl.where($b < $w, $a >> $b, 0)",
    [OP_MAXSI] = "tl.maximum($a, $b)",
    [OP_MINSI] = "tl.minimum($a, $b)",
    [OP_MAXUI] = "tl.maximum($a, $b)",
    [OP_MINUI] = "tl.minimum($a, $b)",
    [OP_SELECT] = "tl.where($a, $b, $c)",
    [OP_ABSF] = "tl.abs($a)",
    [OP_CEIL] = "tl.ceil($a)",
    [OP_FLOOR] = "tl.floor($a)",
    [OP_ROUNDEVEN] = "libdevice.rint($a)",
    [OP_SQRT] = "tl.sqrt($a)",
    [OP_RSQRT] = "libdevice.rsqrt($a)",
    [OP_FMA] = "tl.fma($a, $b, $c)",
    [OP_IPOWI] = "integer_power($a, $b, $w)",
};

// Triton's usual forms of these are approximate in f32.
static const char *const F32_PATTERNS[NO_OPCODE] = {
    [OP_DIVF] = "tl.div_rn($a, $b)",
    [OP_SQRT] = "tl.sqrt_rn($a)",
};

// For a second operand that is a constant and needs no guard.
static const char *const UNGUARDED_PATTERNS[NO_OPCODE] = {
    [OP_DIVSI] = "$a // $b", [OP_REMSI] = "$a % $b",  [OP_SHLI] = "$a << $b",
    [OP_SHRSI] = "$a >> $b", [OP_SHRUI] = "$a >> $b",
};

// By the outcomes for which a comparison holds. Triton's `!=` holds for NaN, and no other does.
static const char *const COMPARISONS[] = {
    "($a < $b) & ($a > $b)",
    "$a == $b",
    "$a > $b",
    "$a >= $b",
    "$a < $b",
    "$a <= $b",
    "($a < $b) | ($a > $b)",
    "($a == $a) & ($b == $b)",
    "($a != $a) | ($b != $b)",
    "~(($a < $b) | ($a > $b))",
    "~($a <= $b)",
    "~($a < $b)",
    "~($a >= $b)",
    "~($a > $b)",
    "$a != $b",
    "~(($a < $b) & ($a > $b))",
};

static const char *const COMBINERS[NO_OPCODE] = {
    [OP_ADDF] = "sum_of",
    [OP_ADDI] = "sum_of",
    [OP_MULF] = "product_of",
    [OP_MULI] = "product_of",
    [OP_MAXNUMF] = "larger_of",
    [OP_MAXSI] = "larger_of",
    [OP_MINNUMF] = "smaller_of",
    [OP_MINSI] = "smaller_of",
    [OP_MAXIMUMF] = "larger_or_nan",
    [OP_MINIMUMF] = "smaller_or_nan",
    [OP_ANDI] = "and_of",
    [OP_ORI] = "or_of",
    [OP_XORI] = "xor_of",
};

const char *triton_combiner(Opcode combiner) { return COMBINERS[combiner]; }

static const char *any_formula(const Body *body, const Node *node, const void *context) {
  const Target *target = context;
  if (node->op == OP_ROUND)
    return ROUND_FORMULA;
  if (reads_unsigned(node) && node_operand_type(body, node) == NPU_I64 &&
      !type_in(target->element_types, NPU_U64))
    return integer_formula(body, node);
  return integer_reduction_formula(body, node);
}

// triton-ascend 3.2 has only stubs in `libdevice`. Adding 2^23 rounds to a whole number.
static const char *rounding_formula(const Body *body, const Node *node, const void *context) {
  (void)body, (void)context;
  if (node->op == OP_ROUNDEVEN)
    return "abs(a) < 0x1p23 ? copysign(abs(a) + 0x1p23 - 0x1p23, a) : a";
  return node->op == OP_TRUNC ? "a < 0 ? ceil(a) : floor(a)" : NULL;
}

Loop *triton_expand(Arena *arena, const Loop *loop, const Target *target) {
  Loop *expanded = expand_loop(arena, loop, any_formula, target);
  if (!is_ascend(target))
    return expanded;
  // Each kind of formula uses ops that the other replaces.
  expanded = expand_loop(arena, ascend_expand(arena, expanded, target), rounding_formula, NULL);
  return ascend_expand(arena, expanded, target);
}

const char *triton_constant(Arena *arena, NpuType type, Bits bits) {
  if (!is_float(type))
    return format(arena, "tl.full((), %" PRId64 ", tl.%s)",
                  type == NPU_BOOL ? (int64_t)bits : bits_to_signed(type, bits), TYPE_NAMES[type]);
  double value = bits_to_double(type, bits);
  Text digits = text_new(arena);
  if (isfinite(value))
    text_print_real(&digits, value, false);
  bool is_plain = isfinite(value) && (value != 0 || !signbit(value));
  if (is_plain && is_half(type)) // Triton makes a bf16 constant from only six decimal places.
    return format(arena, "tl.full((), %s, tl.float32).to(tl.%s)", digits.data, TYPE_NAMES[type]);
  if (is_plain)
    return format(arena, "tl.full((), %s, tl.%s)", digits.data, TYPE_NAMES[type]);
  if (isinf(value) && !is_half(type))
    return format(arena, "tl.full((), float(\"%g\"), tl.%s)", value, TYPE_NAMES[type]);
  return format(arena, "%s.to(tl.%s, bitcast=True)",
                triton_constant(arena, integer_type(TYPES[type].bits, false), bits),
                TYPE_NAMES[type]);
}

// Triton's bools are unsigned and have little arithmetic, and an NPU has few ops on narrow or
// unsigned integers. So these compute in a wider signed type.
static bool widens(const Node *node, NpuType type) {
  if (type == NPU_I32)
    return reads_unsigned(node);
  bool is_bitwise = node->op == OP_ANDI || node->op == OP_ORI || node->op == OP_XORI;
  if (is_float(type) || TYPES[type].bits >= 32 || is_bitwise || node->op == OP_SELECT)
    return false;
  if (SCALAR_OPS[node->op].kind == KIND_CAST)
    return type == NPU_BOOL ? !reads_unsigned(node) : reads_unsigned(node);
  return true;
}

static const char *operand_text(Arena *arena, const Node *node, NpuType type, int operand) {
  int number = node->operands[operand], bits = TYPES[type].bits;
  if (!widens(node, type))
    return reads_unsigned(node) && type != NPU_BOOL
               ? format(arena, "v%d.to(tl.uint%d, bitcast=True)", number, bits)
               : format(arena, "v%d", number);
  if (reads_unsigned(node))
    return format(arena, "(v%d.to(tl.int%d) & %" PRId64 ")", number, bits < 32 ? 32 : 64,
                  ((int64_t)1 << bits) - 1);
  return format(arena, type == NPU_BOOL ? "(0 - v%d.to(tl.int32))" : "v%d.to(tl.int32)", number);
}

static const char *fill(Arena *arena, const char *pattern, const Node *node, NpuType type) {
  Text text = text_new(arena);
  for (const char *at = pattern; *at; at++)
    if (*at != '$')
      text_append(&text, at, 1);
    else if (*++at == 'w')
      text_print(&text, "%d", TYPES[type].bits);
    else
      text_print(&text, "%s", operand_text(arena, node, type, *at - 'a'));
  return text.data;
}

// Keeps the low bits of an integer.
static const char *narrowed(Arena *arena, const char *integer, NpuType type) {
  return type == NPU_BOOL ? format(arena, "%s & 1 != 0", integer)
                          : format(arena, "%s.to(tl.%s)", integer, TYPE_NAMES[type]);
}

// As float_to_signed in support/scalar_ops.c.
static const char *float_to_signed(Arena *arena, const char *real, int bits) {
  return format(arena, "tl.where(tl.abs(%s) < 2.0**%d, %s.to(tl.int%d), -(2**%d))", real, bits - 1,
                real, bits, bits - 1);
}

// With the GPU's own instructions, which saturate, as eager does there.
static const char *cuda_cast_pattern(Arena *arena, const Node *node, NpuType from) {
  const char *to = node->op == OP_FPTOUI ? "ull" : TYPES[node->type].bits > 32 ? "ll" : "int";
  const char *whole =
      format(arena, "libdevice.%s2%s_rz($a)", from == NPU_F64 ? "double" : "float", to);
  return node->op == OP_FPTOUI || TYPES[node->type].bits < 32 ? narrowed(arena, whole, node->type)
                                                              : whole;
}

static const char *cast_pattern(const Target *target, const Body *body, const Node *node) {
  Arena *arena = body->arena;
  int bits = TYPES[node->type].bits;
  if ((node->op == OP_FPTOSI || node->op == OP_FPTOUI) && !blocks_loop(target))
    return cuda_cast_pattern(arena, node, node_operand_type(body, node));
  if (node->op == OP_BITCAST)
    return format(arena, "$a.to(tl.%s, bitcast=True)", TYPE_NAMES[node->type]);
  if (node->op == OP_FPTOUI)
    return narrowed(arena,
                    format(arena, "tl.where($a >= 2.0**63, %s ^ -(2**63), %s)",
                           float_to_signed(arena, "($a - 2.0**63)", 64),
                           float_to_signed(arena, "$a", 64)),
                    node->type);
  if (node->op != OP_FPTOSI || is_ascend(target)) // There the operand is in range by now.
    return narrowed(arena, "$a", node->type);
  const char *whole = float_to_signed(arena, "$a", bits <= 32 ? 32 : 64);
  return bits < 32 ? narrowed(arena, whole, node->type) : whole;
}

static bool needs_no_guard(const Body *body, const Node *node) {
  if (!UNGUARDED_PATTERNS[node->op] || !is_constant(body, node->operands[1]))
    return false;
  int64_t value = bits_to_signed(node->type, node_at(body, node->operands[1])->detail);
  return SCALAR_OPS[node->op].kind == KIND_DIVISION ? value != -1
                                                    : value >= 0 && value < TYPES[node->type].bits;
}

static const char *arithmetic_pattern(const Target *target, const Body *body, const Node *node) {
  Arena *arena = body->arena;
  const ScalarOp *row = &SCALAR_OPS[node->op];
  bool is_shift = node->op == OP_SHLI || node->op == OP_SHRSI; // ascend_expand has guarded those.
  if (needs_no_guard(body, node) || (is_shift && is_ascend(target)))
    return UNGUARDED_PATTERNS[node->op];
  if ((node->op == OP_EXP || node->op == OP_LOG) && is_ascend(target)) // The chip's own.
    return node->op == OP_EXP ? "tl.exp($a)" : "tl.log($a)";
  if (node->op == OP_DIVF && is_a5(target)) // Its own multiplies by a constant's reciprocal.
    return "libdevice.div_rn($a, $b)";
  // On an Ascend they are the same instructions, and triton-ascend 3.2 crashes on a scalar's.
  if (node->type == NPU_F32 && F32_PATTERNS[node->op] && !is_ascend(target))
    return F32_PATTERNS[node->op];
  if (PATTERNS[node->op])
    return PATTERNS[node->op];
  return format(arena, "libdevice.%s(%s)", row->library_name, row->arity == 1 ? "$a" : "$a, $b");
}

static const char *pattern_of(const Target *target, const Body *body, const Node *node) {
  Arena *arena = body->arena;
  OpKind kind = SCALAR_OPS[node->op].kind;
  if (kind == KIND_CAST)
    return cast_pattern(target, body, node);
  if (kind == KIND_COMPARISON) {
    unsigned outcomes = predicate_outcomes(node->op, (int)node->detail);
    bool differs = node->op == OP_CMPI && node->detail == CMPI_NE;
    return COMPARISONS[differs ? outcomes | WHEN_UNORDERED : outcomes];
  }
  const char *pattern = arithmetic_pattern(target, body, node);
  return widens(node, node->type) || reads_unsigned(node)
             ? narrowed(arena, format(arena, "(%s)", pattern), node->type)
             : pattern;
}

const char *triton_expression(const Target *target, const Body *body, const Node *node) {
  Arena *arena = body->arena;
  if (node->op == OP_POWF && node->type == NPU_F32 && type_in(target->element_types, NPU_F64))
    return fill(arena, "exact_power($a, $b)", node, node->type);
  if (node->op == OP_CONSTANT)
    return triton_constant(arena, node->type, node->detail);
  return fill(arena, pattern_of(target, body, node), node, node_operand_type(body, node));
}
