// Products with many rows, which are bound by arithmetic.
#ifndef NPU_BACKEND_CPU_PRODUCTS_TILES_H
#define NPU_BACKEND_CPU_PRODUCTS_TILES_H

#include "backend/cpu/products/words.h"

enum {
  TILE_ROWS = 6,
  PANEL_VECTORS = 4, // A tile's sums fill 24 of the 32 registers.
  PANEL_COLUMNS = PANEL_VECTORS * LANES,
  PANEL_WORDS = 128,
  MOST_PART_ROWS = 128 * TILE_ROWS,
};

// One thread's memory.
typedef struct {
  Vector panel[PANEL_WORDS][PANEL_VECTORS];
  Vector sums[MOST_PART_ROWS][PANEL_VECTORS];
  const char *rows[MOST_PART_ROWS + 2 * TILE_ROWS]; // Where each row of the left factor starts.
  bool is_new;                                      // No part has used it yet.
} Scratch;

// Some rows and columns of the result. The caller has filled in the scratch's `rows`.
typedef struct {
  int64_t row, rows;
  int64_t column, end_column;
  const int64_t *offsets; // Of each word from its row's start, in bytes. NULL for dense rows.
} Part;

void multiply_part(const Multiplication *work, Part part, Scratch *scratch);

#endif
