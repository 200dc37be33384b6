// Computes on the host what is the same in each step of a loop, and a kernel cannot take.
#ifndef NPU_PASSES_LEGALIZE_HOIST_H
#define NPU_PASSES_LEGALIZE_HOIST_H

#include "passes/job.h"

// Whether an input is a 0-D host tensor, or a scalar of a type that the target cannot pass.
bool reads_unpassable_scalar(const Job *job, const Loop *loop);
// The host ops are built at once; if the loop is not used after all, they are swept as dead.
Loop *hoist_loop(Job *job, const Loop *loop);

#endif
