// Convolutions of 3 by 3 in f32, with no stride or dilation, in 4 multiplications for each 9.
#ifndef NPU_BACKEND_CPU_PRODUCTS_WINOGRAD_H
#define NPU_BACKEND_CPU_PRODUCTS_WINOGRAD_H

#include "npu/Products.h"

bool winograd_pays(const NpuConvolution *given);
// The image and the result are channels-last. False if memory runs out, or if the result is not
// finite: the method subtracts, so it would turn an infinity into NaN.
bool winograd_convolve(const NpuConvolution *given);

#endif
