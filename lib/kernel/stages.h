// What a loop with reduced axes computes, and in which order. A row is all the steps that share
// their parallel counters, and a stage is one walk along it.
#ifndef NPU_KERNEL_STAGES_H
#define NPU_KERNEL_STAGES_H

#include "kernel/loop.h"

typedef struct {
  bool *varies; // For each node: whether it differs along a row.
  int *after;   // For each node: how many stages must end before it is known.
  int count; // Of the stages that reduce. Stage s feeds the reductions that are known after s + 1.
} Staging;

Staging loop_staging(Arena *arena, const Loop *loop);

// The axes that an access depends on, as a bit for each.
static inline unsigned access_axes(const Access *access) { return axes_through(access->map, ~0U); }
// Whether an access is the same all along a row.
static inline bool is_per_row(const Loop *loop, const Access *access) {
  return !(access_axes(access) & loop->reduced);
}

// Whether some output has a value for each step of a row.
bool stores_elements(const Loop *loop);

// A dimension of an operand, counted as loop_operand does.
typedef struct {
  int operand, dim;
} Extent;

// Where an axis's size is at run time; the operand is -1 if none has it. One does for each `?`
// axis.
Extent loop_extent(const Loop *loop, int axis);
// Whether an input has the size of each reduced `?` axis, so that any output may be dropped.
bool has_extents(const Loop *loop);
// Keeps an input of `from`, unread, for each `?` axis that no operand of its copy has the size of.
void keep_extents(Loop *copy, const Loop *from);

// Whether a reduction only counts the steps of a row, as a mean along a `?` axis needs.
bool counts_steps(const Body *body, const Node *reduction);

#endif
