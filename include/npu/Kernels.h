// A program's kernels as Python source, for an NpuDevice that runs them through Triton.
// `messages`, and the text that is returned, are as in npu/Program.h.
#ifndef NPU_KERNELS_H
#define NPU_KERNELS_H

#include "npu/Program.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct NpuKernels NpuKernels;

// Lowers the source as npuCompile does, so the kernels have the numbers that `launch` is given.
// NULL after an error.
NPU_API NpuKernels *npuKernelsRead(const NpuSource *source, char **messages);
NPU_API void npuKernelsDestroy(NpuKernels *kernels);

// A kernel writes only the arguments from this one on. -1 if there is no such kernel.
NPU_API int npuFirstDestination(const NpuKernels *kernels, int kernel);

typedef struct {
  int kernel;
  const NpuTensor *const *arguments; // Only their ranks, sizes and strides are read.
  int argumentCount;
  int cores;    // That the device has, or 0 for the target's figure.
  int halvings; // Of the tile, after the device's compiler has refused larger ones.
  // With CUDA's dependent launch, a kernel starts before the last has ended, and then waits for it.
  // Until then it may load these arguments, a bit for each, which no such kernel may write.
  bool overlaps;
  uint64_t steadyArguments;
} NpuLaunch;

// A module whose last definition, `run`, launches the kernel on arguments that are laid out like
// these. Only that definition holds dynamic sizes. NULL if the arguments do not suit the kernel.
NPU_API char *npuKernelInTriton(const NpuKernels *kernels, const NpuLaunch *launch,
                                char **messages);
// A module whose `run` does the same work in PyTorch's own ops. NULL if there is no such kernel.
NPU_API char *npuKernelInPyTorch(const NpuKernels *kernels, int kernel);

#ifdef __cplusplus
}
#endif

#endif
