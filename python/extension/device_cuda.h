// Launches a loaded kernel through CUDA's driver, which is found at run time.
#ifndef NPU_EXTENSION_DEVICE_CUDA_H
#define NPU_EXTENSION_DEVICE_CUDA_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  int64_t function, blocks, threads, shared_bytes;
} CudaKernel;

// The device's primary context, which PyTorch and Triton use too; or NULL. Needs the GIL.
void *cuda_context(int index);
// Whether this thread's kernels may start while the one before still runs. Each must wait for it.
extern _Thread_local bool cuda_overlaps;
// Returns NULL, or the driver's word for what went wrong.
const char *cuda_launch(void *context, const CudaKernel *kernel, void *stream, void **parameters);

#endif
