// Reads a linalg op whose axes are all parallel, through its indexing maps and its region.
#include "kernel/loop_read.h"

#include "analysis/views.h"
#include "mlir-c/AffineExpr.h"
#include "mlir-c/Dialect/Linalg.h"

typedef struct {
  LoopReader *reader;
  Loop *loop;
  IndexMap counters;
  Access *operands;
  MlirBlock block;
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
  unsigned found = 0;
  unsigned is_static = 0, all = (1U << maps[0].axes) - 1;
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
  return seen == (1U << loop->rank) - 1 && is_projection(loop, output);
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
  if (op_is(op, "linalg.index")) {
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

static Loop *read_region(RegionReader *region, MlirOperation op, int first_output) {
  Loop *loop = region->loop;
  MlirOperation yield = mlirBlockGetTerminator(region->block);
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
    output.node = node_of(region, operand(yield, i));
    output.init = must_keep(output.value) ? output.value : NO_VALUE;
    if (result_count(op))
      output.value = result(op, i);
    PUSH(loop->body.arena, loop->outputs, output);
  }
  return loop;
}

Loop *linalg_read(LoopReader *reader, MlirOperation op) {
  Arena *arena = reader->sizes->arena;
  int count = operand_count(op), first_output = glue_first_destination(op);
  MlirAttribute written = mlirLinalgGetIndexingMapsAttribute(op);
  IndexMap *maps = NEW(arena, IndexMap, count), order, counters;
  Size sizes[NPU_MAX_RANK];
  reader->obstacle = "has an indexing map that kernels do not take";
  if (first_output == count || (result_count(op) && result_count(op) != count - first_output))
    return NULL;
  for (int i = 0; i < count; i++)
    if (!read_map(reader, mlirArrayAttrGetElement(written, i), &maps[i]))
      return NULL;
  order_axes(arena, maps, count, maps[first_output], &order);
  if (!find_sizes(reader->sizes, op, maps, sizes))
    return NULL;

  Loop *loop = loop_begin(reader, op, order.axes, sizes, &counters);
  loop->is_stale = false;
  RegionReader region = {.reader = reader,
                         .loop = loop,
                         .counters = index_map_compose(arena, order, counters),
                         .operands = NEW(arena, Access, count),
                         .block = first_block(op)};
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
  return read_region(&region, op, first_output);
}
