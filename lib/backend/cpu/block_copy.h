// Strided copies, for the operands that a kernel cannot stream.
#ifndef NPU_BACKEND_CPU_BLOCK_COPY_H
#define NPU_BACKEND_CPU_BLOCK_COPY_H

#include "support/arena.h"

// A block of rows and columns. Steps are in bytes.
typedef struct {
  char *data;
  int64_t row_step, column_step;
} Block;

void block_copy(Block to, Block from, int64_t rows, int64_t columns, int bytes);
// Copies only if `to` is dense along its rows and `from` down its columns, for a vector at least.
bool transpose(Block to, Block from, int64_t rows, int64_t columns, int bytes);

#endif
