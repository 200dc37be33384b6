// Joins a loop that reduces with one before, after or beside it.
#ifndef NPU_PASSES_FUSE_MERGE_H
#define NPU_PASSES_FUSE_MERGE_H

#include "kernel/loop.h"

// One loop with the outputs of both; `second` may read those of `first`. NULL unless they have the
// same rows, and each value that one hands to the other is read at the step that computes it.
Loop *loop_merge(Sizes *sizes, const Loop *first, const Loop *second);

#endif
