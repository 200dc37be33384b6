#include "kernel/loop_read.h"

#include "kernel/graph_body.h"
#include "ops/formula.h"

static bool is_scalar_op_on_tensors(MlirOperation op) {
  return (op_in(op, "arith.") || op_in(op, "math.")) && operand_count(op) && result_count(op) &&
         mlirTypeIsATensor(mlirValueGetType(result(op, 0)));
}

bool is_pointwise(MlirOperation op) {
  if (op_in(op, "linalg."))
    return glue_is_parallel_linalg(op);
  const GraphOp *row = graph_op_of(op);
  return row ? row->form == POINTWISE : is_scalar_op_on_tensors(op) || op_is(op, "tensor.splat");
}

static bool has_reducing_formula(MlirOperation op) {
  const GraphOp *row = graph_op_of(op);
  return row ? row->form != POINTWISE : op_is(op, "linalg.softmax");
}

bool is_loop_op(MlirOperation op) {
  return is_pointwise(op) || has_reducing_formula(op) || op_is(op, "npu.stages") ||
         (op_in(op, "linalg.") && glue_reduced_axes(op));
}

// Upstream ops that a body holds as simpler ones.
static const struct {
  const char *name, *formula;
} EXPANSIONS[] = {
    {"arith.floordivsi", "floor_divide(a, b)"},
    {"arith.ceildivsi", "q = a / b; q * b != a & (a < 0) == (b < 0) ? q + 1 : q"},
    {"arith.ceildivui", "q = divui(a, b); q * b != a ? q + 1 : q"},
    {"math.absi", "abs(a)"},
    {"math.isnan", "isnan(a)"},
    {"math.isinf", "isinf(a)"},
    {"math.isfinite", "isfinite(a)"},
    {"math.clampf", "max(min(a, c), b)"},
};

// As LLVM expands powi, so that stock MLIR gives the same bits.
static int read_integer_power(Body *body, int base, int exponent) {
  NpuType type = node_type(body, base);
  if (!is_constant(body, exponent))
    return body_apply(body, OP_POWF, base, body_cast(body, OP_SITOFP, exponent, type), NO_NODE);
  int64_t signed_count = bits_to_signed(node_type(body, exponent), node_at(body, exponent)->detail);
  int one = body_number(body, type, 1), power = one;
  for (Bits count = signed_count < 0 ? -(Bits)signed_count : (Bits)signed_count; count;
       count >>= 1) {
    if (count & 1)
      power = body_apply(body, OP_MULF, power, base, NO_NODE);
    base = body_apply(body, OP_MULF, base, base, NO_NODE);
  }
  return signed_count < 0 ? body_apply(body, OP_DIVF, one, power, NO_NODE) : power;
}

static int read_expanded_op(Body *body, MlirOperation op, const int operands[3]) {
  if (op_is(op, "math.fpowi"))
    return read_integer_power(body, operands[0], operands[1]);
  if (op_is(op, "builtin.unrealized_conversion_cast") && operand_count(op) == 1)
    return TYPES[type_of(result(op, 0))].signless == node_type(body, operands[0]) ? operands[0]
                                                                                  : NO_NODE;
  for (int i = 0; i < COUNT(EXPANSIONS); i++)
    if (op_is(op, EXPANSIONS[i].name))
      return formula_on_nodes(body, EXPANSIONS[i].formula, operands);
  return NO_NODE;
}

// A body has only the bits of an fp8. From f64, going through f32 would round twice.
static int read_fp8_op(Body *body, MlirOperation op, const int operands[3]) {
  NpuType from = type_of(operand(op, 0)), to = type_of(result(op, 0));
  if (op_is(op, "arith.bitcast"))
    return operands[0];
  if (op_is(op, "arith.select"))
    return body_apply(body, OP_SELECT, operands[0], operands[1], operands[2]);
  bool rounds = op_is(op, "arith.truncf") && from != NPU_F64 && !attribute(op, "roundingmode").ptr;
  return rounds || op_is(op, "arith.extf") ? body_convert(body, operands[0], from, to) : NO_NODE;
}

int body_read_op(Body *body, MlirOperation op, const int operands[3]) {
  if (result_count(op) != 1 || type_of(result(op, 0)) == NPU_NO_TYPE)
    return NO_NODE;
  if (operand_count(op) && (is_fp8(type_of(operand(op, 0))) || is_fp8(type_of(result(op, 0)))))
    return read_fp8_op(body, op, operands);
  Opcode code = opcode_named(glue_op_name(op));
  if (code == NO_OPCODE)
    return read_expanded_op(body, op, operands);
  if (code == OP_REDUCE)
    return body_reduce(body, opcode_named(mlirStringAttrGetValue(attribute(op, "combiner"))),
                       operands[0]);
  OpKind kind = SCALAR_OPS[code].kind;
  if (kind == KIND_LEAF || (code == OP_TRUNCF && attribute(op, "roundingmode").ptr))
    return NO_NODE;
  Bits predicate = kind == KIND_COMPARISON ? (Bits)integer_attribute(op, "predicate") : 0;
  NpuType type = TYPES[type_of(result(op, 0))].signless;
  if (kind == KIND_CAST)
    return body_cast(body, code, operands[0], type);
  return body_add(
      body, (Node){code, type, {operands[0], operands[1], operands[2]}, predicate, body->location});
}

