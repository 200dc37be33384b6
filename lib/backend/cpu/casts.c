// Conversions between types, and between a type in memory and in registers.
#include "backend/cpu/ops.h"

#include "support/host.h"

// With AVX-512, one permutation of 16-bit words moves a bf16 into or out of the top of an f32.
static LLVMValueRef permute_words(VectorEmitter *emitter, LLVMValueRef a, bool widens) {
  int lanes = emitter->lanes, count = widens ? 2 * lanes : lanes, picks[2 * MAX_LANES];
  for (int i = 0; i < count; i++)
    picks[i] = !widens ? 2 * i + 1 : i % 2 ? i / 2 : lanes;
  LLVMTypeRef words = LLVMVectorType(integer(emitter, 16), (unsigned)(widens ? lanes : 2 * lanes));
  return shuffle(emitter, LLVMBuildBitCast(emitter->builder, a, words, ""), LLVMConstNull(words),
                 picks, count);
}

Lanes from_memory(VectorEmitter *emitter, NpuType type, LLVMValueRef loaded) {
  LLVMBuilderRef builder = emitter->builder;
  if (type == NPU_BOOL)
    return (Lanes){LLVMBuildIsNotNull(builder, loaded, "")};
  if (type == NPU_BF16 && emitter->features->has_avx512)
    loaded = permute_words(emitter, loaded, true);
  else if (type == NPU_BF16)
    loaded =
        LLVMBuildShl(builder, LLVMBuildZExt(builder, loaded, register_type(emitter, NPU_I32), ""),
                     splat_integer(emitter, 32, 16), "");
  return (Lanes){as_type(emitter, loaded, type), 0, type == NPU_BF16};
}

LLVMValueRef to_memory(VectorEmitter *emitter, NpuType type, LLVMValueRef vector) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMTypeRef stored = vector_of(emitter, memory_type(emitter, type));
  if (type == NPU_BOOL)
    return LLVMBuildZExt(builder, vector, stored, "");
  if (type != NPU_BF16)
    return LLVMBuildBitCast(builder, vector, stored, "");
  if (emitter->features->has_avx512)
    return permute_words(emitter, vector, false);
  return LLVMBuildTrunc(
      builder,
      LLVMBuildLShr(builder, as_type(emitter, vector, NPU_I32), splat_integer(emitter, 32, 16), ""),
      stored, "");
}

// As float_to_signed in support/scalar_ops.c.
static LLVMValueRef float_to_signed(VectorEmitter *emitter, LLVMValueRef real, NpuType from,
                                    int bits) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMTypeRef type = LLVMTypeOf(real);
  LLVMValueRef fits =
      LLVMBuildFCmp(builder, LLVMRealOLT, call_intrinsic(emitter, "llvm.fabs", &type, 1, &real, 1),
                    splat_float(emitter, from, bits == 32 ? 0x1p31 : 0x1p63), "");
  return LLVMBuildSelect(
      builder, fits, LLVMBuildFPToSI(builder, real, vector_of(emitter, integer(emitter, bits)), ""),
      splat_integer(emitter, bits, (Bits)1 << (bits - 1)), "");
}

// As saturate in support/scalar_ops.c. It is one instruction on Arm.
static LLVMValueRef saturate(VectorEmitter *emitter, const Node *node, LLVMValueRef real) {
  LLVMTypeRef types[] = {register_type(emitter, TYPES[node->type].bits <= 32 ? NPU_I32 : NPU_I64),
                         LLVMTypeOf(real)};
  LLVMValueRef whole = call_intrinsic(
      emitter, node->op == OP_FPTOSI ? "llvm.fptosi.sat" : "llvm.fptoui.sat", types, 2, &real, 1);
  return LLVMBuildIntCast2(emitter->builder, whole, register_type(emitter, node->type), true, "");
}

static LLVMValueRef float_to_integer(VectorEmitter *emitter, const Node *node, LLVMValueRef real,
                                     NpuType from) {
  if (HOST_IS_ARM)
    return saturate(emitter, node, real);
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef whole = float_to_signed(
      emitter, real, from, node->op == OP_FPTOSI && TYPES[node->type].bits <= 32 ? 32 : 64);
  if (node->op == OP_FPTOUI) {
    LLVMValueRef half = splat_float(emitter, from, 0x1p63);
    LLVMValueRef upper = LLVMBuildXor(
        builder, float_to_signed(emitter, LLVMBuildFSub(builder, real, half, ""), from, 64),
        splat_integer(emitter, 64, (Bits)1 << 63), "");
    whole = LLVMBuildSelect(builder, LLVMBuildFCmp(builder, LLVMRealOGE, real, half, ""), upper,
                            whole, "");
  }
  return LLVMBuildIntCast2(builder, whole, register_type(emitter, node->type), true, "");
}

