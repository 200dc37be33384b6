// Reads a linalg op or an npu.stages, through its indexing maps and its region.
#include "kernel/loop_read.h"

#include "analysis/views.h"
#include "kernel/stages.h"
#include "mlir-c/AffineExpr.h"
#include "mlir-c/Dialect/Linalg.h"
#include "ops/graph_ops.h"

typedef struct {
  LoopReader *reader;
  Loop *loop;
  IndexMap counters;
  Access *operands;
  MlirBlock block;
  bool accumulates; // It is a linalg reduction.
  // Bodies are mostly tiny, so the first values skip the map.
  int recent_count;
  struct {
    MlirValue value;
    int node;
  } recent[8];
  Map others;
} RegionReader;

static bool add_linear(MlirAffineExpr expr, int64_t scale, int64_t *row) {
  if (mlirAffineExprIsADim(expr)) {
    row[1 + mlirAffineDimExprGetPosition(expr)] += scale;
    return true;
  }
  if (mlirAffineExprIsAConstant(expr)) {
    row[0] += scale * mlirAffineConstantExprGetValue(expr);
    return true;
  }
  if (!mlirAffineExprIsAAdd(expr) && !mlirAffineExprIsAMul(expr))
    return false;
  MlirAffineExpr left = mlirAffineBinaryOpExprGetLHS(expr),
                 right = mlirAffineBinaryOpExprGetRHS(expr);
  if (mlirAffineExprIsAAdd(expr))
    return add_linear(left, scale, row) && add_linear(right, scale, row);
  return mlirAffineExprIsAConstant(right) &&
         add_linear(left, scale * mlirAffineConstantExprGetValue(right), row);
}

static bool read_map(LoopReader *reader, MlirAttribute attribute, IndexMap *map) {
  Arena *arena = reader->sizes->arena;
  const IndexMap *known = map_get(&reader->index_maps, attribute.ptr, 0);
  if (known) {
    *map = *known;
    return true;
  }
  MlirAffineMap affine = mlirAffineMapAttrGetValue(attribute);
  *map = index_map_new(arena, (int)mlirAffineMapGetNumResults(affine),
                       (int)mlirAffineMapGetNumDims(affine));
  for (int row = 0; row < map->rows; row++)
    if (!add_linear(mlirAffineMapGetResult(affine, row), 1, map_row(*map, row)))
      return false;
  if (map->axes > NPU_MAX_RANK)
    return false;
  map_put(arena, &reader->index_maps, attribute.ptr, 0, arena_copy(arena, map, sizeof *map));
  return true;
}

// Numbers the axes in the order of the first output's dimensions, so that it is flat.
static void order_axes(Arena *arena, IndexMap *maps, int count, IndexMap first, IndexMap *order) {
  int axes = first.axes, next = 0;
  unsigned placed = 0;
  bool reorders = false;
  *order = index_map_new(arena, axes, axes);
  for (int i = 0; i < first.rows + axes; i++) {
    int counter = i < first.rows ? row_counter(first, i) : i - first.rows;
    if (counter < 0 || placed & 1U << counter)
      continue;
    placed |= 1U << counter;
    reorders |= counter != next;
    map_row(*order, counter)[++next] = 1;
  }
  for (int i = 0; reorders && i < count; i++)
    maps[i] = index_map_compose(arena, maps[i], *order);
}

// Prefers a static size, then that of an output, which comes last.
static bool find_sizes(Sizes *analysis, MlirOperation op, const IndexMap *maps, Size *sizes) {
  unsigned is_static = 0, all = (1U << maps[0].axes) - 1;
  for (int axis = 0; op_is(op, "npu.stages") && axis < maps[0].axes; axis++) {
    sizes[axis] = static_size(mlirDenseI64ArrayGetElement(attribute(op, "extents"), axis));
    is_static |= sizes[axis].constant != DYNAMIC ? 1U << axis : 0;
  }
  unsigned found = is_static;
  for (int i = operand_count(op); i-- > 0 && is_static != all;)
    for (int dim = 0; dim < maps[i].rows; dim++) {
      int counter = row_counter(maps[i], dim);
      if (counter < 0 || is_static & 1U << counter)
        continue;
      Size size = size_of(analysis, operand(op, i), dim);
      if (!(found & 1U << counter) || size.constant != DYNAMIC)
        sizes[counter] = size;
      found |= 1U << counter;
      is_static |= size.constant != DYNAMIC ? 1U << counter : 0;
    }
  return found == all;
}

