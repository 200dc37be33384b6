// Matrix products and convolutions in linalg: `c += a * b` over some axes, where each index of each
// operand is a sum of multiples of the axes' counters.
#ifndef NPU_BACKEND_CPU_PRODUCT_H
#define NPU_BACKEND_CPU_PRODUCT_H

#include "support/ir.h"

enum { PRODUCT_OPERANDS = 3 };

typedef struct {
  NpuType type;
  int rank;
  int64_t factors[NPU_MAX_RANK][NPU_MAX_RANK]; // Of each axis, in each index.
} ProductOperand;

typedef struct {
  int rank;
  ProductOperand operands[PRODUCT_OPERANDS]; // a, b and c.
  struct {
    int operand, dim;
  } extents[NPU_MAX_RANK]; // Where each axis finds its size.
} Product;

// NULL unless the op is such a product, of f32, f16 or bf16 into f32.
const Product *product_read(Arena *arena, MlirOperation op);
// Adds to the third tensor. Returns an error, or NULL.
const char *product_run(const Product *product, const NpuTensor *const *tensors);

#endif
