// A small language for scalar bodies, so that a table can define an op in one row:
//
//   t = exp(-abs(a)); a < 0 ? t / (1 + t) : 1 / (1 + t)
//
// The operands are a, b, c, d and e. Operators are C's, chosen by the type of their operands; a
// number takes the type of the value that it meets. A function is a row of scalar_ops.def without
// its dialect, a graph op, or one of those in formula.c. Formulas are part of the source, so a
// mistake in one stops the program.
#ifndef NPU_OPS_FORMULA_H
#define NPU_OPS_FORMULA_H

#include "ops/body.h"
#include "ops/graph_ops.h"

// A node, with a type that says whether it is unsigned.
typedef struct {
  int node;
  NpuType type;
} Term;

// `type` is the op's. Numbers that meet no other value take the type that it computes in.
Term formula_apply(Body *body, const char *formula, NpuType type, const Term *operands, int count);
// The same, for signed or float nodes; numbers take the first one's type.
int formula_on_nodes(Body *body, const char *formula, const int operands[3]);

#endif
