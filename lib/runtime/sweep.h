// The loops of one launch, after they are sorted and joined, and the walk over them.
#ifndef NPU_RUNTIME_SWEEP_H
#define NPU_RUNTIME_SWEEP_H

#include "analysis/fit.h"
#include "runtime/cpu_launch.h"

enum { MAX_STREAMS = MAX_KERNEL_NODES + MAX_KERNEL_ARGUMENTS, SWEEP_FAILED = 4 };

typedef struct {
  CpuKernel *kernel;
  int lanes;
  int rank; // At least 2: columns, rows, and then outer loops.
  int64_t sizes[NPU_MAX_RANK];
  char **data;                  // For each stream.
  int64_t *steps[NPU_MAX_RANK]; // For each loop and stream, in bytes; a counter's are in units.
  uint8_t *bytes;               // Of an element of each stream; 0 for a counter.
  bool in_place;                // An output is also an input, so no element may be computed twice.
} LoopNest;

// Returns the kernel's faults, or SWEEP_FAILED.
int sweep(const LoopNest *nest);

#endif
