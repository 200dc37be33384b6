// Turns loops into machine code, once for each distinct kernel in the process.
#ifndef NPU_RUNTIME_JIT_H
#define NPU_RUNTIME_JIT_H

#include "emit/cpu_kernel.h"
#include "npu/Program.h"

const CpuFeatures *cpu_features(void);
// `modes` has the mode of each of the `count` streams. NULL if LLVM fails.
CpuFunction *jit_function(const Loop *loop, int lanes, const uint8_t *modes, int count);
void jit_statistics(NpuStatistics *statistics);

#endif
