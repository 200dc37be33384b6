// Math functions: a formula where that is faster than the vector library, and else a call.
// The coefficients come from ../fit_polynomials.py.
#include "backend/cpu/ops.h"

#include "backend/expand.h"
#include "support/host.h"

#include <dlfcn.h>

// Takes n pi from x, with pi in three parts, and gives the sine of the rest the sign of `flips`.
#define SINE_OF_REST                                                                               \
  "r = fma(n, 3.430249e-15, fma(n, 8.742278e-8, fma(n, -3.1415927, x))); q = r * r;"               \
  "y = fma(r * q, poly(q, -0.16666658, 0.00833303, -0.0001980685, 2.5995196e-6), r);"              \
  "near = from_bits(bits(y) ^ flips);"
// Finds k and a small m such that x is 2^k (1 + m).
#define SPLIT_X                                                                                    \
  "tiny = x < 0x1p-126; i = bits(tiny ? x * 0x1p24 : x) - 0x3F3504F3; e = to_f32(i >> 23);"        \
  "k = tiny ? e - 24 : e; m = from_bits((i & 0x7FFFFF) + 0x3F3504F3) - 1;"
#define LOG_OF_PARTS                                                                               \
  "y = fma(k, 0.6931471825, fma(m * m, poly(m, -0.4999999, 0.33333945, -0.25001776, 0.1996224,"    \
  "-0.16570313, 0.14916356, -0.14307725, 0.087387964), m));"

// NOLINTBEGIN(bugprone-suspicious-missing-comma): each formula spans lines.
static const char *const F32_FORMULAS[NO_OPCODE] = {
    // 2 to the b log2(a), in f64 and to 26 bits at least, so it is exact wherever it can be.
    [OP_POWF] =
        "x = abs(a);" SPLIT_X
        "w = to_f64(m); l = fma(w, poly(w, 1.44269504094, -0.721347525198, 0.480898320672,"
        "-0.360672801909, 0.288540646269, -0.240504134426, 0.206096178434, -0.17904741056,"
        "0.159002568857, -0.156980672572, 0.154852242672, -0.0863431587222), to_f64(x == 0 ? -INF "
        ": "
        "k));"
        "t = clamp_max(clamp_min(l * to_f64(b), -160), 130); n = t + 0x1.80000000003FFp52;"
        "y = to_f32(from_bits(bits(n) << 52) * poly(t - (n - 0x1.80000000003FFp52), 1, "
        "0.693147202855,"
        "0.240226479136, 0.0555033247122, 0.0096184373612, 0.00133988743857, 0.000153533609265));"
        "odd = trunc(b) == b & trunc(b / 2) * 2 != b;"
        "usual = x != x ? a : trunc(b) != b & a < 0 ? NAN : odd ? copysign(y, a) : y;"
        "x == INF | b == 0 | b - b != 0 ? to_f32(powf(to_f64(a), to_f64(b))) : usual",
    // Adding 1.5 * 2^23 rounds to a whole number, and leaves its parity in the last bit.
    [OP_SIN] = "x = abs(a); t = fma(x, 0.318309886, 12582912); n = t - 12582912;"
               "flips = bits(t) << 31 ^ bits(a) & 0x80000000;" SINE_OF_REST
               "x > 0x1p19 ? to_f32(sin(to_f64(a))) : near",
    [OP_COS] = "x = abs(a); t = fma(x, 0.318309886, 0.5) + 12582912; n = t - 12582912 - 0.5;"
               "flips = bits(t) << 31;" SINE_OF_REST "x > 0x1p19 ? to_f32(cos(to_f64(a))) : near",
    [OP_LOG] =
        "x = a;" SPLIT_X LOG_OF_PARTS "a > 0 & a < INF ? y : a == 0 ? -INF : a < 0 ? NAN : a",
    [OP_LOG1P] = "k = to_f32(bits(a + 1) - 0x3F3504F3 >> 23); s = scale(1, -k);"
                 "m = fma(a, s, s - 1);" LOG_OF_PARTS
                 "a > -1 & a < INF ? copysign(y, a) : a == -1 ? -INF : a < -1 ? NAN : a",
    // A small quotient is right or one too large, and the remainder is exact either way.
    [OP_REMF] =
        "x = abs(a); y = abs(b); q = trunc(x / y); r = fma(-q, y, x);"
        "q < 0x1p23 & y < INF ? copysign(r < 0 ? r + y : r, a) : to_f32(to_f64(a) % to_f64(b))",
};

