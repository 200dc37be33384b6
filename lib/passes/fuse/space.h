// Boxes of axes that visit the same elements in the same order, such as 6x4 and 2x12.
#ifndef NPU_PASSES_FUSE_SPACE_H
#define NPU_PASSES_FUSE_SPACE_H

#include "kernel/loop.h"

typedef struct {
  int rank;
  const Size *sizes;
} Space;

// The coarsest box that both divide into, such as 2x3x4. `?` sizes pair up in order.
bool space_refine(Arena *arena, Space a, Space b, Space *refined);
// The counters of `coarse` in terms of those of `fine`, which refines it.
IndexMap space_counters(Arena *arena, Space coarse, Space fine);

#endif
