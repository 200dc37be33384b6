// One node of a body as LLVM vector instructions.
#ifndef NPU_BACKEND_CPU_OPS_H
#define NPU_BACKEND_CPU_OPS_H

#include "backend/cpu/vectors.h"

// For constants and all ops but those that read memory or counters.
Lanes emit_node(VectorEmitter *emitter, const Node *node);

// cpu_casts.c
Lanes from_memory(VectorEmitter *emitter, NpuType type, LLVMValueRef loaded);
LLVMValueRef to_memory(VectorEmitter *emitter, NpuType type, LLVMValueRef vector);
Lanes emit_cast(VectorEmitter *emitter, const Node *node, Lanes value);

// cpu_math.c
const char *cpu_expansion(const Body *body, const Node *node, const void *context);
LLVMValueRef emit_scale(VectorEmitter *emitter, const LLVMValueRef *operands);
// For an op with no instruction and no formula.
LLVMValueRef emit_call(VectorEmitter *emitter, const Node *node, const LLVMValueRef *operands);

#endif
