// Launches a loaded kernel through CUDA's driver, which is found at run time.
#ifndef NPU_EXTENSION_DEVICE_CUDA_H
#define NPU_EXTENSION_DEVICE_CUDA_H

#include <stdint.h>

typedef struct {
  int64_t function, blocks, threads, shared_bytes;
} CudaKernel;

// The device's primary context, which PyTorch and Triton use too; or NULL. Needs the GIL.
void *cuda_context(int index);
// Returns NULL, or the driver's word for what went wrong.
const char *cuda_launch(void *context, const CudaKernel *kernel, void *stream, void **parameters);

#endif
