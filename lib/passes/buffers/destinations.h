// Decides where each kernel writes.
#ifndef NPU_PASSES_BUFFERS_DESTINATIONS_H
#define NPU_PASSES_BUFFERS_DESTINATIONS_H

#include "passes/job.h"

bool becomes_kernel(const Job *job, const Loop *loop);

// These set `init` on the outputs of such loops. An output that keeps a null one needs an
// allocation.
bool store_directly(Job *job);
void reuse_buffers(Job *job);

// What the two share.

// The same for values that share memory. Memory that may overlap any other has ANY_MEMORY.
const void *memory_key(const Job *job, MlirValue value);
extern const char ANY_MEMORY[];
// Whether the op names memory without touching it.
bool is_view_step(MlirOperation op);
// Maps the key of each operand that the step touches to the step.
void record_uses(Job *job, Map *map, const Step *step);

#endif
