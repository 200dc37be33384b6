// Decides where each kernel writes.
#ifndef NPU_PASSES_DESTINATIONS_H
#define NPU_PASSES_DESTINATIONS_H

#include "passes/job.h"

bool becomes_kernel(const Job *job, const Loop *loop);

// Sets `init` on the outputs of each such loop: a memref that the result was to be copied into, or
// a tensor that is no longer needed. An output that keeps a null `init` needs a new allocation.
void choose_destinations(Job *job);

#endif
