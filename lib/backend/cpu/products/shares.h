// Shares the parts of a result among threads. No sum is split, so their count changes no bit.
#ifndef NPU_BACKEND_CPU_PRODUCTS_SHARES_H
#define NPU_BACKEND_CPU_PRODUCTS_SHARES_H

#include "backend/cpu/products/tiles.h"

// `batch` results, each of `rows` by `columns`.
typedef struct {
  int64_t batch, rows, columns, depth;
  int64_t most_rows;   // Of a part.
  size_t extra_bytes;  // What each thread needs after its Scratch.
  const void *context; // For `run`.
  void (*run)(const void *context, int64_t item, Part part, Scratch *scratch);
  bool has_fixed_parts; // The order of a sum depends on the part that its row is in.
} Shares;

// False if memory runs out.
bool run_shares(const Shares *shares);

#endif