static bool writes_each_element_once(const Loop *loop, const Access *output) {
  unsigned seen = 0;
  for (int dim = 0; dim < output->map.rows; dim++) {
    int counter = row_counter(output->map, dim);
    if (counter >= 0 && seen & 1U << counter)
      return false;
    seen |= counter >= 0 ? 1U << counter : 0;
  }
  bool has_every_axis =
      seen == every_axis(loop) && (!loop->reduced || op_is(loop->op, "npu.stages"));
  return (has_every_axis || seen == parallel_axes(loop)) && is_projection(loop, output);
}

// Dropping a loop of size 1 can turn `d0 + d1` into `d0`, which would claim equal sizes.
static bool keeps_meaning(const Loop *loop, const Access *access, IndexMap written) {
  for (int dim = 0; dim < written.rows; dim++) {
    int counter = row_counter(written, dim) < 0 ? row_counter(access->map, dim) : -1;
    if (counter >= 0 &&
        (access->shape[dim] == DYNAMIC || access->shape[dim] != loop->sizes[counter].constant))
      return false;
  }
  return true;
}

static void bind(RegionReader *region, MlirValue value, int node) {
  if (region->recent_count < COUNT(region->recent)) {
    region->recent[region->recent_count].value = value;
    region->recent[region->recent_count++].node = node;
  } else {
    Arena *arena = region->loop->body.arena;
    map_put(arena, &region->others, value.ptr, 0, arena_copy(arena, &node, sizeof node));
  }
}

static int node_of(RegionReader *region, MlirValue value) {
  for (int i = 0; i < region->recent_count; i++)
    if (same(region->recent[i].value, value))
      return region->recent[i].node;
  const int *known = map_get(&region->others, value.ptr, 0);
  if (known)
    return *known;
  if (is_shaped(value) || type_of(value) == NPU_NO_TYPE)
    return NO_NODE;
  MlirOperation source = definition(value);
  if (op_is(source, "builtin.unrealized_conversion_cast") && operand_count(source) == 1 &&
      !is_shaped(operand(source, 0)) &&
      TYPES[type_of(operand(source, 0))].signless == TYPES[type_of(value)].signless)
    return node_of(region, operand(source, 0));
  bool is_element = !source.ptr && block_of(value).ptr == region->block.ptr;
  return read_access(region->loop, is_element
                                       ? region->operands[mlirBlockArgumentGetArgNumber(value)]
                                       : scalar_access(value));
}

static int read_gather(RegionReader *region, MlirOperation op) {
  Loop *loop = region->loop;
  MlirValue table = operand(op, 0);
  if (type_of(table) == NPU_NO_TYPE || rank_of(table) > NPU_MAX_RANK ||
      block_of(table).ptr == region->block.ptr || (is_memref(table) && result_count(loop->op)))
    return NO_NODE;
  Access access = {.value = table, .kind = ACCESS_TABLE, .type = type_of(table)};
  if (rank_of(table) == 0) {
    access.kind = ACCESS_ELEMENT;
    access.map = index_map_new(loop->body.arena, 0, loop->rank);
    return read_access(loop, access);
  }
  Bits input = (Bits)loop_add_input(loop, access);
  int chain = NO_NODE;
  for (int i = 1; i < operand_count(op); i++)
    chain = body_add(&loop->body,
                     (Node){.op = OP_SUBSCRIPT,
                            .type = NPU_INDEX,
                            .detail = input,
                            .operands = {node_of(region, operand(op, i)), chain, NO_NODE}});
  return body_add(&loop->body, (Node){.op = OP_GATHER,
                                      .type = TYPES[access.type].signless,
                                      .operands = {chain, NO_NODE, NO_NODE},
                                      .detail = input});
}

