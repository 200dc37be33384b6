// A loop that the CPU can run, with the code that has been compiled for it so far.
#ifndef NPU_BACKEND_CPU_KERNEL_H
#define NPU_BACKEND_CPU_KERNEL_H

#include "backend/cpu/generator.h"
#include "kernel/fit.h"

#include <stdatomic.h>

enum { MAX_STREAMS = MAX_KERNEL_NODES + MAX_KERNEL_ARGUMENTS, MOST_UNROLLED = 4 };

typedef struct {
  const Loop *loop; // Its MLIR handles only tell operands apart.
  int least_lanes, most_lanes, operand_count, stream_count;
  int counted[NPU_MAX_RANK];
  int64_t cost;       // Of one element, in sixteenths of a cycle.
  int copies;         // Of each output, in a row: the size of the axis that was unrolled, or 1.
  const int *origins; // If one was, the number that each operand had.
  struct StagePlan
      *plans[2]; // If it reduces: one that keeps nothing for each element, and one that may.
  // Both are made when a launch first needs them.
  _Atomic(struct Variant *) variants;
  _Atomic(struct Unrolled *) unrolled;
} CpuKernel;

// Copies the loop into the arena.
CpuKernel *cpu_kernel_create(Arena *arena, const Loop *loop);
void cpu_kernel_destroy(CpuKernel *kernel);

static inline int table_mode(const char *stream) {
  const NpuTensor *table = (const NpuTensor *)stream;
  return table->strides[table->rank - 1] == 1 ? STREAM_DENSE : STREAM_UNIFORM;
}
// A counter's value is kept as an address, so this cannot be pointer arithmetic.
static inline char *offset_by(const char *data, int64_t bytes) {
  return (char *)((uintptr_t)data + (uintptr_t)bytes);
}

// NULL if LLVM fails.
CpuFunction *kernel_function(CpuKernel *kernel, Widths widths, const uint8_t *modes);
// The kernel that takes all `size` steps of one axis at once; NULL if that would be too large.
CpuKernel *kernel_unrolled(CpuKernel *kernel, int counter, int size);
ScalarFallback scalar_fallback;

#endif
