// The first half of scheduling, for every back end: how far each operand moves along each axis, and
// the fewest axes that make the same moves.
//
// A stream is an operand, or an axis's counter. `steps[axis][stream]` is one step's move.
#ifndef NPU_SCHEDULE_AXES_H
#define NPU_SCHEDULE_AXES_H

#include "kernel/loop.h"

// Adds to the stream's steps, in units of which an element has `unit`, and sets `start` to where it
// begins. Returns whether each index stays inside the tensor, if no size is 0.
bool place_operand(IndexMap map, const NpuTensor *tensor, int64_t unit, const int64_t *sizes,
                   int64_t *const *steps, int stream, int64_t *start);

// Drops the axes of size 1, sorts the rest by the steps of the stream `leader`, innermost first,
// and joins each axis to the one before if it continues it in every stream. Returns the new rank.
// A joined axis keeps the steps of its innermost part. `parts` may be NULL; it has a set for each
// axis, and a joined axis gets the union.
int join_axes(int rank, int64_t *sizes, int64_t **steps, unsigned *parts, int stream_count,
              int leader);

#endif
