// Products with few rows, which are bound by the memory that holds the right factor.
#ifndef NPU_BACKEND_CPU_PRODUCTS_FEW_ROWS_H
#define NPU_BACKEND_CPU_PRODUCTS_FEW_ROWS_H

#include "backend/cpu/products/tiles.h"

enum { MOST_FEW_ROWS = 4 };

// The part has all the rows, and they are dense.
void multiply_few_rows(const Multiplication *work, Part part, Scratch *scratch);

#endif