// The CPU's own instruction for this flushes subnormals.
static LLVMValueRef round_to_bf16(VectorEmitter *emitter, Lanes value) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef bits = as_type(emitter, value.vector, NPU_I32);
  LLVMValueRef rounded = LLVMBuildAdd(builder, bits, splat_integer(emitter, 32, 0x7FFF), "");
  LLVMValueRef odd = LLVMBuildAnd(builder, bits, splat_integer(emitter, 32, 0x10000), "");
  if (emitter->features->has_avx512) // A test and a masked add.
    rounded =
        LLVMBuildSelect(builder, LLVMBuildIsNull(builder, odd, ""), rounded,
                        LLVMBuildAdd(builder, bits, splat_integer(emitter, 32, 0x8000), ""), "");
  else
    rounded = LLVMBuildAdd(builder, rounded,
                           LLVMBuildLShr(builder, odd, splat_integer(emitter, 32, 16), ""), "");
  if (!value.has_short_nans)
    rounded = LLVMBuildSelect(builder,
                              LLVMBuildFCmp(builder, LLVMRealUNO, value.vector, value.vector, ""),
                              splat_integer(emitter, 32, 0x7FC00000), rounded, "");
  return as_type(emitter,
                 LLVMBuildAnd(builder, rounded, splat_integer(emitter, 32, 0xFFFF0000), ""),
                 NPU_BF16);
}

static Lanes round_to_half(VectorEmitter *emitter, Lanes value, NpuType to) {
  bool is_exact = type_in(value.exact_in, to) ||
                  (value.whole_limit && (double)value.whole_limit * TYPES[to].epsilon <= 2);
  Lanes half = {.whole_limit = is_exact ? value.whole_limit : 0, .has_short_nans = to == NPU_BF16};
  if (to == NPU_BF16) {
    half.vector = is_exact ? value.vector : round_to_bf16(emitter, value);
  } else {
    half.vector = LLVMBuildFPTrunc(emitter->builder, value.vector, register_type(emitter, to), "");
    half.widened = is_exact ? value.vector : NULL;
  }
  return half;
}

static Lanes widen_half(VectorEmitter *emitter, Lanes half, NpuType from) {
  LLVMValueRef vector = from == NPU_BF16 ? half.vector
                        : half.widened   ? half.widened
                                         : LLVMBuildFPExt(emitter->builder, half.vector,
                                                          register_type(emitter, NPU_F32), "");
  return (Lanes){vector, type_bit(from), from == NPU_BF16, half.whole_limit};
}

Lanes emit_cast(VectorEmitter *emitter, const Node *node, Lanes value) {
  static const int instructions[NO_OPCODE] = {[OP_EXTF] = LLVMFPExt,   [OP_TRUNCF] = LLVMFPTrunc,
                                              [OP_EXTSI] = LLVMSExt,   [OP_EXTUI] = LLVMZExt,
                                              [OP_TRUNCI] = LLVMTrunc, [OP_SITOFP] = LLVMSIToFP,
                                              [OP_UITOFP] = LLVMUIToFP};
  NpuType from = node_operand_type(&emitter->loop->body, node), to = node->type;
  LLVMTypeRef type = register_type(emitter, to);
  switch (node->op) {
  case OP_BITCAST:
    return from_memory(emitter, to, to_memory(emitter, from, value.vector));
  case OP_INDEX_CAST:
  case OP_INDEX_CASTUI:
    return (Lanes){
        LLVMBuildIntCast2(emitter->builder, value.vector, type, node->op == OP_INDEX_CAST, "")};
  case OP_FPTOSI:
  case OP_FPTOUI:
    return (Lanes){float_to_integer(emitter, node, value.vector, from)};
  default:
    break;
  }
  if (is_half(to))
    return round_to_half(emitter, value, to);
  if (is_half(from))
    return widen_half(emitter, value, from);
  Lanes cast = {LLVMBuildCast(emitter->builder, instructions[node->op], value.vector, type, "")};
  if (is_float(to) && !is_float(from)) {
    int bits = TYPES[from].bits - (node->op == OP_SITOFP);
    cast.has_short_nans = true;
    cast.whole_limit = value.whole_limit ? value.whole_limit : bits <= 8 ? 1 << bits : 0;
  }
  return cast;
}
