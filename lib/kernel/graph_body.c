#include "kernel/graph_body.h"

#include "kernel/graph_numbers.h"
#include "ops/formula.h"

static bool is_host_scalar(const Placement *placement, MlirValue value) {
  return rank_of(value) <= 0 && is_on_host(placement, value);
}

// Among host scalars alone, a 0-D tensor is an ordinary operand.
static bool stays_wide(const Loop *loop, const Placement *placement, char role, MlirValue value) {
  if (role != 'w')
    return role == 'p' || role == 'n' || role == 'd';
  bool scalars_only = loop->on_host && rank_of(result(loop->op, 0)) == 0;
  return is_host_scalar(placement, value) && !(scalars_only && is_shaped(value));
}

static Term convert_operand(Body *body, Term term, char role, NpuType common, bool wide) {
  NpuType compute = compute_type(common);
  if (role == 'c')
    return (Term){body_convert(body, term.node, term.type, NPU_BOOL), NPU_BOOL};
  if (!wide)
    term = (Term){body_convert(body, term.node, term.type, common), common};
  return (Term){body_convert(body, term.node, term.type, compute), compute};
}

// Eager squares in the tensor's own type before it goes on. c and d say that the exponent was odd,
// or had a fraction, until it was rounded.
static const char POWER_OF_NUMBER[] =
    "q = stored(a * a); p = powf(a, d & b == 0 ? copysign(1e-45, b) : b);"
    "d ? (a < 0 & a > -INF ? NAN : abs(p)) : c ? copysign(p, a) : b == 2 ? q : b == 3 ? q * a :"
    "b == 0.5 ? sqrt(a) : b == -0.5 ? rsqrt(a) : b == -1 ? 1 / a : b == -2 ? 1 / q : p";
static const char LOSES_PARITY[] = "abs(a) > 16777216 & abs(a - 2 * trunc(a * 0.5)) == 1";
static const char LOSES_FRACTION[] = "r = to_f32(a); abs(a - trunc(a)) > 0 & r == trunc(r)";

// Eager raises f32 to the number as it was given, but rounds it for f16 and bf16.
static Term lost_in_rounding(Body *body, const char *formula, Term exponent, NpuType common) {
  if (common != NPU_F32 || exponent.type == NPU_F32)
    return (Term){body_number(body, NPU_BOOL, 0), NPU_BOOL};
  Term wide = {body_convert(body, exponent.node, exponent.type, NPU_F64), NPU_F64};
  return formula_apply(body, formula, NPU_F64, &wide, 1);
}

int graph_body(Loop *loop, const GraphOp *row, const Placement *placement, const int *nodes,
               int count) {
  Body *body = &loop->body;
  MlirOperation op = loop->op;
  NpuType common = graph_common_type(op, row), compute = compute_type(common);
  Term terms[MAX_FORMULA_OPERANDS];
  int total = 0;
  for (char role; (role = operand_role(row, total)); total++) {
    if (total >= count) {
      terms[total] = (Term){body_number(body, compute, role == 'n' ? -1 : 1), compute};
      continue;
    }
    MlirValue value = operand(op, total);
    Term given = {nodes[total], type_of(value)};
    if (role == 'n' || !is_shaped(value))
      given = adjust_number(body, given, role, common);
    terms[total] =
        convert_operand(body, given, role, common, stays_wide(loop, placement, role, value));
  }
  if (op_is(op, "npu.arange")) {
    int position = body_leaf(body, loop->rank ? OP_INDEX : OP_CONSTANT, NPU_INDEX, 0);
    terms[total++] = (Term){body_convert(body, position, NPU_INDEX, compute), compute};
  }
  const char *formula = graph_formula(row, common);
  if (op_is(op, "npu.pow") && is_float(common) && !is_shaped(operand(op, 1))) {
    formula = POWER_OF_NUMBER;
    Term exponent = {nodes[1], type_of(operand(op, 1))};
    terms[total++] = lost_in_rounding(body, LOSES_PARITY, exponent, common);
    terms[total++] = lost_in_rounding(body, LOSES_FRACTION, exponent, common);
  }
  // Eager rounds the quotient of two half tensors, but not that of one and a number.
  if (op_is(op, "npu.trunc_divide") && is_half(common) &&
      stays_wide(loop, placement, 'w', operand(op, 1)))
    formula = "trunc(a / b)";
  Term value = formula_apply(body, formula, common, terms, total);
  return body_convert(body, value.node, value.type, type_of(result(op, 0)));
}
