#include "backend/cpu/ops.h"

#include <math.h>

enum { LARGEST_TRACKED = 1 << 11 };

// Each is an LLVMOpcode, or 0.
static const int INSTRUCTIONS[NO_OPCODE] = {
    [OP_ADDF] = LLVMFAdd,  [OP_SUBF] = LLVMFSub,  [OP_MULF] = LLVMFMul,  [OP_ADDI] = LLVMAdd,
    [OP_SUBI] = LLVMSub,   [OP_MULI] = LLVMMul,   [OP_ANDI] = LLVMAnd,   [OP_ORI] = LLVMOr,
    [OP_XORI] = LLVMXor,   [OP_DIVSI] = LLVMSDiv, [OP_DIVUI] = LLVMUDiv, [OP_REMSI] = LLVMSRem,
    [OP_REMUI] = LLVMURem, [OP_SHLI] = LLVMShl,   [OP_SHRSI] = LLVMAShr, [OP_SHRUI] = LLVMLShr,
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
  LLVMValueRef would_trap = LLVMBuildOr(builder, zero, negates, "");
  b = LLVMBuildSelect(builder, would_trap, one, b, "");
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
  return LLVMBuildSelect(builder, would_trap,
                         divides ? LLVMBuildNeg(builder, a, "") : LLVMConstNull(LLVMTypeOf(a)),
                         answer, "");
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
  case OP_DIVF: // LLVM 22 takes 0 / 0 for 0 in a select, if it finds those zeros late.
    return LLVMBuildFDiv(builder,
                         call_intrinsic(emitter, "llvm.arithmetic.fence", &type, 1, operands, 1),
                         operands[1], "");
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
  return emit_call(emitter, node, operands);
}

static Lanes emit_constant(VectorEmitter *emitter, const Node *node) {
  Lanes value = from_memory(emitter, node->type,
                            splat_integer(emitter, 8 * TYPES[node->type].bytes, node->detail));
  double number = bits_value(node->type, node->detail),
         size = is_float(node->type) ? fabs(number) : number;
  if (size >= 0 && size <= LARGEST_TRACKED && size == floor(size))
    value.whole_limit = max64((int64_t)size, 1);
  if (node->type == NPU_F32) {
    bool is_f16 = bits_to_double(NPU_F16, bits_of_double(NPU_F16, number)) == number;
    value.exact_in =
        (node->detail & 0xFFFF ? 0 : type_bit(NPU_BF16)) | (is_f16 ? type_bit(NPU_F16) : 0);
    value.has_short_nans = number == number || value.exact_in;
  }
  return value;
}

// Quantised values are small whole numbers, which need no rounding to a half type.
static int64_t whole_limit(const VectorEmitter *emitter, const Node *node) {
  if (SCALAR_OPS[node->op].arity != 2)
    return 0;
  int64_t a = emitter->values[node->operands[0]].whole_limit,
          b = emitter->values[node->operands[1]].whole_limit;
  const Node *second = node_at(&emitter->loop->body, node->operands[1]);
  switch (node->op) {
  case OP_ADDF:
  case OP_SUBF:
    return a && b && a + b <= LARGEST_TRACKED ? a + b : 0;
  case OP_ANDI:
    return a ? a : b;
  case OP_SHRUI:
    return node->type == NPU_I8 && second->op == OP_CONSTANT && second->detail < 8
               ? UINT8_MAX >> second->detail
               : 0;
  default:
    return 0;
  }
}

// Whether a select is `a != a ? b : a`.
static bool replaces_nans(const Body *body, const Node *select) {
  const Node *test = node_at(body, select->operands[0]);
  return test->op == OP_CMPF && test->detail == CMPF_UNE &&
         test->operands[0] == select->operands[2] && test->operands[1] == select->operands[2];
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
                 kind != KIND_APPROXIMATE || node->op == OP_SCALE, whole_limit(emitter, node)};
  FOR_OPERANDS (i, node) {
    Lanes source = emitter->values[node->operands[i]];
    operands[i] = source.vector;
    if (node_type(&emitter->loop->body, node->operands[i]) == node->type) {
      value.exact_in &= source.exact_in;
      value.has_short_nans &= source.has_short_nans;
    }
  }
  if (node->op == OP_SELECT && replaces_nans(&emitter->loop->body, node))
    value.has_short_nans = emitter->values[node->operands[1]].has_short_nans;
  value.vector = emit_operation(emitter, node, operands);
  return value;
}
