// How a CPU kernel accumulates: in registers for one call, and then into its totals in memory.
#ifndef NPU_BACKEND_CPU_TOTALS_H
#define NPU_BACKEND_CPU_TOTALS_H

#include "backend/cpu/streams.h"

typedef struct Accumulator Accumulator;

typedef struct {
  Accumulator *items;
  int count;
} Accumulators;

// Whether the kernel has a total for each column, and not for each row.
bool totals_are_columns(const Generator *generator);

Accumulators begin_totals(Generator *generator, Arena *arena);
// Before a loop, whose vectors may be narrower than those of the one before it.
void narrow_totals(Generator *generator, Accumulators accumulators);
// At the head of that loop, which was entered from `entry`.
void carry_totals(Generator *generator, Accumulators accumulators, LLVMBasicBlockRef entry);
// At the end of its body.
void accumulate(Generator *generator, Accumulators accumulators);
// After the last loop.
void end_totals(Generator *generator, Accumulators accumulators);

#endif
