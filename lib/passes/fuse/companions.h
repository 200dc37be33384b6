// Loops that share no operand, but whose results one op of the host takes together, as attention
// takes queries, keys and values. In one kernel they save a launch, and no result waits longer.
#ifndef NPU_PASSES_FUSE_COMPANIONS_H
#define NPU_PASSES_FUSE_COMPANIONS_H

#include "kernel/loop.h"

// The op that takes the loop's first result, or null. That result must lie in memory by rows, or
// one of two companions might be written across its memory.
MlirOperation taker_of(const Loop *loop);
// Equal for loops that can be companions.
int64_t companion_key(const Loop *loop);
// Whether their first results surely have as many elements.
bool have_equal_extents(const Loop *a, const Loop *b);
// Lists the axes in the order in which the first result has them. Fails if it lacks one.
bool axes_of_first_result(const Loop *loop, int axes[NPU_MAX_RANK]);

#endif
