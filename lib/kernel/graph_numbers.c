#include "kernel/graph_numbers.h"

#include "ops/body_write.h"

static bool is_lower_bound(char role) { return role == 'l' || role == 'L'; }
static bool is_upper_bound(char role) { return role == 'h' || role == 'H'; }
static bool is_integer(NpuType type) { return TYPES[type].category == CATEGORY_INTEGER; }

static double smallest(NpuType type) {
  return TYPES[type].is_unsigned ? 0 : -TYPES[type].largest - 1;
}

Term adjust_number(Body *body, Term number, char role, NpuType type) {
  if (role == 'n') {
    // Eager negates a whole number as an integer, unless it computes in f32.
    NpuType whole = compute_type(type) == NPU_F32 ? NPU_F32 : NPU_I64;
    NpuType wide = is_float(number.type) ? compute_type(number.type) : whole;
    Term factor = {body_convert(body, number.node, number.type, wide), wide};
    return formula_apply(body, "-a", wide, &factor, 1);
  }
  if (!is_integer(type) || !(is_lower_bound(role) || is_upper_bound(role)))
    return number;
  int whole = body_convert(body, number.node, number.type, NPU_I64);
  if (is_lower_bound(role))
    whole = body_apply(body, OP_MAXSI, whole, body_number(body, NPU_I64, smallest(type)), NO_NODE);
  else if (TYPES[type].bits < 64)
    whole =
        body_apply(body, OP_MINSI, whole, body_number(body, NPU_I64, TYPES[type].largest), NO_NODE);
  return (Term){whole, NPU_I64};
}

// As c10::overflows, on the number (a) and the type's largest value (b), both in f64. Infinities
// fit floats, a float's fraction is dropped, and unsigned types take negated integers.
static const char *fits_formula(NpuType from, NpuType to) {
  if (to == NPU_BOOL || from == NPU_BOOL || from == to || (!is_float(from) && TYPES[to].bits == 64))
    return NULL;
  if (is_float(to))
    return TYPES[to].largest >= TYPES[from].largest ? NULL : "~(abs(a) > b) | isinf(a)";
  if (!TYPES[to].is_unsigned)
    return "a < b + 1 & a >= -b - 1";
  return is_float(from) ? "a < b + 1 & a >= 0" : "abs(a) <= b";
}

typedef struct {
  Body body;
  MlirOperation op;
  MlirValue value;
  Term number;
} Check;

static Check begin_check(Arena *arena, MlirOperation op, MlirValue value) {
  Check check = {{.arena = arena, .location = location_of(op)}, op, value};
  Bits bits = 0;
  Opcode leaf = constant_bits(value, &bits) ? OP_CONSTANT : OP_INPUT;
  check.number = (Term){body_leaf(&check.body, leaf, type_of(value), bits), type_of(value)};
  return check;
}

static void require(Check *check, int condition, const char *message) {
  Body *body = &check->body;
  if (is_constant(body, condition) && node_at(body, condition)->detail)
    return;
  Builder builder = builder_before(check->op);
  MlirValue *values = NEW(body->arena, MlirValue, body->nodes.count);
  if (!is_constant(body, check->number.node))
    values[check->number.node] = build_host_scalar(&builder, check->value);
  build_assert(&builder, body_write(&builder, body, condition, values), message);
}

static void require_fit(Check *check, Term number, NpuType type) {
  const char *formula = fits_formula(number.type, type);
  if (!formula)
    return;
  Body *body = &check->body;
  int operands[] = {body_convert(body, number.node, number.type, NPU_F64),
                    body_number(body, NPU_F64, TYPES[type].largest), NO_NODE};
  require(
      check, formula_on_nodes(body, formula, operands),
      format(body->arena, "value cannot be converted to %s without overflow", TYPES[type].name));
}

static void check_bound(Check *check, char role, NpuType type) {
  if (is_integer(type))
    require_fit(check, check->number, NPU_I64);
  Term bound = adjust_number(&check->body, check->number, role, type);
  if (is_integer(type) && TYPES[type].is_unsigned) // Unlike a fill value, it may not wrap around.
    bound = (Term){body_convert(&check->body, bound.node, bound.type, NPU_F64), NPU_F64};
  require_fit(check, bound, type);
}

static void check_exponent(Check *check, NpuType type) {
  Term exponent = check->number;
  if (!is_float(type))
    require(check, formula_apply(&check->body, "a >= 0", exponent.type, &exponent, 1).node,
            "integers to negative integer powers are not allowed");
  if (type != NPU_F32)
    require_fit(check, exponent, type);
}

static void check_celu_alpha(Check *check, NpuType type) {
  Body *body = &check->body;
  Term alpha = {body_convert(body, check->number.node, check->number.type, NPU_F64), NPU_F64};
  require(check, formula_apply(body, "a != 0", NPU_F64, &alpha, 1).node,
          "celu's alpha cannot be 0");
  require_fit(check, formula_apply(body, "1 / a", NPU_F64, &alpha, 1), compute_type(type));
}

// Eager makes a tensor of one half by a plain cast, so where(c, x, -1e9) gives -inf in f16.
static bool makes_one_half(MlirOperation op, char role) {
  MlirValue tensor = result(op, 0);
  bool is_single = op_is(op, "npu.full");
  for (int dim = 0; dim < rank_of(tensor); dim++)
    is_single &= dim_of(tensor, dim) == 1;
  return is_half(type_of(tensor)) && (is_single || role == 'v');
}

// A 0-D tensor is converted as any tensor is, but for a fill value, which eager reads as a number.
static bool is_number(const Placement *placement, char role, MlirValue value) {
  return role == 'f' ? rank_of(value) <= 0 && is_on_host(placement, value) : !is_shaped(value);
}

void graph_check_numbers(Arena *arena, MlirOperation op, const Placement *placement) {
  const GraphOp *row = graph_op_of(op);
  for (int i = 0; row && i < operand_count(op); i++) {
    char role = operand_role(row, i);
    if (!role || !is_number(placement, role, operand(op, i)) || makes_one_half(op, role))
      continue;
    Check check = begin_check(arena, op, operand(op, i));
    NpuType type = type_of(result(op, 0));
    if (is_lower_bound(role) || is_upper_bound(role))
      check_bound(&check, role, type);
    else if (role == 'v' || role == 'f')
      require_fit(&check, check.number, type);
    else if (role == 'p' || role == 'n' || (op_is(op, "npu.lerp") && i == 2))
      require_fit(&check, adjust_number(&check.body, check.number, role, type), compute_type(type));
    else if (op_is(op, "npu.pow") && i == 1)
      check_exponent(&check, type);
    if (op_is(op, "npu.celu") && i == 1)
      check_celu_alpha(&check, type);
  }
}
