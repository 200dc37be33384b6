// Turns loops into machine code, once for each distinct kernel in the process.
#ifndef NPU_BACKEND_CPU_JIT_H
#define NPU_BACKEND_CPU_JIT_H

#include "backend/cpu/generator.h"
#include "npu/Program.h"

const CpuFeatures *cpu_features(void);
// `modes` has the mode of each of the `count` streams. NULL if LLVM fails.
CpuFunction *jit_function(const Loop *loop, Widths widths, const uint8_t *modes, int count);
void jit_statistics(NpuStatistics *statistics);

#endif
