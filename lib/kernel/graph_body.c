#include "kernel/graph_body.h"

#include "ops/body_write.h"
#include "ops/formula.h"

static bool is_host_scalar(const Placement *placement, MlirValue value) {
  return rank_of(value) <= 0 && is_on_host(placement, value);
}

// Among host scalars alone, a 0-D tensor is an ordinary operand.
static bool stays_wide(const Loop *loop, const Placement *placement, char role, MlirValue value) {
  if (role != 'w')
    return role == 'p';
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

// Eager squares in the tensor's own type before it goes on.
static const char POWER_OF_NUMBER[] =
    "q = stored(a * a); b == 2 ? q : b == 3 ? q * a : b == 0.5 ? sqrt(a) : b == -0.5 ? rsqrt(a) :"
    "b == -1 ? 1 / a : b == -2 ? 1 / q : powf(a, b)";

int graph_body(Loop *loop, const GraphOp *row, const Placement *placement, const int *nodes,
               int count) {
  Body *body = &loop->body;
  MlirOperation op = loop->op;
  NpuType common = graph_common_type(op, row), compute = compute_type(common);
  Term terms[MAX_FORMULA_OPERANDS];
  int total = 0;
  for (char role; (role = operand_role(row, total)); total++) {
    if (total >= count) {
      terms[total] = (Term){body_number(body, compute, 1), compute};
      continue;
    }
    MlirValue value = operand(op, total);
    terms[total] = convert_operand(body, (Term){nodes[total], type_of(value)}, role, common,
                                   stays_wide(loop, placement, role, value));
  }
  if (op_is(op, "npu.arange")) {
    int position = body_leaf(body, loop->rank ? OP_INDEX : OP_CONSTANT, NPU_INDEX, 0);
    terms[total++] = (Term){body_convert(body, position, NPU_INDEX, compute), compute};
  }
  const char *formula = op_is(op, "npu.pow") && is_float(common) && !is_shaped(operand(op, 1))
                            ? POWER_OF_NUMBER
                            : graph_formula(row, common);
  Term value = formula_apply(body, formula, common, terms, total);
  return body_convert(body, value.node, value.type, type_of(result(op, 0)));
}

// As c10::overflows: infinities fit floats, and unsigned types take negated integers.
static const char *fits_formula(NpuType from, NpuType to) {
  if (to == NPU_BOOL || from == NPU_BOOL || from == to || (!is_float(from) && TYPES[to].bits == 64))
    return NULL;
  if (is_float(to))
    return TYPES[to].largest >= TYPES[from].largest ? NULL : "~(abs(a) > b) | isinf(a)";
  if (!TYPES[to].is_unsigned)
    return "a <= b & a >= -b - 1";
  return is_float(from) ? "a <= b & a >= 0" : "abs(a) <= b";
}

static void check_fill_value(Arena *arena, MlirOperation op, MlirValue value, NpuType type) {
  const char *formula = fits_formula(type_of(value), type);
  if (!formula)
    return;
  Builder builder = builder_before(op);
  Body body = {.arena = arena, .location = builder.location};
  Bits bits = 0;
  int number =
      body_leaf(&body, constant_bits(value, &bits) ? OP_CONSTANT : OP_INPUT, type_of(value), bits);
  int operands[] = {body_convert(&body, number, type_of(value), NPU_F64),
                    body_number(&body, NPU_F64, TYPES[type].largest), NO_NODE};
  int fits = formula_on_nodes(&body, formula, operands);
  if (is_constant(&body, fits) && node_at(&body, fits)->detail)
    return;
  MlirValue *values = NEW(arena, MlirValue, body.nodes.count);
  if (!is_constant(&body, number))
    values[number] = build_host_scalar(&builder, value);
  build_assert(&builder, body_write(&builder, &body, fits, values),
               format(arena, "value cannot be converted to %s without overflow", TYPES[type].name));
}

void graph_check_fill_values(Arena *arena, MlirOperation op, const Placement *placement) {
  const GraphOp *row = graph_op_of(op);
  for (int i = 0; row && i < required_operands(row); i++) {
    char role = operand_role(row, i);
    MlirValue value = operand(op, i);
    if ((role == 'v' && !is_shaped(value)) || (role == 'f' && is_host_scalar(placement, value)))
      check_fill_value(arena, op, value, type_of(result(op, 0)));
  }
}
