// Prints reductions: of one tile, of each lane's totals over a pass, and of the pieces of a row.
#ifndef NPU_BACKEND_TRITON_TOTALS_H
#define NPU_BACKEND_TRITON_TOTALS_H

#include "backend/triton/printer.h"
#include "schedule/passes.h"

typedef struct {
  Printer *printer;
  const Body *body;
  Passes passes;
  bool *is_defined;
} Stager;

// Where one tile holds the row.
void print_reduction_of_tile(const Stager *stager, int node);
// Before a pass's loop, in it, and after it.
void print_first_totals(const Stager *stager, int pass);
void print_next_totals(const Stager *stager, int pass);
void print_last_totals(const Stager *stager, int pass);
// Those of the marked nodes that are the same all along a row, and are not defined yet.
void print_row_values(const Stager *stager, const bool *marked);

#endif
