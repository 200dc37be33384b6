// What a block does on each of its walks along a row that is longer than a tile. Passes count from
// 1. A pass computes anew all that varies along the row, and takes the rest from those before it.
#ifndef NPU_SCHEDULE_PASSES_H
#define NPU_SCHEDULE_PASSES_H

#include "kernel/stages.h"

typedef struct {
  const Loop *loop;
  Staging staging;
  const bool *needed;
  int count;
  int storing; // The pass that stores for each element, or 0.
} Passes;

Passes passes_of(Arena *arena, const Loop *loop);

// Whether a node is a reduction that is needed, and does more than count a row's steps.
bool is_reduction(const Passes *passes, int node);
static inline bool reduces_in(const Passes *passes, int node, int pass) {
  return is_reduction(passes, node) && passes->staging.after[node] == pass;
}
// The nodes that a pass uses, and those that the outputs for each row do.
const bool *nodes_of_pass(Arena *arena, const Passes *passes, int pass);
const bool *nodes_of_row_outputs(Arena *arena, const Passes *passes);

#endif
