#include "schedule/schedule.h"

#include "kernel/stages.h"
#include "schedule/tiling.h"

#include <stdlib.h>

enum {
  STEPS_IN_A_PIECE = 4, // About as few as pay for combining it.
  MOST_PARTIALS = 4096, // That one block combines.
  MOST_PIECES = 1024,
  PIECES_TO_A_STEP = 32,
  BLOCKS_TO_A_CORE = 4, // That keep a GPU busy.
  LARGEST_TILE = 1 << 16,
};

int first_outer_axis(const Schedule *schedule, Side side) {
  int first = 0;
  for (int dim = 0; dim < schedule->rank; dim++)
    if (schedule->lanes[dim].side == side)
      first += schedule->lanes[dim].count;
  return first;
}

int64_t tile_count(const Schedule *schedule, Side side) {
  const Axes *axes = &schedule->layout.sides[side];
  if (axes_extent(axes, 0, axes->rank) == DYNAMIC)
    return DYNAMIC;
  int outer = first_outer_axis(schedule, side);
  int64_t count = axes_extent(axes, outer, axes->rank - outer);
  for (int dim = 0; dim < schedule->rank; dim++)
    if (schedule->lanes[dim].side == side)
      count *= ceil_div(lanes_extent(schedule, dim), schedule->lanes[dim].tile);
  return count;
}

unsigned stream_dims(const Schedule *schedule, int stream) {
  unsigned dims = 0;
  for (int dim = 0; dim < schedule->rank; dim++) {
    Lanes lanes = schedule->lanes[dim];
    dims |= (unsigned)moves_along(axes_of(schedule, dim), lanes.first, lanes.count, stream) << dim;
  }
  return dims;
}

unsigned *node_dims(Arena *arena, const Schedule *schedule) {
  const Loop *loop = schedule->layout.loop;
  unsigned *dims = NEW(arena, unsigned, loop->body.nodes.count);
  for (int n = 0; n < loop->body.nodes.count; n++) {
    const Node *node = node_at(&loop->body, n);
    FOR_OPERANDS (i, node)
      dims[n] |= dims[node->operands[i]];
    if (node->op == OP_INPUT)
      dims[n] = stream_dims(schedule, (int)node->detail);
    else if (node->op == OP_INDEX)
      dims[n] = stream_dims(schedule, counter_stream(loop, (int)node->detail));
    else if (node->op == OP_REDUCE)
      dims[n] = counts_steps(&loop->body, node) ? 0 : 1U << dim_on(schedule, PARALLEL);
  }
  return dims;
}

static void bring_in_second(Axes *axes, int axis) {
  Axes old = *axes;
  for (int to = 1; to <= axis; to++) {
    int from = to == 1 ? axis : to - 1;
    axes->sizes[to] = old.sizes[from];
    axes->steps[to] = old.steps[from];
    axes->parts[to] = old.parts[from];
    axes->origins[to] = old.origins[from];
  }
}

// The axis along which an operand is dense, if it is strided along the first.
static bool bring_in_transposed_axis(Layout *layout) {
  Axes *axes = &layout->sides[PARALLEL];
  for (int axis = 1; axis < axes->rank; axis++)
    for (int operand = 0; operand < loop_operand_count(layout->loop); operand++)
      if (axes->steps[axis][operand] == 1 && axes->steps[0][operand] > 1) {
        bring_in_second(axes, axis);
        return true;
      }
  return false;
}

// Rows that count the two halves of a head would fill little of the tile.
static void bring_in_long_axis(Axes *axes, int64_t tile) {
  int64_t wanted = tile / covering(axes->sizes[0], tile);
  int best = 1;
  for (int axis = 2; axis < axes->rank; axis++)
    if (covering(axes->sizes[axis], wanted) > covering(axes->sizes[best], wanted))
      best = axis;
  bring_in_second(axes, best);
}

static void tile_as_run(Schedule *schedule, int count, int64_t tile) {
  schedule->rank = 1;
  schedule->lanes[COLUMNS] = (Lanes){PARALLEL, 0, count, tile};
}

