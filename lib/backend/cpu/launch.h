// Runs a loop on the CPU, on operands of any strides.
#ifndef NPU_BACKEND_CPU_LAUNCH_H
#define NPU_BACKEND_CPU_LAUNCH_H

#include "backend/cpu/kernel.h"

#define DIVISION_BY_ZERO "integer division by zero (ZeroDivisionError)"

// `operands` has the loop's inputs, then its outputs. Unless `may_overlap`, no output shares memory
// with another operand. Returns NULL, or what went wrong.
const char *cpu_launch(CpuKernel *kernel, const NpuTensor *const *operands, bool may_overlap);

#endif
