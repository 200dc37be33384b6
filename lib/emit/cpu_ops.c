#include "emit/cpu_ops.h"

#include "emit/expand.h"

#include <dlfcn.h>

// Each is an LLVMOpcode, or 0.
static const int INSTRUCTIONS[NO_OPCODE] = {
    [OP_ADDF] = LLVMFAdd,      [OP_SUBF] = LLVMFSub,     [OP_MULF] = LLVMFMul,
    [OP_DIVF] = LLVMFDiv,      [OP_ADDI] = LLVMAdd,      [OP_SUBI] = LLVMSub,
    [OP_MULI] = LLVMMul,       [OP_ANDI] = LLVMAnd,      [OP_ORI] = LLVMOr,
    [OP_XORI] = LLVMXor,       [OP_DIVSI] = LLVMSDiv,    [OP_DIVUI] = LLVMUDiv,
    [OP_REMSI] = LLVMSRem,     [OP_REMUI] = LLVMURem,    [OP_SHLI] = LLVMShl,
    [OP_SHRSI] = LLVMAShr,     [OP_SHRUI] = LLVMLShr,    [OP_EXTF] = LLVMFPExt,
    [OP_TRUNCF] = LLVMFPTrunc, [OP_EXTSI] = LLVMSExt,    [OP_EXTUI] = LLVMZExt,
    [OP_TRUNCI] = LLVMTrunc,   [OP_SITOFP] = LLVMSIToFP, [OP_UITOFP] = LLVMUIToFP,
};

static const char *const INTRINSICS[NO_OPCODE] = {
    [OP_MAXIMUMF] = "llvm.maximum",
    [OP_MINIMUMF] = "llvm.minimum",
    [OP_MAXNUMF] = "llvm.maximumnum",
    [OP_MINNUMF] = "llvm.minimumnum",
    [OP_MAXSI] = "llvm.smax",
    [OP_MINSI] = "llvm.smin",
    [OP_MAXUI] = "llvm.umax",
    [OP_MINUI] = "llvm.umin",
    [OP_ABSF] = "llvm.fabs",
    [OP_COPYSIGN] = "llvm.copysign",
    [OP_CEIL] = "llvm.ceil",
    [OP_FLOOR] = "llvm.floor",
    [OP_TRUNC] = "llvm.trunc",
    [OP_ROUND] = "llvm.round",
    [OP_ROUNDEVEN] = "llvm.roundeven",
    [OP_SQRT] = "llvm.sqrt",
    [OP_FMA] = "llvm.fma",
};

const char *cpu_expansion(const Body *body, const Node *node, const void *context) {
  (void)context;
  NpuType from = node_operand_type(body, node);
  if (node->op == OP_RSQRT)
    return RSQRT_FORMULA;
  if (from != NPU_F32)
    return NULL;
  // Rounding the f64 result makes it exact wherever it can be.
  return node->op == OP_POWF ? "to_f32(powf(to_f64(a), to_f64(b)))" : f32_math_formula(node->op);
}

static LLVMTypeRef integer(const VectorEmitter *emitter, int bits) {
  return LLVMIntTypeInContext(emitter->context, (unsigned)bits);
}

static LLVMTypeRef vector_of(const VectorEmitter *emitter, LLVMTypeRef element) {
  return LLVMVectorType(element, (unsigned)emitter->lanes);
}

static LLVMTypeRef register_type(const VectorEmitter *emitter, NpuType type) {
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

static LLVMValueRef splat_float(VectorEmitter *emitter, NpuType type, double value) {
  return splat(emitter, LLVMConstReal(LLVMGetElementType(register_type(emitter, type)), value));
}

static LLVMValueRef as_type(VectorEmitter *emitter, LLVMValueRef vector, NpuType type) {
  return LLVMBuildBitCast(emitter->builder, vector, register_type(emitter, type), "");
}

// With AVX-512, one permutation of 16-bit words moves a bf16 into or out of the top of an f32.
static LLVMValueRef permute_words(VectorEmitter *emitter, LLVMValueRef a, bool widens) {
  LLVMValueRef picks[2 * MAX_LANES];
  int lanes = emitter->lanes, count = widens ? 2 * lanes : lanes;
  for (int i = 0; i < count; i++)
    picks[i] = LLVMConstInt(integer(emitter, 32),
                            (unsigned)(!widens ? 2 * i + 1
                                       : i % 2 ? i / 2
                                               : lanes),
                            false);
  LLVMTypeRef words = LLVMVectorType(integer(emitter, 16), (unsigned)(widens ? lanes : 2 * lanes));
  return LLVMBuildShuffleVector(emitter->builder, LLVMBuildBitCast(emitter->builder, a, words, ""),
                                LLVMConstNull(words), LLVMConstVector(picks, (unsigned)count), "");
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

LLVMValueRef call_intrinsic(VectorEmitter *emitter, const char *name, LLVMTypeRef *types,
                            int type_count, LLVMValueRef *arguments, int count) {
  LLVMValueRef function = LLVMGetIntrinsicDeclaration(
      emitter->module, LLVMLookupIntrinsicID(name, strlen(name)), types, (size_t)type_count);
  return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(function), function, arguments,
                        (unsigned)count, "");
}

void raise_if(VectorEmitter *emitter, LLVMValueRef failed, int fault) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef any = LLVMBuildIsNotNull(
      builder, LLVMBuildBitCast(builder, failed, integer(emitter, emitter->lanes), ""), "");
  LLVMValueRef raised = LLVMBuildOr(builder, emitter->faults,
                                    LLVMConstInt(integer(emitter, 32), (unsigned)fault, false), "");
  emitter->faults = LLVMBuildSelect(builder, any, raised, emitter->faults, "");
}

