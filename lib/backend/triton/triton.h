// Prints kernels in Triton, each for one layout of its operands.
#ifndef NPU_BACKEND_TRITON_TRITON_H
#define NPU_BACKEND_TRITON_TRITON_H

#include "backend/device_module.h"
#include "schedule/schedule.h"

// A Python module whose last definition, `run`, launches the kernel on these arguments. The text
// before it holds no dynamic size. Returns NULL, or why the arguments do not suit the kernel.
const char *emit_triton_launch(const Target *target, const DeviceKernel *kernel,
                               const NpuTensor *const *arguments, Bounds bounds, Text *text);
// A Python module whose `run` does the kernel's work in PyTorch's own ops, on any arguments.
void emit_torch_form(const Target *target, const DeviceKernel *kernel, Text *text);

#endif
