// Reduces a body to f32, i32 and i64 ops that the vendor's compiler computes as we define them.
// HFusion and Triton both end in that compiler, so both back ends start here.
// It would take narrow integers and i32 division through floats, and it knows few unsigned ops.
#include "backend/expand.h"
#include "backend/ascend/ascend.h"

#include <math.h>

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

// Out of range, eager gives the least integer; the chip would saturate.
static const char *from_float(const Body *body, const Node *node) {
  int top = TYPES[node->type].bits - 1;
  const Node *source = node_at(body, node->operands[0]);
  if (source->op == OP_SELECT && is_number(body, source->operands[2], -ldexp(1, top)))
    return NULL;
  return format(body->arena, "to_%1$s(abs(a) < 0x1p%2$d ? a : -0x1p%2$d)", TYPES[node->type].name,
                top);
}

// The vendor drops a narrowing cast that a widening one follows, so the value is wrapped first.
static const char *narrowing_formula(const Body *body, const Node *node) {
  const Node *source = node_at(body, node->operands[0]);
  int dropped = TYPES[source->type].bits - TYPES[node->type].bits;
  if (source->op == OP_SHRSI && has_bits(body, source->operands[1], (Bits)dropped))
    return NULL;
  return format(body->arena, "to_%1$s(a << %2$d >> %2$d)", TYPES[node->type].name, dropped);
}

// Whether the value is `a == a ? a : something else`.
static bool is_never_nan(const Body *body, int value) {
  const Node *choice = node_at(body, value);
  if (choice->op != OP_SELECT || !is_constant(body, choice->operands[2]) ||
      isnan(bits_to_double(NPU_F32, node_at(body, choice->operands[2])->detail)))
    return false;
  const Node *test = node_at(body, choice->operands[0]);
  return test->op == OP_CMPF && test->detail == CMPF_OEQ &&
         test->operands[0] == choice->operands[1];
}

// The vendor does not say what its maximum makes of NaN, so it is given none. A sum finds them.
static const char *extreme_formula(const Body *body, const Node *node) {
  Opcode combiner = (Opcode)node->detail;
  if (combiner == OP_ADDF || combiner == OP_MULF || is_constant(body, node->operands[0]))
    return NULL;
  const char *extreme = combiner == OP_MAXIMUMF || combiner == OP_MAXNUMF
                            ? "reduce_max(a == a ? a : -INF)"
                            : "reduce_min(a == a ? a : INF)";
  if (combiner == OP_MAXNUMF || combiner == OP_MINNUMF)
    return format(body->arena, "reduce_add(a == a ? 1 : 0) == 0 ? NAN : %s", extreme);
  if (is_never_nan(body, node->operands[0]))
    return NULL;
  return format(body->arena, "reduce_add(a == a ? 0 : 1) == 0 ? %s : NAN", extreme);
}

static const char *any_formula(const Body *body, const Node *node, const void *has_fma) {
  OpKind kind = SCALAR_OPS[node->op].kind;
  const char *formula = integer_formula(body, node);
  if (formula)
    return formula;
  if (node->op == OP_FPTOSI || node->op == OP_TRUNCI)
    return node->op == OP_FPTOSI ? from_float(body, node) : narrowing_formula(body, node);
  if (node->op == OP_REDUCE && is_float(node->type))
    return extreme_formula(body, node);
  if (kind == KIND_LEAF || kind == KIND_CAST || !is_float(node_operand_type(body, node)))
    return NULL;
  if (node->op == OP_CMPF)
    return FLOAT_COMPARISONS[node->detail];
  if (node->op == OP_FMA) // Only in polynomials by now.
    return *(const bool *)has_fma ? NULL : "a * b + c";
  formula = unsimplifiable(body, node);
  formula = formula ? formula : bound_formula(body, node);
  return formula ? formula : ascend_math_formula(node->op);
}

static const char *fma_formula(const Body *body, const Node *node, const void *context) {
  (void)body, (void)context;
  return node->op == OP_FMA ? F32_FMA_FORMULA : NULL;
}

Loop *ascend_expand(Arena *arena, const Loop *loop, const Target *target) {
  bool has_fma = is_a5(target);
  if (!has_fma)
    loop = expand_loop(arena, loop, fma_formula, NULL);
  return expand_loop(arena, loop, any_formula, &has_fma);
}
