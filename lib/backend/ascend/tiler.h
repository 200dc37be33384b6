// The state of printing a kernel as its own loop over tiles, and the moves of one tile.
#ifndef NPU_BACKEND_ASCEND_TILER_H
#define NPU_BACKEND_ASCEND_TILER_H

#include "backend/ascend/ops.h"
#include "schedule/schedule.h"

// Every string names a value of type index.
typedef struct {
  Printer printer;
  Schedule schedule;
  const char *sizes[NPU_MAX_RANK];       // Of the loop's axes.
  const char *counters[2][NPU_MAX_RANK]; // Where the tile starts on each side's axes.
  const char *counts[2];                 // How many of its columns, and of its rows, exist.
} Tiler;

// The printer's axis for a dimension of the tile. Its columns are the last.
static inline int printed_axis(const Tiler *tiler, int dim) {
  return tiler->schedule.rank == 2 && dim == COLUMNS;
}

// These fold 0 and 1.
const char *print_index(Tiler *tiler, int64_t number);
const char *print_sum(Tiler *tiler, const char *a, const char *b);
const char *print_product(Tiler *tiler, const char *a, const char *b);
const char *print_arith(Tiler *tiler, const char *op, const char *a, const char *b);
const char *print_to_index(Tiler *tiler, const char *value, NpuType type);
// The product of `count` of a side's axes, from `first` on.
const char *print_extent(Tiler *tiler, Side side, int first, int count);

// For Printer's print_leaf.
Printed print_tile_leaf(Printer *printer, const Node *node);
void print_tile_store(Tiler *tiler, int output);
// A whole tile of the value, with `filler` in the lanes along `dim` that do not exist.
Printed print_padded(Tiler *tiler, Printed value, int dim, Printed filler);

#endif
