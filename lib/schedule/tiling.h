// What the files that choose tiles share.
#ifndef NPU_SCHEDULE_TILING_H
#define NPU_SCHEDULE_TILING_H

#include "schedule/schedule.h"

enum {
  WARP = 32,
  GPU_THREADS = 4 * WARP,
  GPU_TILE = 8 * GPU_THREADS, // One 16-byte load of a half type for each thread.
  LONG_ROW = 65536,           // Beyond this, blocks share a row.
};

// The least power of two that covers a size, up to `most`.
static inline int64_t covering(int64_t size, int64_t most) {
  int64_t tile = 1;
  while (2 * tile <= most && (size == DYNAMIC || tile < size))
    tile *= 2;
  return tile;
}

static inline int64_t lanes_extent(const Schedule *schedule, int dim) {
  return axes_extent(axes_of(schedule, dim), schedule->lanes[dim].first,
                     schedule->lanes[dim].count);
}

// Its lanes are laid.
void tile_stages_for_gpu(const Target *target, Schedule *schedule, int halvings);

#endif
