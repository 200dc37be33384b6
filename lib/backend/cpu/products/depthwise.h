// Convolutions in which each channel has a filter of its own. Both images are channels-last. Each
// function returns false if memory runs out.
#ifndef NPU_BACKEND_CPU_PRODUCTS_DEPTHWISE_H
#define NPU_BACKEND_CPU_PRODUCTS_DEPTHWISE_H

#include "npu/Products.h"

bool depthwise_convolve(const NpuConvolution *given);
// Writes the weight's gradient, from the result's.
bool depthwise_correlate(const NpuConvolution *given);

#endif