static LLVMValueRef shuffle(VectorEmitter *emitter, LLVMValueRef a, LLVMValueRef b, int first,
                            int count) {
  LLVMValueRef positions[MAX_LANES];
  for (int i = 0; i < count; i++)
    positions[i] = LLVMConstInt(integer(emitter, 32), (unsigned)(first + i), false);
  return LLVMBuildShuffleVector(emitter->builder, a, b, LLVMConstVector(positions, (unsigned)count),
                                "");
}

// Calls a function that takes one hardware vector for each of `arity` operands, and then `extra`.
static LLVMValueRef call_by_pieces(VectorEmitter *emitter, LLVMValueRef function, int width,
                                   const LLVMValueRef *operands, int arity,
                                   const LLVMValueRef *extra, int extra_count) {
  LLVMValueRef pieces[MAX_LANES] = {NULL}, arguments[5];
  int count = emitter->lanes / width;
  for (int piece = 0; piece < count; piece++) {
    for (int i = 0; i < arity + extra_count; i++)
      arguments[i] = i < arity ? shuffle(emitter, operands[i], operands[i], piece * width, width)
                               : extra[i - arity];
    pieces[piece] = LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(function), function,
                                   arguments, (unsigned)(arity + extra_count), "");
  }
  for (; count > 1; count /= 2, width *= 2)
    for (ptrdiff_t i = 0; i < count / 2; i++)
      pieces[i] = shuffle(emitter, pieces[2 * i], pieces[2 * i + 1], 0, 2 * width);
  return pieces[0];
}

// Null if the library lacks the function, or is not exact where it must be.
static LLVMValueRef call_vector_library(VectorEmitter *emitter, const Node *node,
                                        const LLVMValueRef *operands) {
  const ScalarOp *row = &SCALAR_OPS[node->op];
  const CpuFeatures *features = emitter->features;
  int width = features->vector_bytes / TYPES[node->type].bytes;
  bool for_f32 = node_at(emitter->body, node->operands[0])->op == OP_EXTF ||
                 node_at(emitter->body, node->operands[1 % row->arity])->op == OP_EXTF;
  if (!features->library_abi || row->kind != KIND_APPROXIMATE || node->op == OP_EXP2 ||
      (node->op == OP_POWF && !for_f32))
    return NULL;
  char name[64];
  snprintf(name, sizeof name, "_ZGV%cN%d%s_%s%s", features->library_abi, width,
           row->arity == 1 ? "v" : "vv", row->library_name, node->type == NPU_F32 ? "f" : "");
  if (!dlsym(features->vector_library, name))
    return NULL;
  LLVMTypeRef piece = LLVMVectorType(LLVMGetElementType(LLVMTypeOf(operands[0])), (unsigned)width);
  LLVMValueRef function = LLVMGetOrInsertFunction(
      emitter->module, name, strlen(name),
      LLVMFunctionType(piece, (LLVMTypeRef[]){piece, piece}, (unsigned)row->arity, false));
  return call_by_pieces(emitter, function, width, operands, row->arity, NULL, 0);
}

static LLVMValueRef call_fallback(VectorEmitter *emitter, const Node *node,
                                  const LLVMValueRef *operands) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMTypeRef word = integer(emitter, 32), pointer = LLVMTypeOf(emitter->fallback);
  for (int i = 0; i < 2; i++)
    LLVMSetAlignment(
        LLVMBuildStore(builder,
                       to_memory(emitter, node->type, operands[i % SCALAR_OPS[node->op].arity]),
                       emitter->scratch[i]),
        8);
  LLVMValueRef arguments[] = {LLVMConstInt(word, node->op, false),
                              LLVMConstInt(word, node->type, false), emitter->scratch[0],
                              emitter->scratch[1],
                              LLVMConstInt(word, (unsigned)emitter->lanes, false)};
  LLVMTypeRef type =
      LLVMFunctionType(LLVMVoidTypeInContext(emitter->context),
                       (LLVMTypeRef[]){word, word, pointer, pointer, word}, 5, false);
  LLVMBuildCall2(builder, type, emitter->fallback, arguments, 5, "");
  LLVMValueRef loaded = LLVMBuildLoad2(
      builder, vector_of(emitter, memory_type(emitter, node->type)), emitter->scratch[0], "");
  LLVMSetAlignment(loaded, 8);
  return from_memory(emitter, node->type, loaded).vector;
}

