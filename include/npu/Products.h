// Matrix products on the CPU, in f32 or bf16. They accumulate in f32, keep no copy of an operand,
// and give the same bits at any count of threads.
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

#ifdef __cplusplus
}
#endif

#endif