// A tile that is near square moves whole lines of a transposed operand too.
static void tile_as_rectangle(Schedule *schedule, int64_t tile, bool is_square,
                              int64_t least_columns) {
  const int64_t *sizes = schedule->layout.sides[PARALLEL].sizes;
  int64_t side = 1;
  while (is_square && side * side < tile)
    side *= 2;
  int64_t columns = max64(covering(sizes[0], tile / covering(sizes[1], side)), least_columns);
  schedule->rank = 2;
  schedule->lanes[COLUMNS] = (Lanes){PARALLEL, 0, 1, columns};
  schedule->lanes[ROWS] = (Lanes){PARALLEL, 1, 1, covering(sizes[1], tile / columns)};
}

static void tile_pointwise_for_gpu(const Target *target, Schedule *schedule, int64_t tile) {
  Schedule turned = *schedule;
  tile_as_run(schedule, schedule->layout.sides[PARALLEL].rank, tile);
  if (!bring_in_transposed_axis(&turned.layout))
    return;
  tile_as_rectangle(&turned, 4 * tile, true, 1);
  // Threads that share an element may each load it, even after another has stored to it.
  if (turned.lanes[COLUMNS].tile * turned.lanes[ROWS].tile >= GPU_THREADS &&
      tile_count(&turned, PARALLEL) <= target->max_blocks)
    *schedule = turned;
}

static void tile_pointwise_for_npu(const Target *target, Schedule *schedule, int64_t tile,
                                   bool is_flat) {
  Axes *axes = &schedule->layout.sides[PARALLEL];
  if (is_flat || axes->rank == 1) {
    tile_as_run(schedule, 1, max64(covering(axes->sizes[0], tile), target->alignment));
    return;
  }
  bool is_transposed = bring_in_transposed_axis(&schedule->layout);
  if (!is_transposed)
    bring_in_long_axis(axes, tile);
  tile_as_rectangle(schedule, tile, is_transposed || pads_rows(target, schedule->layout.loop),
                    target->alignment);
}

// Whether what is reduced lies along rows in memory, and not down columns.
static bool reduces_rows(const Layout *layout) {
  int64_t along = llabs(layout->sides[REDUCED].steps[0][layout->leader]);
  int64_t across = llabs(layout->sides[PARALLEL].steps[0][layout->leader]);
  return !across || (along && along < across);
}

// An NPU moves memory in strided boxes, so its lanes span one axis each. A GPU's span them all.
static void lay_lanes(const Target *target, Schedule *schedule) {
  Side inner = reduces_rows(&schedule->layout) ? REDUCED : PARALLEL;
  schedule->rank = 2;
  for (int dim = COLUMNS; dim <= ROWS; dim++) {
    Side side = (dim == COLUMNS) == (inner == REDUCED) ? REDUCED : PARALLEL;
    int count = blocks_loop(target) ? 1 : schedule->layout.sides[side].rank;
    schedule->lanes[dim] = (Lanes){side, 0, count, 1};
  }
}

// The order of a row's sum follows from these pieces and from its tile. So that it is the same in
// any batch, neither may depend on the number of rows.
static void split_rows(Schedule *schedule) {
  const Axes *reduced = &schedule->layout.sides[REDUCED];
  int64_t length = axes_extent(reduced, 0, reduced->rank);
  int64_t steps = length > 2 * (int64_t)LONG_ROW ? STEPS_IN_A_PIECE : STEPS_IN_A_PIECE / 2;
  // Each block of a later pass combines all the pieces, which must be little beside its own work.
  while (length > LONG_ROW && tile_count(schedule, REDUCED) > PIECES_TO_A_STEP * steps * steps)
    steps *= 2;
  if (length > LONG_ROW)
    schedule->pieces = min64(ceil_div(tile_count(schedule, REDUCED), steps),
                             MOST_PIECES / schedule->lanes[ROWS].tile);
}

// Into enough pieces to give each core work, but so few that combining them costs little.
static void split_columns(Schedule *schedule, int64_t blocks, int64_t most_partials) {
  int64_t across = tile_count(schedule, PARALLEL), steps = tile_count(schedule, REDUCED);
  if (across == DYNAMIC || steps == DYNAMIC || !across || steps < 4 * (int64_t)STEPS_IN_A_PIECE)
    return;
  int64_t pieces = min64(blocks / across, most_partials / schedule->lanes[COLUMNS].tile);
  pieces = min64(pieces, min64(steps / STEPS_IN_A_PIECE, MOST_PIECES));
  while (pieces * pieces > steps * schedule->lanes[ROWS].tile)
    pieces /= 2;
  schedule->pieces = covering(DYNAMIC, pieces); // So that few sizes need a kernel of their own.
}

