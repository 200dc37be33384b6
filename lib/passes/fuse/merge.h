// Joins a loop that reduces with one before, after or beside it.
#ifndef NPU_PASSES_FUSE_MERGE_H
#define NPU_PASSES_FUSE_MERGE_H

#include "kernel/loop.h"

// One loop with the outputs of both; `second` may read those of `first`. NULL unless they have the
// same rows, and each value that one hands to the other is read at the step that computes it.
//
// If nothing else needs the outputs of `first`, it may be run several times, as for repeated heads.
Loop *loop_merge(Sizes *sizes, const Loop *first, const Loop *second, bool may_repeat_first);

// The same for two loops with equal extents, whose first results are then written side by side.
Loop *loop_merge_companions(Sizes *sizes, const Loop *first, const Loop *second);

#endif
