// The parts of --npu-concretize-allocs that later passes repeat, so that each works alone.
#ifndef NPU_PASSES_CONCRETIZE_H
#define NPU_PASSES_CONCRETIZE_H

#include "passes/job.h"

// Writes graph ops, and arith or math ops on tensors, as linalg. Returns whether there were any.
bool write_stale_loops(Job *job);
// Turns each tensor.empty into npu.alloc.
bool concretize_empties(Job *job);

#endif
