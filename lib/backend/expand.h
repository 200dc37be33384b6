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

// For any float type.
#define RSQRT_FORMULA "1 / sqrt(a)"

// Formulas for f32 math functions, from fused multiply-adds and OP_SCALE; or NULL.
const char *f32_math_formula(Opcode op);

#endif