static void tile_stages_for_npu(const Target *target, Schedule *schedule, int64_t tile) {
  int64_t width = lanes_extent(schedule, COLUMNS), most_columns = tile;
  bool is_rows = schedule->lanes[COLUMNS].side == REDUCED;
  // A vector instruction takes 8 aligned blocks. Beyond that, a tile had better grow downwards.
  if (!is_rows)
    most_columns =
        max64(tile / covering(lanes_extent(schedule, ROWS), tile), 8 * target->alignment);
  int64_t columns = max64(covering(width, min64(most_columns, tile)), target->alignment);
  schedule->lanes[COLUMNS].tile = columns;
  schedule->lanes[ROWS].tile = covering(lanes_extent(schedule, ROWS), tile / columns);
}

static void split(Schedule *schedule, Bounds bounds, int64_t blocks, int64_t most_partials) {
  schedule->pieces = 1;
  if (bounds.is_one_launch)
    return;
  if (schedule->lanes[COLUMNS].side == REDUCED)
    split_rows(schedule);
  else
    split_columns(schedule, blocks, most_partials);
  schedule->pieces = max64(schedule->pieces, 1);
}

static void schedule_for_gpu(const Target *target, Schedule *schedule, Bounds bounds) {
  if (!schedule->layout.loop->reduced) {
    int64_t tile = max64(covering(DYNAMIC, min64(bounds.tile, GPU_TILE)), GPU_THREADS);
    tile_pointwise_for_gpu(target, schedule, max64(tile >> bounds.halvings, GPU_THREADS));
    return;
  }
  lay_lanes(target, schedule);
  tile_stages_for_gpu(target, schedule, bounds.halvings);
  split(schedule, bounds, BLOCKS_TO_A_CORE * target->cores, MOST_PARTIALS);
  // A block that must walk its row again to store it finds it in the cache, where a walk is cheap.
  schedule->follows = schedule->pieces > 1 || !stores_elements(schedule->layout.loop);
}

static Schedule with_tile(const Target *target, Schedule schedule, Bounds bounds, int64_t tile) {
  if (!schedule.layout.loop->reduced) {
    tile_pointwise_for_npu(target, &schedule, tile, bounds.is_flat);
    return schedule;
  }
  lay_lanes(target, &schedule);
  tile_stages_for_npu(target, &schedule, tile);
  split(&schedule, bounds, schedule.most_blocks, tile);
  return schedule;
}

static int64_t lane_count(const Schedule *schedule) {
  return schedule->lanes[COLUMNS].tile * (schedule->rank > 1 ? schedule->lanes[ROWS].tile : 1);
}

// The largest tile that fits local memory.
static Schedule schedule_for_npu(const Target *target, Schedule blank, Bounds bounds) {
  int64_t tile = covering(DYNAMIC, blank.layout.loop->reduced ? LARGEST_TILE : bounds.tile);
  Schedule schedule = with_tile(target, blank, bounds, tile);
  for (int halvings = bounds.halvings; lane_count(&schedule) > target->alignment;) {
    if (local_bytes(target, &schedule) <= target->local_memory && halvings-- == 0)
      break;
    schedule = with_tile(target, blank, bounds, lane_count(&schedule) / 2);
  }
  return schedule;
}

Schedule schedule_of(const Target *target, const Layout *layout, Bounds bounds) {
  Schedule schedule = {.layout = *layout, .pieces = 1, .warps = GPU_THREADS / WARP};
  if (!blocks_loop(target)) {
    schedule.most_blocks = target->max_blocks;
    schedule_for_gpu(target, &schedule, bounds);
    return schedule;
  }
  int64_t blocks = layout->loop->reduced ? target->cores : bounds.blocks;
  schedule.most_blocks = min64(bounds.cores ? bounds.cores : blocks, target->max_blocks);
  return schedule_for_npu(target, schedule, bounds);
}