static LLVMValueRef emit_scale(VectorEmitter *emitter, const LLVMValueRef *operands) {
  LLVMBuilderRef builder = emitter->builder;
  if (emitter->features->has_avx512) {
    enum { WIDTH = 16, CURRENT_ROUNDING = 4 };
    const char *name = "llvm.x86.avx512.mask.scalef.ps.512";
    LLVMValueRef extra[] = {
        LLVMConstNull(LLVMVectorType(LLVMFloatTypeInContext(emitter->context), WIDTH)),
        LLVMConstAllOnes(integer(emitter, WIDTH)),
        LLVMConstInt(integer(emitter, 32), CURRENT_ROUNDING, false)};
    LLVMValueRef function = LLVMGetIntrinsicDeclaration(
        emitter->module, LLVMLookupIntrinsicID(name, strlen(name)), NULL, 0);
    return call_by_pieces(emitter, function, WIDTH, operands, 2, extra, 3);
  }
  // In two halves, so that each is a normal number. Adding 1.5 * 2^23 + 254 leaves the sum of their
  // biased exponents in the low bits.
  LLVMValueRef sum = as_type(
      emitter,
      LLVMBuildFAdd(builder, operands[1], splat_float(emitter, NPU_F32, 0x1.8p23 + 254), ""),
      NPU_I32);
  LLVMValueRef half = LLVMBuildLShr(builder, sum, splat_integer(emitter, 32, 1), ""),
               product = operands[0];
  LLVMValueRef exponents[] = {half, LLVMBuildSub(builder, sum, half, "")};
  for (int i = 0; i < 2; i++)
    product = LLVMBuildFMul(
        builder, product,
        as_type(emitter, LLVMBuildShl(builder, exponents[i], splat_integer(emitter, 32, 23), ""),
                NPU_F32),
        "");
  return product;
}

static LLVMValueRef emit_division(VectorEmitter *emitter, const Node *node, LLVMValueRef a,
                                  LLVMValueRef b) {
  LLVMBuilderRef builder = emitter->builder;
  int bits = TYPES[node->type].bits;
  bool is_signed = node->op == OP_DIVSI || node->op == OP_REMSI,
       divides = node->op == OP_DIVSI || node->op == OP_DIVUI;
  LLVMValueRef one = splat_integer(emitter, bits, 1), zero = LLVMBuildIsNull(builder, b, "");
  raise_if(emitter, zero, KERNEL_DIVIDES_BY_ZERO);
  // The smallest integer over -1 would trap.
  LLVMValueRef negates =
      is_signed ? LLVMBuildICmp(builder, LLVMIntEQ, b, splat_integer(emitter, bits, ~(Bits)0), "")
                : splat_integer(emitter, 1, 0);
  b = LLVMBuildSelect(builder, LLVMBuildOr(builder, zero, negates, ""), one, b, "");
  LLVMValueRef answer;
  if (bits > 32 || LLVMIsConstant(b)) {
    answer = LLVMBuildBinOp(builder, INSTRUCTIONS[node->op], a, b, "");
  } else { // No CPU divides integer vectors, but an f64 quotient of these truncates exactly.
    LLVMOpcode to_real = is_signed ? LLVMSIToFP : LLVMUIToFP;
    LLVMTypeRef real = register_type(emitter, NPU_F64);
    LLVMValueRef ratio = LLVMBuildFDiv(builder, LLVMBuildCast(builder, to_real, a, real, ""),
                                       LLVMBuildCast(builder, to_real, b, real, ""), "");
    answer = LLVMBuildCast(builder, is_signed ? LLVMFPToSI : LLVMFPToUI, ratio, LLVMTypeOf(a), "");
    if (!divides)
      answer = LLVMBuildSub(builder, a, LLVMBuildMul(builder, answer, b, ""), "");
  }
  return divides ? LLVMBuildSelect(builder, negates, LLVMBuildNeg(builder, a, ""), answer, "")
                 : answer;
}

