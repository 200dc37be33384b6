// The tile and the warps of a kernel that reduces on a GPU. The figures were measured on an H100,
// with benchmarks/reductions.py.
#include "schedule/tiling.h"

#include "kernel/stages.h"

enum {
  WARP_TILE = 32 * WARP, // With less, a GPU cannot start blocks as fast as they end.
  GPU_ROW = 16384,       // The most elements of all inputs that stay in a block's registers.
  GPU_STEP = 4096,       // A tile of a longer row.
  GPU_COLUMNS = 64,      // Whole cache lines, where columns are summed.
  NARROW = 16,           // A sector of half types.
  SHORT_COLUMN = 4096,   // Up to here, one block may sum it.
};

static int inputs_along_rows(const Schedule *schedule) {
  int count = 0;
  for (int input = 0; input < schedule->layout.loop->inputs.count; input++)
    count += (int)(stream_dims(schedule, input) >> COLUMNS & 1);
  return count;
}

static int warps_for(int64_t lanes, int64_t lanes_to_a_thread) {
  return (int)covering(lanes / (lanes_to_a_thread * WARP), 32);
}

// Whether each dense row starts on the widest load's boundary, and the device's compiler can tell.
static bool keeps_alignment(const Target *target, const Layout *layout, int64_t length) {
  int64_t least_bytes = target->alignment;
  for (int operand = 0; operand < loop_operand_count(layout->loop); operand++) {
    const Access *access = loop_operand(layout->loop, operand);
    if (!is_per_row(layout->loop, access))
      least_bytes = min64(least_bytes, TYPES[access->type].bytes);
  }
  if (loop_row_elements(layout->loop) == DYNAMIC)
    least_bytes = 1;
  return length != DYNAMIC && length * least_bytes % target->alignment == 0;
}

// Such as a matrix times a vector: rows of several inputs give a number each.
static bool is_product(const Schedule *schedule) {
  const Loop *loop = schedule->layout.loop;
  bool sums_products = false;
  FOR_EACH (node, loop->body.nodes)
    sums_products |=
        node->op == OP_REDUCE && node_at(&loop->body, node->operands[0])->op == OP_MULF;
  return sums_products && !stores_elements(loop) && inputs_along_rows(schedule) > 1;
}

static bool divides_elements(const Loop *loop) {
  Staging staging = loop_staging(loop->body.arena, loop);
  FOR_EACH (node, loop->body.nodes)
    if (node->op == OP_DIVF && staging.varies[node->operands[0]])
      return true;
  return false;
}

// What a block takes of a row at one time.
typedef struct {
  int64_t columns, to_a_thread;
} RowTile;

static RowTile choose_row_tile(const Schedule *schedule, int64_t length) {
  if (length == DYNAMIC)
    return (RowTile){GPU_STEP, 16};
  if (length > LONG_ROW)
    return (RowTile){GPU_TILE, 8};
  int64_t columns = covering(length, inputs_along_rows(schedule) > 3 ? GPU_ROW / 2 : GPU_ROW);
  // Rows that are walked again get large blocks, so that fewer of them compete for the cache.
  if (length > columns)
    return stores_elements(schedule->layout.loop) ? (RowTile){2 * (int64_t)GPU_STEP, 8}
                                                  : (RowTile){GPU_STEP / 2, 4};
  bool is_padded = 4 * length <= 3 * columns;
  // Spare lanes would divide too, in a block so large that few fit a core.
  if (columns > GPU_STEP && is_padded && schedule->pads_with_ones && !is_product(schedule))
    return (RowTile){GPU_TILE, 8};
  bool is_wide = columns > GPU_STEP || (columns > WARP_TILE && is_padded) ||
                 (columns < WARP_TILE && schedule->ignores_alignment);
  return (RowTile){columns, is_wide ? 32 : 16};
}

// The order of a sum follows from how a tile lies over the threads. So nothing here may depend on
// the number of rows, and a lone row is laid out as one of many.
static void tile_rows_for_gpu(const Target *target, Schedule *schedule, int halvings) {
  Layout *layout = &schedule->layout;
  int64_t length = lanes_extent(schedule, COLUMNS);
  schedule->ignores_alignment = !keeps_alignment(target, layout, length);
  RowTile tile = choose_row_tile(schedule, length);
  int64_t columns = max64(tile.columns >> halvings, min64(tile.columns, WARP));
  bool is_whole = length != DYNAMIC && length <= columns;
  int64_t rows = is_whole ? max64(WARP_TILE / columns, 1) : 1;
  schedule->lanes[COLUMNS].tile = columns;
  schedule->lanes[ROWS].tile = rows;
  schedule->warps = warps_for(columns * rows, tile.to_a_thread);
  if (is_whole && columns >= GPU_TILE && is_product(schedule)) {
    schedule->lanes[ROWS].tile = rows = columns <= 2 * (int64_t)GPU_TILE ? 2 : 1;
    schedule->warps = warps_for(columns, 32);
  }
  Axes *parallel = &layout->sides[PARALLEL];
  for (int operand = 0;
       rows > 1 && parallel->origins[0] < 0 && operand < loop_operand_count(layout->loop);
       operand++)
    if (!is_per_row(layout->loop, loop_operand(layout->loop, operand)))
      parallel->steps[0][operand] = WARP_TILE;
}

static void tile_columns_for_gpu(const Target *target, Schedule *schedule, int halvings) {
  int64_t tile = 2 * (int64_t)GPU_TILE >> halvings;
  int64_t rows = covering(lanes_extent(schedule, ROWS), tile / GPU_COLUMNS);
  int64_t columns = covering(lanes_extent(schedule, COLUMNS), tile / rows);
  schedule->lanes[COLUMNS].tile = columns;
  schedule->lanes[ROWS].tile = rows = covering(lanes_extent(schedule, ROWS), tile / columns);
  schedule->warps = warps_for(columns * rows, 8);
  int64_t length = lanes_extent(schedule, ROWS), across = tile_count(schedule, PARALLEL);
  if (length == DYNAMIC || length <= rows || length > SHORT_COLUMN || across == DYNAMIC ||
      across > 2 * target->cores)
    return;
  // Blocks are few and short: narrow ones that load all at once beat a loop, or a second launch.
  int64_t width = lanes_extent(schedule, COLUMNS) < NARROW * target->cores ? NARROW / 2 : NARROW;
  schedule->lanes[COLUMNS].tile = columns = min64(columns, width);
  int64_t innermost = axes_of(schedule, COLUMNS)->sizes[0];
  if (innermost != DYNAMIC && innermost % columns == 0) // What follows the others is then a vector.
    schedule->lanes[COLUMNS].count = 1;
  schedule->lanes[ROWS].tile = rows =
      covering(length, (2 * (int64_t)GPU_ROW >> halvings) / columns);
  schedule->warps = warps_for(columns * rows, columns * rows > GPU_ROW / 2 ? 32 : 16);
}

void tile_stages_for_gpu(const Target *target, Schedule *schedule, int halvings) {
  schedule->pads_with_ones = divides_elements(schedule->layout.loop);
  if (schedule->lanes[COLUMNS].side == REDUCED)
    tile_rows_for_gpu(target, schedule, halvings);
  else
    tile_columns_for_gpu(target, schedule, halvings);
}
