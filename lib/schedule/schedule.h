// The second half of scheduling, for devices: the tile that a block works on at one time.
//
// A tile has columns, and may have rows. Each of the two spans some joined axes, taken as one; a
// block steps through the other axes one element at a time. In a staged kernel one of the two is
// reduced, and a block walks along it once for each pass, unless one tile holds all of it.
#ifndef NPU_SCHEDULE_SCHEDULE_H
#define NPU_SCHEDULE_SCHEDULE_H

#include "schedule/layout.h"
#include "target/target.h"

enum { COLUMNS, ROWS };

typedef struct {
  Side side;
  int first, count; // Of that side's axes.
  int64_t tile;     // A power of two.
} Lanes;

typedef struct {
  Layout layout;
  int rank; // 1 if there are only columns.
  Lanes lanes[2];
  // Above 1, so many blocks share what is reduced, and leave partial results for the next launch.
  int64_t pieces;
  // Rows are of a length that misaligns some of them, so none may be loaded as if it were aligned.
  bool ignores_alignment;
  bool follows; // Whether it has the followers of passes.h.
  // A GPU takes a slow path to divide 0, so spare lanes load ones.
  bool pads_with_ones;
  int warps;
  int64_t most_blocks; // Where blocks loop over tiles.
} Schedule;

typedef struct {
  int64_t tile, blocks; // What the kernel was lowered with.
  int64_t cores;        // Of the device at hand, or 0 for the target's.
  int halvings;         // Of the tile, after the device's compiler has refused larger ones.
  bool is_flat;         // A pointwise tile may have no rows.
  bool is_one_launch;   // No block may wait for another's result.
  bool overlaps;        // As NpuLaunch has these two.
  uint64_t steady_arguments;
} Bounds;

// A GPU schedules any number of blocks. Other chips get a block a core, which loops over tiles.
static inline bool blocks_loop(const Target *target) { return target->max_blocks < INT32_MAX; }

// The layout's loop must be in the ops that the back end prints.
Schedule schedule_of(const Target *target, const Layout *layout, Bounds bounds);

static inline const Axes *axes_of(const Schedule *schedule, int dim) {
  return &schedule->layout.sides[schedule->lanes[dim].side];
}
// The dimension of a staged kernel's tile that is on this side.
static inline int dim_on(const Schedule *schedule, Side side) {
  return schedule->lanes[COLUMNS].side == side ? COLUMNS : ROWS;
}
// The first of a side's axes that no lanes span.
int first_outer_axis(const Schedule *schedule, Side side);
// How many tiles cover a side, or DYNAMIC.
int64_t tile_count(const Schedule *schedule, Side side);
// The dimensions of the tile that a stream, or each node, varies along: a bit for each.
unsigned stream_dims(const Schedule *schedule, int stream);
unsigned *node_dims(Arena *arena, const Schedule *schedule);

// Whether an op of the loop pads a tile of several rows to as many as the alignment has bytes.
bool pads_rows(const Target *target, const Loop *loop);
// Bytes of local memory that the device's compiler will need.
int64_t local_bytes(const Target *target, const Schedule *schedule);

#endif