static int read_op(RegionReader *region, MlirOperation op) {
  Body *body = &region->loop->body;
  Bits bits;
  if (result_count(op) != 1 || is_shaped(result(op, 0)) || operand_count(op) > NPU_MAX_RANK + 1)
    return NO_NODE;
  region->loop->named_types |= type_bit(type_of(result(op, 0)));
  body->location = location_of(op);
  if (constant_bits(result(op, 0), &bits))
    return body_leaf(body, OP_CONSTANT, type_of(result(op, 0)), bits);
  if (op_is(op, "linalg.index") || op_is(op, "npu.index")) {
    int counter = row_counter(region->counters, (int)integer_attribute(op, "dim"));
    return body_leaf(body, counter < 0 ? OP_CONSTANT : OP_INDEX, NPU_INDEX,
                     (Bits)max64(counter, 0));
  }
  if (op_is(op, "tensor.extract") || op_is(op, "memref.load"))
    return read_gather(region, op);
  int operands[3] = {NO_NODE, NO_NODE, NO_NODE};
  for (int i = 0; i < operand_count(op); i++)
    if (i >= 3 || (operands[i] = node_of(region, operand(op, i))) == NO_NODE)
      return NO_NODE;
  return body_read_op(body, op, operands);
}

// Other destinations only give a shape.
static bool must_keep(MlirValue init) {
  MlirOperation source = definition(init);
  if (source.ptr)
    return is_memref(init) || is_window(init) || op_is(source, "npu.alloc");
  return is_memref(init) || !op_is(mlirBlockGetParentOperation(block_of(init)), "func.func");
}

// What a linalg reduction has accumulated so far is no input, so it gets a number that none has.
static int accumulator_node(RegionReader *region, int operand) {
  return body_leaf(&region->loop->body, OP_INPUT, region->operands[operand].type, ~(Bits)operand);
}

static bool reads_accumulator(const Loop *loop, int root) {
  bool *needed = NEW(loop->body.arena, bool, root + 1);
  needed[root] = true;
  mark_operands(&loop->body, needed, root + 1);
  for (int n = 0; n <= root; n++)
    if (needed[n] && node_at(&loop->body, n)->op == OP_INPUT &&
        (int64_t)node_at(&loop->body, n)->detail < 0)
      return true;
  return false;
}

// Turns `accumulator + x` into `start + reduce(x)`; NO_NODE for a step of any other form.
static int close_reduction(RegionReader *region, int operand, int step) {
  Body *body = &region->loop->body;
  Node node = *node_at(body, step);
  int accumulator = accumulator_node(region, operand);
  int value = node.operands[node.operands[0] == accumulator];
  if (!is_combiner(node.op) ||
      (node.operands[0] != accumulator && node.operands[1] != accumulator) ||
      reads_accumulator(region->loop, value))
    return NO_NODE;
  NpuType wide = compute_type(node.type);
  int start = read_access(region->loop, region->operands[operand]);
  int total = body_reduce(body, node.op, body_convert(body, value, node.type, wide));
  total = body_apply(body, node.op, body_convert(body, start, node.type, wide), total, NO_NODE);
  return body_convert(body, total, wide, node.type);
}

static int read_yielded(RegionReader *region, MlirValue yielded, int output, int first_output) {
  Loop *loop = region->loop;
  int node = node_of(region, yielded);
  if (!region->accumulates)
    return node;
  region->reader->obstacle = "does not combine its elements with one commutative op";
  node = close_reduction(region, first_output + output, node);
  // Front ends spell a maximum with its position, whether or not anything reads that.
  bool is_unused = result_count(loop->op) && !mlirValueGetFirstUse(result(loop->op, output)).ptr;
  return node == NO_NODE && is_unused ? body_number(&loop->body, type_of(yielded), 0) : node;
}

