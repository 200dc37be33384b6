// Reads the graph ops that reduce, and linalg.softmax.
#include "kernel/loop_read.h"

#include "ops/formula.h"

// Counts along the row, in i32 where that is enough. `counters` has a row for each dimension.
static Term position_in_row(Loop *loop, unsigned dims, const Size *sizes, IndexMap counters) {
  Body *body = &loop->body;
  int64_t length = loop_row_elements(loop);
  NpuType type = length != DYNAMIC && length < INT32_MAX ? NPU_I32 : NPU_I64;
  int position = body_number(body, type, 0);
  for (int dim = 0; dim < counters.rows; dim++) {
    int axis = row_counter(counters, dim);
    if (!(dims & 1U << dim) || axis < 0)
      continue;
    if (!is_constant(body, position))
      position = body_apply(body, OP_MULI, position,
                            body_leaf(body, OP_CONSTANT, type, (Bits)sizes[dim].constant), NO_NODE);
    int step =
        body_convert(body, body_leaf(body, OP_INDEX, NPU_INDEX, (Bits)axis), NPU_INDEX, type);
    position = body_apply(body, OP_ADDI, position, step, NO_NODE);
  }
  return (Term){position, type};
}

static Access result_access(LoopReader *reader, Loop *loop, const GraphOp *row, unsigned dims,
                            const Size *sizes, IndexMap counters) {
  MlirValue output = result(loop->op, 0);
  IndexMap map = index_map_new(reader->sizes->arena, rank_of(output), counters.rows);
  for (int dim = 0; dim < map.rows; dim++) {
    int source =
        row->form == ALONG_ROWS ? dim : reduced_source_dim(dims, counters.rows, output, dim);
    if (source >= 0)
      map_row(map, dim)[1 + source] = 1;
  }
  return element_access(reader, loop, output, map, sizes, counters);
}

Loop *reduction_read(LoopReader *reader, MlirOperation op) {
  bool is_linalg = op_is(op, "linalg.softmax");
  const GraphOp *row = is_linalg ? graph_op_named(ref("softmax")) : graph_op_of(op);
  MlirValue source = operand(op, 0);
  if (result_count(op) != 1 ||
      (is_linalg && (!is_float(type_of(source)) || is_fp8(type_of(source)))))
    return NULL;
  unsigned dims = is_linalg ? 1U << integer_attribute(op, "dimension") : listed_axes(op, "axes");
  Size sizes[NPU_MAX_RANK];
  for (int dim = 0; dim < rank_of(source); dim++)
    sizes[dim] = size_of(reader->sizes, source, dim);
  IndexMap counters;
  Loop *loop = loop_begin(reader, op, rank_of(source), sizes, &counters);
  loop->reduced = axes_through(counters, dims);

  Body *body = &loop->body;
  NpuType common = is_linalg ? type_of(source) : graph_common_type(op, row),
          compute = compute_type(common);
  Term terms[MAX_FORMULA_OPERANDS];
  int count = 0;
  for (; operand_role(row, count); count++) {
    Access access = broadcast_access(reader, loop, operand(op, count), sizes, counters);
    NpuType via = is_promoted(operand_role(row, count)) ? common : compute;
    int node = body_convert(body, read_access(loop, access), access.type, via);
    terms[count] = (Term){body_convert(body, node, via, compute), compute};
  }
  if (row->promotion == PROMOTE_POSITION) {
    Term position = terms[count++] = position_in_row(loop, dims, sizes, counters);
    Bits past = position.type == NPU_I32 ? INT32_MAX : INT64_MAX;
    terms[count++] = (Term){body_leaf(body, OP_CONSTANT, position.type, past), position.type};
  }
  Term value = formula_apply(body, graph_formula(row, common), common, terms, count);
  Access output = result_access(reader, loop, row, dims, sizes, counters);
  output.node = body_convert(body, value.node, value.type, output.type);
  PUSH(body->arena, loop->outputs, output);
  return loop;
}
