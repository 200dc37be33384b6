#include "passes/lower/unstage.h"

#include "analysis/views.h"
#include "kernel/stages.h"
#include "ops/graph_ops.h"

typedef struct {
  Sizes *sizes;
  Builder *builder;
  const Loop *loop;
  MlirValue *reduced; // For each reduction that has been written: its value for each row.
} Unstager;

// A pointwise loop over some of the axes. `counters` gets all the axes in terms of its own.
static Loop *piece_over(const Unstager *unstager, unsigned axes, IndexMap *counters) {
  const Loop *loop = unstager->loop;
  Size sizes[NPU_MAX_RANK];
  int rank = 0;
  *counters = index_map_new(unstager->sizes->arena, loop->rank, __builtin_popcount(axes));
  for (int axis = 0; axis < loop->rank; axis++)
    if (axes & 1U << axis) {
      sizes[rank++] = loop->sizes[axis];
      map_row(*counters, axis)[rank] = 1;
    }
  Loop *piece = loop_new(unstager->sizes->arena, loop, rank, sizes);
  piece->reduced = 0;
  return piece;
}

// A tensor with a dimension for each of `axes`, as the staged loop would index it.
static Access tensor_over(const Unstager *unstager, unsigned axes, MlirValue value, NpuType type) {
  const Loop *loop = unstager->loop;
  IndexMap map = index_map_new(unstager->sizes->arena, __builtin_popcount(axes), loop->rank);
  int64_t *shape = NEW(unstager->sizes->arena, int64_t, map.rows);
  for (int axis = 0, dim = 0; axis < loop->rank; axis++)
    if (axes & 1U << axis) {
      map_row(map, dim)[1 + axis] = 1;
      shape[dim++] = loop->sizes[axis].constant;
    }
  return (Access){.value = value, .kind = ACCESS_ELEMENT, .type = type, .map = map, .shape = shape};
}

// Adds what a node needs to a piece, down to the reductions, which are in memory by now.
static int bring(const Unstager *unstager, Loop *piece, IndexMap counters, int root) {
  const Loop *loop = unstager->loop;
  bool *needed = NEW(unstager->sizes->arena, bool, root + 1);
  int *renumbered = NEW(unstager->sizes->arena, int, root + 1);
  needed[root] = true;
  for (int n = root; n >= 0; n--)
    if (needed[n] && node_at(&loop->body, n)->op != OP_REDUCE)
      FOR_OPERANDS (i, node_at(&loop->body, n))
        needed[node_at(&loop->body, n)->operands[i]] = true;
  for (int n = 0; n <= root; n++) {
    if (needed[n] && node_at(&loop->body, n)->op == OP_REDUCE) {
      MlirValue rows = unstager->reduced[n];
      Access access = tensor_over(unstager, parallel_axes(loop), rows, type_of(rows));
      access.map = index_map_compose(unstager->sizes->arena, access.map, counters);
      renumbered[n] = body_convert(&piece->body, loop_read_input(piece, access), access.type,
                                   node_type(&loop->body, n));
    } else if (needed[n]) {
      renumbered[n] = loop_import(piece, loop, n, counters, renumbered);
    }
  }
  return renumbered[root];
}

static MlirValue write_piece(const Unstager *unstager, Loop *piece, IndexMap counters,
                             Access output, int node) {
  loop_copy_output(piece, output, counters, node);
  return loop_write(unstager->sizes, unstager->builder, piece)[0];
}

static MlirBlock combining_block(Builder *builder, Opcode combiner, MlirType type) {
  MlirBlock block = mlirBlockCreate(0, NULL, NULL);
  Builder inside = builder_at_end(block, builder->location);
  MlirValue step = mlirBlockAddArgument(block, type, inside.location);
  MlirValue total = mlirBlockAddArgument(block, type, inside.location);
  BUILD(&inside, "linalg.yield",
        OPERANDS(
            BUILD_VALUE(&inside, SCALAR_OPS[combiner].name, OPERANDS(total, step), RESULT(type))));
  return block;
}

// Upstream adds one element after another, which only f64 does accurately enough.
static MlirValue write_reduction(const Unstager *unstager, const Node *node) {
  const Loop *loop = unstager->loop;
  Opcode combiner = (Opcode)node->detail;
  NpuType type = combiner == OP_ADDF ? NPU_F64 : node->type;
  IndexMap counters;
  Loop *piece = piece_over(unstager, every_axis(loop), &counters);
  int step = bring(unstager, piece, counters, node->operands[0]);
  MlirValue steps = write_piece(unstager, piece, counters,
                                tensor_over(unstager, every_axis(loop), NO_VALUE, type),
                                body_convert(&piece->body, step, node->type, type));
  piece = piece_over(unstager, parallel_axes(loop), &counters);
  MlirValue start = write_piece(
      unstager, piece, counters, tensor_over(unstager, parallel_axes(loop), NO_VALUE, type),
      body_leaf(&piece->body, OP_CONSTANT, type, reduction_identity(combiner, type)));
  Builder *builder = unstager->builder;
  return BUILD_VALUE(
      builder, "linalg.reduce", OPERANDS(steps, start), RESULT(mlirValueGetType(start)),
      .body = combining_block(builder, combiner, mlir_type(builder->context, type)),
      .attributes = {{"dimensions", axes_attribute(builder->context, loop->reduced)}});
}

MlirValue *write_unstaged(Sizes *sizes, Builder *builder, const Loop *loop) {
  loop = loop_compact(loop);
  Unstager unstager = {sizes, builder, loop, NEW(sizes->arena, MlirValue, loop->body.nodes.count)};
  for (int n = 0; n < loop->body.nodes.count; n++)
    if (node_at(&loop->body, n)->op == OP_REDUCE)
      unstager.reduced[n] = write_reduction(&unstager, node_at(&loop->body, n));
  MlirValue *results = NEW(sizes->arena, MlirValue, loop->outputs.count);
  for (int i = 0; i < loop->outputs.count; i++) {
    const Access *output = &loop->outputs.items[i];
    IndexMap counters;
    Loop *piece = piece_over(&unstager, access_axes(output), &counters);
    results[i] = write_piece(&unstager, piece, counters, *output,
                             bring(&unstager, piece, counters, output->node));
  }
  return results;
}