Loop *loop_begin(LoopReader *reader, MlirOperation op, int count, const Size *sizes,
                 IndexMap *counters) {
  Size kept[NPU_MAX_RANK];
  int rank = 0;
  for (int i = 0; i < count; i++)
    if (sizes[i].constant != 1)
      kept[rank++] = sizes[i];
  *counters = index_map_new(reader->sizes->arena, count, rank);
  for (int i = 0, next = 0; i < count; i++)
    if (sizes[i].constant != 1)
      map_row(*counters, i)[++next] = 1;
  Loop origin = {.op = op,
                 .location = location_of(op),
                 .on_host = reader->placement && runs_on_host(reader->placement, op)};
  return loop_new(reader->sizes->arena, &origin, rank, kept);
}

Access element_access(LoopReader *reader, Loop *loop, MlirValue value, IndexMap map,
                      const Size *sizes, IndexMap counters) {
  Arena *arena = reader->sizes->arena;
  int64_t *shape = NEW(arena, int64_t, map.rows);
  shape_of(mlirValueGetType(value), shape);
  for (int dim = 0; dim < map.rows; dim++) {
    int counter = row_counter(map, dim);
    if (counter < 0 || (shape[dim] != DYNAMIC && shape[dim] == sizes[counter].constant))
      continue;
    if (shape[dim] == DYNAMIC)
      shape[dim] = sizes[counter].constant;
    if (reader->check_sizes && !reader->failed)
      reader->failed = !sizes_require_equal(reader->sizes, loop->op, sizes[counter],
                                            size_of(reader->sizes, value, dim));
  }
  // A map that drops no loop needs no copy.
  if (counters.rows != counters.axes || !map.rows)
    map = index_map_compose(arena, map, counters);
  return (Access){
      .value = value, .kind = ACCESS_ELEMENT, .type = type_of(value), .map = map, .shape = shape};
}

int read_access(Loop *loop, Access access) {
  Bits bits;
  loop->named_types |= type_bit(access.type);
  return constant_bits(access.value, &bits) ? body_leaf(&loop->body, OP_CONSTANT, access.type, bits)
                                            : loop_read_input(loop, access);
}

Access broadcast_access(LoopReader *reader, Loop *loop, MlirValue value, const Size *sizes,
                        IndexMap counters) {
  if (!is_shaped(value))
    return scalar_access(value);
  IndexMap map = index_map_new(reader->sizes->arena, rank_of(value), counters.rows);
  for (int dim = 0; dim < map.rows; dim++)
    map_row(map, dim)[1 + dim + counters.rows - map.rows] = dim_of(value, dim) != 1;
  return element_access(reader, loop, value, map, sizes, counters);
}

static bool is_readable(MlirValue value) {
  return is_tensor(value) ? is_plain_tensor(value)
                          : type_of(value) != NPU_NO_TYPE && rank_of(value) <= NPU_MAX_RANK;
}

static Loop *read_broadcasting_op(LoopReader *reader, MlirOperation op) {
  const GraphOp *row = graph_op_of(op);
  MlirValue output = result(op, 0);
  bool splats = op_is(op, "tensor.splat");
  int count = row && row->promotion == PROMOTE_FACTORY ? required_operands(row) : operand_count(op);
  if (result_count(op) != 1 || (!row && count > (splats ? 1 : 3)))
    return NULL;
  Size sizes[NPU_MAX_RANK];
  for (int dim = 0; dim < rank_of(output); dim++)
    sizes[dim] = size_of(reader->sizes, output, dim);
  IndexMap counters;
  Loop *loop = loop_begin(reader, op, rank_of(output), sizes, &counters);
  int nodes[MAX_FORMULA_OPERANDS] = {NO_NODE, NO_NODE, NO_NODE, NO_NODE, NO_NODE};
  for (int i = 0; i < count; i++)
    nodes[i] = read_access(loop, broadcast_access(reader, loop, operand(op, i), sizes, counters));
  Access access = broadcast_access(reader, loop, output, sizes, counters);
  access.node = row      ? graph_body(loop, row, reader->placement, nodes, count)
                : splats ? nodes[0]
                         : body_read_op(&loop->body, op, nodes);
  PUSH(loop->body.arena, loop->outputs, access);
  return access.node == NO_NODE ? NULL : loop;
}

// Importing a reduction is what folds it.
static Loop *with_reductions_folded(const Loop *loop) {
  Loop *copy = loop_clone(loop);
  copy->is_stale = loop->is_stale || !loop->reduced;
  copy->named_types = loop->named_types;
  return copy;
}

Loop *loop_read(LoopReader *reader, MlirOperation op) {
  reader->obstacle = "has an operand of a type or rank that kernels do not take";
  for (int i = 0; i < operand_count(op); i++)
    if (!is_readable(operand(op, i)))
      return NULL;
  for (int i = 0; i < result_count(op); i++)
    if (!is_readable(result(op, i)))
      return NULL;
  reader->obstacle = "is not an op that kernels hold";
  Loop *loop = has_reducing_formula(op) ? reduction_read(reader, op)
               : is_structured(op)      ? linalg_read(reader, op)
                                        : read_broadcasting_op(reader, op);
  if (!loop)
    return NULL;
  Loop *compact = loop_compact(loop_has_op(loop, OP_REDUCE) ? with_reductions_folded(loop) : loop);
  // Otherwise the op would go on using a value that no pass knows it needs.
  compact->is_stale |= compact->inputs.count != loop->inputs.count;
  return compact;
}
