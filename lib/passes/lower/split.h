#ifndef NPU_PASSES_LOWER_SPLIT_H
#define NPU_PASSES_LOWER_SPLIT_H

#include "passes/job.h"

// Replaces a loop on tensors with a chain of loops that are each within the target's limits.
void split_loop(Job *job, const Loop *loop);

#endif