static bool outputs_keep_to_their_axes(const Loop *loop) {
  Staging staging = loop_staging(loop->body.arena, loop);
  FOR_EACH (output, loop->outputs)
    if (is_per_row(loop, output) && staging.varies[output->node])
      return false;
  return true;
}

static Loop *read_region(RegionReader *region, MlirOperation op, int first_output) {
  Loop *loop = region->loop;
  MlirOperation yield = mlirBlockGetTerminator(region->block);
  for (int i = first_output; region->accumulates && i < operand_count(op); i++)
    bind(region, mlirBlockGetArgument(region->block, i), accumulator_node(region, i));
  FOR_OPS (inner, region->block) {
    if (inner.ptr == yield.ptr)
      break;
    int node = read_op(region, inner);
    if (node == NO_NODE) {
      region->reader->obstacle =
          format(loop->body.arena, "holds '%s' in a form that kernels do not take", op_name(inner));
      return NULL;
    }
    bind(region, result(inner, 0), node);
  }
  for (int i = 0; i < operand_count(yield); i++) {
    Access output = region->operands[first_output + i];
    output.node = read_yielded(region, operand(yield, i), i, first_output);
    if (output.node == NO_NODE)
      return NULL;
    output.init = must_keep(output.value) ? output.value : NO_VALUE;
    if (result_count(op))
      output.value = result(op, i);
    PUSH(loop->body.arena, loop->outputs, output);
  }
  region->reader->obstacle = "yields a value that varies along a row for an output that does not";
  return !op_is(op, "npu.stages") || outputs_keep_to_their_axes(loop) ? loop : NULL;
}

Loop *linalg_read(LoopReader *reader, MlirOperation op) {
  Arena *arena = reader->sizes->arena;
  int count = operand_count(op), first_output = glue_first_destination(op);
  bool is_staged = op_is(op, "npu.stages");
  unsigned reduced = is_staged ? listed_axes(op, "reduced") : glue_reduced_axes(op);
  MlirAttribute written =
      is_staged ? attribute(op, "indexing_maps") : mlirLinalgGetIndexingMapsAttribute(op);
  IndexMap *maps = NEW(arena, IndexMap, count), order, counters;
  Size sizes[NPU_MAX_RANK];
  reader->obstacle = "has an indexing map that kernels do not take";
  if (first_output == count || (result_count(op) && result_count(op) != count - first_output))
    return NULL;
  for (int i = 0; i < count; i++)
    if (!read_map(reader, mlirArrayAttrGetElement(written, i), &maps[i]))
      return NULL;
  if (reduced || is_staged)
    order = index_map_identity(arena, maps[0].axes);
  else
    order_axes(arena, maps, count, maps[first_output], &order);
  if (!find_sizes(reader->sizes, op, maps, sizes))
    return NULL;

  Loop *loop = loop_begin(reader, op, order.axes, sizes, &counters);
  loop->is_stale = false;
  loop->reduced = axes_through(counters, reduced);
  RegionReader region = {.reader = reader,
                         .loop = loop,
                         .counters = index_map_compose(arena, order, counters),
                         .operands = NEW(arena, Access, count),
                         .block = first_block(op),
                         .accumulates = reduced && !is_staged};
  for (int i = 0; i < count; i++) {
    MlirValue value = operand(op, i);
    Access *access = &region.operands[i];
    *access = is_shaped(value) ? element_access(reader, loop, value, maps[i], sizes, counters)
                               : scalar_access(value);
    loop->named_types |= type_bit(access->type);
    if (!keeps_meaning(loop, access, maps[i]) ||
        (i >= first_output && !writes_each_element_once(loop, access)))
      return NULL;
  }
  if (!read_region(&region, op, first_output))
    return NULL;
  for (int i = 0; i < count && !has_extents(loop); i++) // The body may not read what gives a size.
    if (!is_per_row(loop, &region.operands[i]))
      loop_add_input(loop, region.operands[i]);
  return loop;
}