static LLVMValueRef emit_shift(VectorEmitter *emitter, const Node *node, LLVMValueRef a,
                               LLVMValueRef b) {
  LLVMBuilderRef builder = emitter->builder;
  int bits = TYPES[node->type].bits;
  LLVMValueRef last = splat_integer(emitter, bits, (uint64_t)bits - 1),
               fits = LLVMBuildICmp(builder, LLVMIntULE, b, last, "");
  LLVMValueRef shifted = LLVMBuildBinOp(builder, INSTRUCTIONS[node->op], a,
                                        LLVMBuildSelect(builder, fits, b, last, ""), "");
  return node->op == OP_SHRSI
             ? shifted
             : LLVMBuildSelect(builder, fits, shifted, LLVMConstNull(LLVMTypeOf(a)), "");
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

static LLVMValueRef float_to_integer(VectorEmitter *emitter, const Node *node, LLVMValueRef real,
                                     NpuType from) {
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

static Lanes emit_cast(VectorEmitter *emitter, const Node *node, Lanes value) {
  NpuType from = node_operand_type(emitter->body, node), to = node->type;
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
  if (to == NPU_BF16)
    return (Lanes){type_in(value.exact_in, to) ? value.vector : round_to_bf16(emitter, value), 0,
                   true};
  if (from == NPU_BF16)
    return (Lanes){value.vector, type_bit(from), true};
  return (Lanes){LLVMBuildCast(emitter->builder, INSTRUCTIONS[node->op], value.vector, type, ""),
                 TYPES[from].bits <= 8 ? type_bit(NPU_BF16) : 0, !is_float(from)};
}

static LLVMValueRef emit_operation(VectorEmitter *emitter, const Node *node,
                                   LLVMValueRef *operands) {
  static const LLVMIntPredicate predicates[] = {LLVMIntEQ,  LLVMIntNE,  LLVMIntSLT, LLVMIntSLE,
                                                LLVMIntSGT, LLVMIntSGE, LLVMIntULT, LLVMIntULE,
                                                LLVMIntUGT, LLVMIntUGE};
  LLVMBuilderRef builder = emitter->builder;
  LLVMTypeRef type = register_type(emitter, node->type);
  switch (node->op) {
  case OP_NEGF:
    return LLVMBuildFNeg(builder, operands[0], "");
  case OP_SELECT:
    return LLVMBuildSelect(builder, operands[0], operands[1], operands[2], "");
  case OP_CMPF: // LLVM numbers these by their outcomes too.
    return LLVMBuildFCmp(builder, (LLVMRealPredicate)predicate_outcomes(OP_CMPF, (int)node->detail),
                         operands[0], operands[1], "");
  case OP_CMPI:
    return LLVMBuildICmp(builder, predicates[node->detail], operands[0], operands[1], "");
  case OP_SHLI:
  case OP_SHRSI:
  case OP_SHRUI:
    return emit_shift(emitter, node, operands[0], operands[1]);
  case OP_SCALE:
    return emit_scale(emitter, operands);
  default:
    break;
  }
  if (SCALAR_OPS[node->op].kind == KIND_DIVISION)
    return emit_division(emitter, node, operands[0], operands[1]);
  if (INSTRUCTIONS[node->op])
    return LLVMBuildBinOp(builder, INSTRUCTIONS[node->op], operands[0], operands[1], "");
  if (INTRINSICS[node->op])
    return call_intrinsic(emitter, INTRINSICS[node->op], &type, 1, operands,
                          SCALAR_OPS[node->op].arity);
  LLVMValueRef called = call_vector_library(emitter, node, operands);
  return called ? called : call_fallback(emitter, node, operands);
}

static Lanes emit_constant(VectorEmitter *emitter, const Node *node) {
  Lanes value = from_memory(emitter, node->type,
                            splat_integer(emitter, 8 * TYPES[node->type].bytes, node->detail));
  if (node->type == NPU_F32) {
    double number = bits_to_double(NPU_F32, node->detail);
    value.exact_in = node->detail & 0xFFFF ? 0 : type_bit(NPU_BF16);
    value.has_short_nans = number == number || value.exact_in;
  }
  return value;
}

Lanes emit_node(VectorEmitter *emitter, const Node *node) {
  OpKind kind = SCALAR_OPS[node->op].kind;
  if (node->op == OP_CONSTANT)
    return emit_constant(emitter, node);
  if (kind == KIND_CAST)
    return emit_cast(emitter, node, emitter->values[node->operands[0]]);
  LLVMValueRef operands[3] = {NULL};
  // An instruction that gives a NaN copies an operand's, or makes a short one. A call may not.
  Lanes value = {NULL, kind == KIND_PICKING ? ~(TypeSet)0 : 0,
                 kind != KIND_APPROXIMATE || node->op == OP_SCALE};
  FOR_OPERANDS (i, node) {
    Lanes source = emitter->values[node->operands[i]];
    operands[i] = source.vector;
    if (node_type(emitter->body, node->operands[i]) == node->type) {
      value.exact_in &= source.exact_in;
      value.has_short_nans &= source.has_short_nans;
    }
  }
  value.vector = emit_operation(emitter, node, operands);
  return value;
}
