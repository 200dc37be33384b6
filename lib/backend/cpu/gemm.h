// One matrix multiplication in f32.
#ifndef NPU_BACKEND_CPU_GEMM_H
#define NPU_BACKEND_CPU_GEMM_H

#include "support/arena.h"

typedef struct {
  float *data;
  int64_t rows, columns, row_step, column_step; // Steps are in elements.
} Matrix;

// Whether its rows, or its columns, are dense and do not overlap.
bool is_plain_matrix(Matrix matrix);
// Adds a * b to c, all of them plain. False if memory runs out.
bool gemm(Matrix a, Matrix b, Matrix c);

#endif
