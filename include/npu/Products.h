// Matrix products, attention and convolutions on the CPU, in f32 or bf16. They accumulate in f32,
// keep no copy of an operand, and give the same bits at any count of threads.
//
// A function that returns false leaves the work to a library: it takes no such operands, or memory
// ran out. The result may then hold anything.
#ifndef NPU_PRODUCTS_H
#define NPU_PRODUCTS_H

#include "npu/Tensor.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// Whether this CPU is one on which they beat the libraries: AMD's, with AVX-512.
NPU_API bool npuHasProducts(void);

// result = left * right + addend, for matrices or batches of them. The addend may be NULL, may be
// broadcast along all but its rows, and is the only operand that may be the result too.
NPU_API bool npuMultiply(const NpuTensor *result, const NpuTensor *left, const NpuTensor *right,
                         const NpuTensor *addend);

// Tensors are [batch, head, position, feature]. Several heads of the query may share a key's.
typedef struct {
  const NpuTensor *result, *logSumExp; // The second is f32, and has no features.
  const NpuTensor *query, *key, *value;
  const NpuTensor *mask; // Added to the scores; may be NULL.
  float scale;
  bool isCausal; // Whether query i sees only the keys up to i.
} NpuAttention;

// Scaled dot-product attention. It also declines scores that are NaN or overflow.
NPU_API bool npuAttend(const NpuAttention *attention);

// In two dimensions. Tensors are [item, channel, y, x], with any strides.
typedef struct {
  const NpuTensor *result, *image, *weight;
  const NpuTensor *bias; // May be NULL.
  int64_t stride[2], padding[2], dilation[2];
  int64_t groups; // One, or one for each channel.
} NpuConvolution;

// Each may also decline numbers that are not finite.
NPU_API bool npuConvolve(const NpuConvolution *convolution);
// Each reads the result's gradient from `result`, and writes another to the operand that it names.
// There is no bias.
NPU_API bool npuConvolveToImage(const NpuConvolution *convolution);
NPU_API bool npuConvolveToWeight(const NpuConvolution *convolution);

#ifdef __cplusplus
}
#endif

#endif
