// The state of a CPU kernel's generator, and LLVM instructions on whole vectors.
#ifndef NPU_BACKEND_CPU_VECTORS_H
#define NPU_BACKEND_CPU_VECTORS_H

#include "backend/cpu/generator.h"

#include "llvm-c/Core.h"

// A node's value, and what is known of every lane. A bf16 is held as the f32 that it equals.
typedef struct {
  LLVMValueRef vector;
  // For f32: the half types that hold every value it can have.
  TypeSet exact_in;
  // Any NaN in it has zeros in the 16 bits that bf16 drops, so rounding cannot carry out of it.
  bool has_short_nans;
  // If not 0, it is a whole number of at most this magnitude; an integer is not negative either.
  int64_t whole_limit;
  LLVMValueRef widened; // For f16: the same value in f32, if that is at hand.
} Lanes;

typedef struct {
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMBuilderRef builder;
  const CpuFeatures *features;
  const Loop *loop;
  int lanes;
  Lanes *values;
  LLVMValueRef fallback, scratch[2];
  LLVMValueRef faults; // An i32, carried through the loops.
} VectorEmitter;

LLVMTypeRef integer(const VectorEmitter *emitter, int bits);
LLVMTypeRef vector_of(const VectorEmitter *emitter, LLVMTypeRef element);
LLVMTypeRef register_type(const VectorEmitter *emitter, NpuType type);
// Of one element.
LLVMTypeRef memory_type(const VectorEmitter *emitter, NpuType type);

LLVMValueRef splat(VectorEmitter *emitter, LLVMValueRef scalar);
LLVMValueRef splat_integer(VectorEmitter *emitter, int bits, uint64_t value);
LLVMValueRef splat_float(VectorEmitter *emitter, NpuType type, double value);
LLVMValueRef as_type(VectorEmitter *emitter, LLVMValueRef vector, NpuType type);
LLVMValueRef any_lane(VectorEmitter *emitter, LLVMValueRef conditions);

// Picks number the lanes through all the vectors.
enum { ANY_LANE = -1 };
LLVMValueRef shuffle(VectorEmitter *emitter, LLVMValueRef a, LLVMValueRef b, const int *picks,
                     int count);
LLVMValueRef run_of_lanes(VectorEmitter *emitter, LLVMValueRef a, LLVMValueRef b, int first,
                          int count);
LLVMValueRef pick_lanes(VectorEmitter *emitter, const LLVMValueRef *vectors, int count,
                        const int *picks);

LLVMValueRef intrinsic(VectorEmitter *emitter, const char *name, LLVMTypeRef *types, int count);
LLVMValueRef call_intrinsic(VectorEmitter *emitter, const char *name, LLVMTypeRef *types,
                            int type_count, LLVMValueRef *arguments, int count);
// Calls a function that takes one hardware vector for each of `arity` operands, and then `extra`.
LLVMValueRef call_by_pieces(VectorEmitter *emitter, LLVMValueRef function, int width,
                            const LLVMValueRef *operands, int arity, const LLVMValueRef *extra,
                            int extra_count);
// Records `fault` unless a scalar holds, or if any lane of `failed` is set.
void raise_unless(VectorEmitter *emitter, LLVMValueRef holds, int fault);
void raise_if(VectorEmitter *emitter, LLVMValueRef failed, int fault);

LLVMBasicBlockRef new_block(const VectorEmitter *emitter);
LLVMMetadataRef metadata_number(const VectorEmitter *emitter, unsigned number);
void set_metadata(const VectorEmitter *emitter, LLVMValueRef instruction, const char *kind,
                  LLVMMetadataRef *items, int count);

#endif
