// Tensors as MLIR literals, such as `dense<[1.0, 2.0]> : tensor<2xf32>` and `0.5 : f64`.
#ifndef NPU_RUNTIME_LITERAL_H
#define NPU_RUNTIME_LITERAL_H

#include "support/ir.h"

// Copies a number, or dense elements, into the arena; a splat has strides of 0. Fails for the rest.
bool tensor_of_attribute(Arena *arena, MlirAttribute attribute, NpuTensor *tensor);
void print_literal(Text *text, const NpuTensor *tensor, bool is_scalar);

#endif
