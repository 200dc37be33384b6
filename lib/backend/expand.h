// The step that every code generator starts with: a loop in only the ops that it can emit.
#ifndef NPU_BACKEND_EXPAND_H
#define NPU_BACKEND_EXPAND_H

#include "kernel/loop.h"

// Gives a formula (ops/formula.h) for a node that the generator has no op for, or NULL.
typedef const char *Expansion(const Body *body, const Node *node, const void *context);

// f16 and bf16 values are then only loaded, stored, cast to and from f32, and reinterpreted.
// Inputs and outputs keep their numbers. Reads nothing from MLIR.
Loop *expand_loop(Arena *arena, const Loop *loop, Expansion *expansion, const void *context);

// Whether the op takes its signless operands to be unsigned.
bool reads_unsigned(const Node *node);

bool has_bits(const Body *body, int node, Bits bits);

// A formula that leaves only signed arithmetic on i32 and i64, and casts that go through i32; or
// NULL. The second does that for reductions alone.
const char *integer_formula(const Body *body, const Node *node);
const char *integer_reduction_formula(const Body *body, const Node *node);

// Exact, from plain products and sums.
extern const char F32_FMA_FORMULA[];

// For any float type.
#define RSQRT_FORMULA "1 / sqrt(a)"
// One step of Newton's method.
#define CBRT_FORMULA                                                                               \
  ("x = abs(a); y = exp(log(x) * 0.3333333333333333);"                                             \
   "x > 0 & x < INF ? copysign(y + (x / (y * y) - y) * 0.3333333333333333, a) : a")
// Libraries disagree on ties.
#define ROUND_FORMULA "t = trunc(a); abs(a - t) >= 0.5 ? t + (a < 0 ? -1 : 1) : t"

// Formulas for f32 math functions, from fused multiply-adds and OP_SCALE; or NULL.
const char *f32_math_formula(Opcode op);

#endif
