#include "backend/cpu/vectors.h"

LLVMTypeRef integer(const VectorEmitter *emitter, int bits) {
  return LLVMIntTypeInContext(emitter->context, (unsigned)bits);
}

LLVMTypeRef vector_of(const VectorEmitter *emitter, LLVMTypeRef element) {
  return LLVMVectorType(element, (unsigned)emitter->lanes);
}

LLVMTypeRef register_type(const VectorEmitter *emitter, NpuType type) {
  LLVMContextRef context = emitter->context;
  return vector_of(emitter, type == NPU_F64   ? LLVMDoubleTypeInContext(context)
                            : type == NPU_F16 ? LLVMHalfTypeInContext(context)
                            : is_float(type)  ? LLVMFloatTypeInContext(context)
                                              : integer(emitter, TYPES[type].bits));
}

LLVMTypeRef memory_type(const VectorEmitter *emitter, NpuType type) {
  return integer(emitter, 8 * TYPES[type].bytes);
}

LLVMValueRef splat(VectorEmitter *emitter, LLVMValueRef scalar) {
  LLVMValueRef nothing = LLVMGetPoison(vector_of(emitter, LLVMTypeOf(scalar)));
  LLVMValueRef first = LLVMBuildInsertElement(emitter->builder, nothing, scalar,
                                              LLVMConstNull(integer(emitter, 32)), "");
  return LLVMBuildShuffleVector(emitter->builder, first, nothing,
                                LLVMConstNull(vector_of(emitter, integer(emitter, 32))), "");
}

LLVMValueRef splat_integer(VectorEmitter *emitter, int bits, uint64_t value) {
  return splat(emitter,
               LLVMConstInt(integer(emitter, bits), value & (~(Bits)0 >> (64 - bits)), false));
}

LLVMValueRef splat_float(VectorEmitter *emitter, NpuType type, double value) {
  return splat(emitter, LLVMConstReal(LLVMGetElementType(register_type(emitter, type)), value));
}

LLVMValueRef as_type(VectorEmitter *emitter, LLVMValueRef vector, NpuType type) {
  return LLVMBuildBitCast(emitter->builder, vector, register_type(emitter, type), "");
}

LLVMValueRef intrinsic(VectorEmitter *emitter, const char *name, LLVMTypeRef *types, int count) {
  return LLVMGetIntrinsicDeclaration(emitter->module, LLVMLookupIntrinsicID(name, strlen(name)),
                                     types, (size_t)count);
}

LLVMValueRef call_intrinsic(VectorEmitter *emitter, const char *name, LLVMTypeRef *types,
                            int type_count, LLVMValueRef *arguments, int count) {
  LLVMValueRef function = intrinsic(emitter, name, types, type_count);
  return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(function), function, arguments,
                        (unsigned)count, "");
}

LLVMValueRef any_lane(VectorEmitter *emitter, LLVMValueRef conditions) {
  return LLVMBuildIsNotNull(
      emitter->builder,
      LLVMBuildBitCast(emitter->builder, conditions, integer(emitter, emitter->lanes), ""), "");
}

void raise_unless(VectorEmitter *emitter, LLVMValueRef holds, int fault) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef raised = LLVMBuildOr(builder, emitter->faults,
                                    LLVMConstInt(integer(emitter, 32), (unsigned)fault, false), "");
  emitter->faults = LLVMBuildSelect(builder, holds, emitter->faults, raised, "");
}

void raise_if(VectorEmitter *emitter, LLVMValueRef failed, int fault) {
  raise_unless(emitter, LLVMBuildNot(emitter->builder, any_lane(emitter, failed), ""), fault);
}

LLVMBasicBlockRef new_block(const VectorEmitter *emitter) {
  return LLVMAppendBasicBlockInContext(
      emitter->context, LLVMGetBasicBlockParent(LLVMGetInsertBlock(emitter->builder)), "");
}

void set_metadata(const VectorEmitter *emitter, LLVMValueRef instruction, const char *kind,
                  LLVMMetadataRef *items, int count) {
  LLVMContextRef context = emitter->context;
  LLVMSetMetadata(
      instruction, LLVMGetMDKindIDInContext(context, kind, (unsigned)strlen(kind)),
      LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, items, (size_t)count)));
}

LLVMMetadataRef metadata_number(const VectorEmitter *emitter, unsigned number) {
  return LLVMValueAsMetadata(LLVMConstInt(integer(emitter, 32), number, false));
}

LLVMValueRef shuffle(VectorEmitter *emitter, LLVMValueRef a, LLVMValueRef b, const int *picks,
                     int count) {
  LLVMValueRef mask[2 * MAX_LANES];
  for (int i = 0; i < count; i++)
    mask[i] = picks[i] == ANY_LANE ? LLVMGetPoison(integer(emitter, 32))
                                   : LLVMConstInt(integer(emitter, 32), (unsigned)picks[i], false);
  return LLVMBuildShuffleVector(emitter->builder, a, b, LLVMConstVector(mask, (unsigned)count), "");
}

LLVMValueRef pick_lanes(VectorEmitter *emitter, const LLVMValueRef *vectors, int count,
                        const int *picks) {
  if (count == 1)
    return shuffle(emitter, vectors[0], vectors[0], picks, emitter->lanes);
  int lanes = emitter->lanes, first = count / 2, halves[2][MAX_LANES], blend[MAX_LANES];
  for (int i = 0; i < lanes; i++) {
    bool is_later = picks[i] >= first * lanes;
    halves[0][i] = is_later ? ANY_LANE : picks[i];
    halves[1][i] = is_later ? picks[i] - first * lanes : ANY_LANE;
    blend[i] = picks[i] == ANY_LANE ? ANY_LANE : i + is_later * lanes;
  }
  if (count == 2)
    return shuffle(emitter, vectors[0], vectors[1], picks, lanes);
  return shuffle(emitter, pick_lanes(emitter, vectors, first, halves[0]),
                 pick_lanes(emitter, vectors + first, count - first, halves[1]), blend, lanes);
}

LLVMValueRef run_of_lanes(VectorEmitter *emitter, LLVMValueRef a, LLVMValueRef b, int first,
                          int count) {
  int picks[MAX_LANES];
  for (int i = 0; i < count; i++)
    picks[i] = first + i;
  return shuffle(emitter, a, b, picks, count);
}

LLVMValueRef call_by_pieces(VectorEmitter *emitter, LLVMValueRef function, int width,
                            const LLVMValueRef *operands, int arity, const LLVMValueRef *extra,
                            int extra_count) {
  LLVMValueRef pieces[MAX_LANES] = {NULL}, arguments[5];
  int count = emitter->lanes / width;
  for (int piece = 0; piece < count; piece++) {
    for (int i = 0; i < arity + extra_count; i++)
      arguments[i] = i < arity
                         ? run_of_lanes(emitter, operands[i], operands[i], piece * width, width)
                         : extra[i - arity];
    pieces[piece] = LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(function), function,
                                   arguments, (unsigned)(arity + extra_count), "");
  }
  for (; count > 1; count /= 2, width *= 2)
    for (ptrdiff_t i = 0; i < count / 2; i++)
      pieces[i] = run_of_lanes(emitter, pieces[2 * i], pieces[2 * i + 1], 0, 2 * width);
  return pieces[0];
}
