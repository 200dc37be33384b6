// What a block does on each of its walks along a row that is longer than a tile. Passes count from
// 1. A pass computes anew all that varies along the row, and takes the rest from those before it.
#ifndef NPU_SCHEDULE_PASSES_H
#define NPU_SCHEDULE_PASSES_H

#include "kernel/stages.h"

// A sum of exp(x - shift), or the position of the largest x, need not wait for that largest. Each
// lane goes by its own largest so far, and is put right at the end.
typedef struct {
  int leader; // The reduction that picks an x, or NO_NODE if this node follows none.
  int step;   // For a position: each element's own. Else NO_NODE.
  int goal;   // The row's value that the lanes are put right for: the shift, or the largest.
} Follower;

typedef struct {
  const Loop *loop;
  Staging staging;
  const bool *needed;
  Follower *followers; // For each node.
  int count;
  int storing; // The pass that stores for each element, or 0.
} Passes;

Passes passes_of(Arena *arena, const Loop *loop, bool may_follow);

// Whether a node is a reduction that is needed, and does more than count a row's steps.
bool is_reduction(const Passes *passes, int node);
static inline bool reduces_in(const Passes *passes, int node, int pass) {
  return is_reduction(passes, node) && passes->staging.after[node] == pass;
}
static inline bool is_follower(const Passes *passes, int node) {
  return passes->followers[node].leader != NO_NODE;
}
// What a row's value is computed from, as far as the reductions.
const bool *nodes_of_value(Arena *arena, const Passes *passes, int node);
// The nodes that a pass uses, and those that the outputs for each row do.
const bool *nodes_of_pass(Arena *arena, const Passes *passes, int pass);
const bool *nodes_of_row_outputs(Arena *arena, const Passes *passes);

#endif
