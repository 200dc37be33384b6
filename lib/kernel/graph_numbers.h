// What eager does with a number that an op's type cannot hold: it refuses it, wraps it, or for a
// clamp's bound that no element can reach, ignores it. The operand's letter says which.
#ifndef NPU_KERNEL_GRAPH_NUMBERS_H
#define NPU_KERNEL_GRAPH_NUMBERS_H

#include "analysis/placement.h"
#include "ops/formula.h"

// A lower bound below an integer type's range becomes its smallest value, and an upper bound above
// it the largest. A factor to subtract is negated. Any other number is returned as it is.
Term adjust_number(Body *body, Term number, char role, NpuType type);

// Puts an assertion before a graph op for each number that eager might refuse.
void graph_check_numbers(Arena *arena, MlirOperation op, const Placement *placement);

#endif