// SLEEF, the library on Arm, overflows early in these. For f32, its f64 functions have the range.
#define VIA_F64(function) "to_f32(" function "(to_f64(a)))"
static const char *const SLEEF_F32_FORMULAS[NO_OPCODE] = {[OP_SINH] = VIA_F64("sinh"),
                                                          [OP_COSH] = VIA_F64("cosh"),
                                                          [OP_ASINH] = VIA_F64("asinh"),
                                                          [OP_ACOSH] = VIA_F64("acosh")};

#define LN_2 "0.6931471805599453"
// log(u) / (u - 1) changes so slowly that the rounding of u does not show in it.
#define LOG1P_OF_V "u = 1 + v; l = log(big ? x : u); y = u == 1 ? v : l * (v / (u - 1));"
// Where x is big, exp(x) / 2 may be finite though exp(x) is not.
#define HALF_EXP "x = abs(a); big = x > 700; t = expm1(big ? x / 2 : x); e = t + 1;"
static const char *const SLEEF_F64_FORMULAS[NO_OPCODE] = {
    [OP_SINH] = HALF_EXP "copysign(big ? e / 2 * e : (t + t / e) / 2, a)",
    [OP_COSH] = HALF_EXP "big ? e / 2 * e : (e + 1 / e) / 2",
    [OP_LOG1P] = "x = a; big = x > 0x1p60; v = x;" LOG1P_OF_V "big ? l : y",
    [OP_ASINH] =
        "x = abs(a); big = x > 0x1p28; v = x + x * x / (1 + sqrt(fma(x, x, 1)));" LOG1P_OF_V
        "copysign(big ? l + " LN_2 " : y, a)",
    [OP_ACOSH] = "x = a; big = x > 0x1p28; t = x - 1; v = t + sqrt(fma(t, t, 2 * t));" LOG1P_OF_V
                 "big ? l + " LN_2 " : x < 1 ? NAN : y",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

const char *cpu_expansion(const Body *body, const Node *node, const void *context) {
  (void)context;
  if (node->op == OP_RSQRT)
    return RSQRT_FORMULA;
  NpuType type = node_operand_type(body, node);
  if (type != NPU_F32)
    return HOST_IS_ARM && type == NPU_F64 ? SLEEF_F64_FORMULAS[node->op] : NULL;
  if (HOST_IS_ARM && SLEEF_F32_FORMULAS[node->op])
    return SLEEF_F32_FORMULAS[node->op];
  return F32_FORMULAS[node->op] ? F32_FORMULAS[node->op] : f32_math_formula(node->op);
}

LLVMValueRef emit_scale(VectorEmitter *emitter, const LLVMValueRef *operands) {
  LLVMBuilderRef builder = emitter->builder;
  if (emitter->features->has_avx512) {
    enum { WIDTH = 16, CURRENT_ROUNDING = 4 };
    LLVMValueRef extra[] = {
        LLVMConstNull(LLVMVectorType(LLVMFloatTypeInContext(emitter->context), WIDTH)),
        LLVMConstAllOnes(integer(emitter, WIDTH)),
        LLVMConstInt(integer(emitter, 32), CURRENT_ROUNDING, false)};
    LLVMValueRef function = intrinsic(emitter, "llvm.x86.avx512.mask.scalef.ps.512", NULL, 0);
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

// Null if the library lacks the function, or is not exact where it must be.
static LLVMValueRef call_vector_library(VectorEmitter *emitter, const Node *node,
                                        const LLVMValueRef *operands) {
  const ScalarOp *row = &SCALAR_OPS[node->op];
  const CpuFeatures *features = emitter->features;
  int width = features->vector_bytes / TYPES[node->type].bytes;
  bool for_f32 = node_at(&emitter->loop->body, node->operands[0])->op == OP_EXTF ||
                 node_at(&emitter->loop->body, node->operands[1 % row->arity])->op == OP_EXTF;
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

static int only_user(const Loop *loop, int node) {
  int user = NO_NODE, uses = 0;
  FOR_EACH (output, loop->outputs)
    if (output->node == node)
      return NO_NODE;
  for (int n = node + 1; n < loop->body.nodes.count; n++)
    FOR_OPERANDS (i, node_at(&loop->body, n))
      if (node_at(&loop->body, n)->operands[i] == node) {
        user = n;
        uses++;
      }
  return uses == 1 ? user : NO_NODE;
}

// The select that alone reads the node, through casts, if its other operands are ready; or NO_NODE.
static int ready_select(const VectorEmitter *emitter, int node, bool *on_true) {
  for (int user; (user = only_user(emitter->loop, node)) != NO_NODE; node = user) {
    const Node *reader = node_at(&emitter->loop->body, user);
    if (SCALAR_OPS[reader->op].kind == KIND_CAST)
      continue;
    *on_true = reader->operands[1] == node;
    bool is_ready = reader->op == OP_SELECT && emitter->values[reader->operands[0]].vector &&
                    emitter->values[reader->operands[*on_true ? 2 : 1]].vector;
    return is_ready ? user : NO_NODE;
  }
  return NO_NODE;
}

static LLVMValueRef call_library(VectorEmitter *emitter, const Node *node,
                                 const LLVMValueRef *operands) {
  LLVMValueRef called = call_vector_library(emitter, node, operands);
  return called ? called : call_fallback(emitter, node, operands);
}

// Where a select takes the call's value, both are skipped unless some lane needs them. The nodes up
// to the select are then emitted here.
LLVMValueRef emit_call(VectorEmitter *emitter, const Node *node, const LLVMValueRef *operands) {
  enum { OFTEN = 1000 };
  LLVMBuilderRef builder = emitter->builder;
  const Body *body = &emitter->loop->body;
  bool on_true;
  int call = (int)(node - body->nodes.items), select = ready_select(emitter, call, &on_true);
  if (select == NO_NODE)
    return call_library(emitter, node, operands);
  const int *choices = node_at(body, select)->operands;
  LLVMValueRef condition = emitter->values[choices[0]].vector;
  LLVMValueRef is_needed =
      any_lane(emitter, on_true ? condition : LLVMBuildNot(builder, condition, ""));
  LLVMBasicBlockRef from[] = {LLVMGetInsertBlock(builder), new_block(emitter)},
                    after = new_block(emitter);
  // Calls clobber every vector register. Marked as rare, this one saves and restores them itself.
  LLVMMetadataRef weights[] = {
      LLVMMDStringInContext2(emitter->context, "branch_weights", strlen("branch_weights")),
      metadata_number(emitter, 1), metadata_number(emitter, OFTEN)};
  set_metadata(emitter, LLVMBuildCondBr(builder, is_needed, from[1], after), "prof", weights,
               COUNT(weights));
  LLVMPositionBuilderAtEnd(builder, from[1]);
  emitter->values[call] = (Lanes){call_library(emitter, node, operands)};
  for (int n = call; n != select;) {
    n = only_user(emitter->loop, n);
    emitter->values[n] = emit_node(emitter, node_at(body, n));
  }
  LLVMBuildBr(builder, after);
  LLVMPositionBuilderAtEnd(builder, after);
  LLVMValueRef values[] = {emitter->values[choices[on_true ? 2 : 1]].vector,
                           emitter->values[select].vector};
  emitter->values[select].vector = LLVMBuildPhi(builder, LLVMTypeOf(values[0]), "");
  LLVMAddIncoming(emitter->values[select].vector, values, from, 2);
  return emitter->values[call].vector;
}
