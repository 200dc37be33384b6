// Scalar ops as Triton expressions. Node n is the variable vn, and every integer in one is signed.
#ifndef NPU_BACKEND_TRITON_OPS_H
#define NPU_BACKEND_TRITON_OPS_H

#include "backend/expand.h"
#include "target/target.h"

// The loop in the ops that Triton computes as we define them on this target.
Loop *triton_expand(Arena *arena, const Loop *loop, const Target *target);
const char *triton_constant(Arena *arena, NpuType type, Bits bits);
// The function of prelude.py that combines two values.
const char *triton_combiner(Opcode combiner);
// For a constant, or any node of an expanded loop that is not a leaf.
const char *triton_expression(const Target *target, const Body *body, const Node *node);

// The names in `tl` and in `torch`.
const char *triton_type(NpuType type);
const char *torch_type(NpuType type);

#endif
