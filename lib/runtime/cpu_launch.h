// Runs a loop on the CPU, on operands of any strides.
#ifndef NPU_RUNTIME_CPU_LAUNCH_H
#define NPU_RUNTIME_CPU_LAUNCH_H

#include "emit/cpu_kernel.h"

#include <stdatomic.h>

#define DIVISION_BY_ZERO "integer division by zero (ZeroDivisionError)"

typedef struct Variant {
  struct Variant *next;
  CpuFunction *function;
  int lanes;
  uint8_t modes[];
} Variant;

typedef struct {
  const Loop *loop; // Its MLIR handles are not used.
  int least_lanes, most_lanes, operand_count, stream_count;
  int counted[NPU_MAX_RANK];
  int64_t cost;                // Of one element, in sixteenths of a cycle.
  _Atomic(Variant *) variants; // Compiled for each mix of stream modes when it first comes.
} CpuKernel;

// Copies the loop into the arena.
CpuKernel *cpu_kernel_create(Arena *arena, const Loop *loop);
void cpu_kernel_destroy(CpuKernel *kernel);

// `operands` has the loop's inputs, then its outputs. Unless `may_overlap`, no output shares memory
// with another operand. Returns NULL, or what went wrong.
const char *cpu_launch(CpuKernel *kernel, const NpuTensor *const *operands, bool may_overlap);

#endif
