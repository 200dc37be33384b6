// One node of a body as LLVM vector instructions. A bf16 value is held as the f32 that it equals.
#ifndef NPU_EMIT_CPU_OPS_H
#define NPU_EMIT_CPU_OPS_H

#include "emit/cpu_kernel.h"

#include "llvm-c/Core.h"

typedef struct {
  LLVMValueRef vector;
  // For f32: the half types that hold every value it can have.
  TypeSet exact_in;
  // Any NaN in it has zeros in the 16 bits that bf16 drops, so rounding cannot carry out of it.
  bool has_short_nans;
} Lanes;

typedef struct {
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMBuilderRef builder;
  const CpuFeatures *features;
  const Body *body;
  int lanes;
  Lanes *values;
  LLVMValueRef fallback, scratch[2];
  LLVMValueRef faults; // An i32, carried through the loops.
} VectorEmitter;

const char *cpu_expansion(const Body *body, const Node *node, const void *context);

LLVMTypeRef memory_type(const VectorEmitter *emitter, NpuType type);
LLVMValueRef splat(VectorEmitter *emitter, LLVMValueRef scalar);
LLVMValueRef splat_integer(VectorEmitter *emitter, int bits, uint64_t value);
Lanes from_memory(VectorEmitter *emitter, NpuType type, LLVMValueRef loaded);
LLVMValueRef to_memory(VectorEmitter *emitter, NpuType type, LLVMValueRef vector);
LLVMValueRef call_intrinsic(VectorEmitter *emitter, const char *name, LLVMTypeRef *types,
                            int type_count, LLVMValueRef *arguments, int count);
// Records `fault` if any lane of `failed` is set.
void raise_if(VectorEmitter *emitter, LLVMValueRef failed, int fault);

// For constants and all ops but those that read memory or counters.
Lanes emit_node(VectorEmitter *emitter, const Node *node);

#endif
