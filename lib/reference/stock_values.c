// Upstream's lowering to LLVM changes some values, and leaves others undefined. These rewrites of
// scalar ops give each the value that it has in a kernel.
#include "reference/stock.h"

#include "ops/body_write.h"
#include "ops/formula.h"
#include "support/host.h"

#define FITS "b >= 0 & b < WIDTH"
#define QUOTIENT "q = b == -1 ? -a : divsi(a, b == -1 ? 1 : b);"
#define TWO_TO_31 "2147483648"
#define TWO_TO_63 "9223372036854775808"

// To LLVM, dividing the smallest integer by -1 is a crash, and a shift by the width is poison.
static const struct {
  const char *name, *formula;
} INTEGER_OPS[] = {
    {"arith.divsi", QUOTIENT "q"},
    {"arith.remsi", QUOTIENT "a - q * b"},
    {"arith.floordivsi", QUOTIENT "q * b != a & (a < 0) != (b < 0) ? q - 1 : q"},
    {"arith.ceildivsi", QUOTIENT "q * b != a & (a < 0) == (b < 0) ? q + 1 : q"},
    {"arith.shli", FITS " ? shli(a, b) : 0"},
    {"arith.shrui", FITS " ? shrui(a, b) : 0"},
    {"arith.shrsi", "shrsi(a, " FITS " ? b : WIDTH - 1)"},
};

static void replace(MlirOperation op, MlirValue value) {
  mlirValueReplaceAllUsesOfWith(result(op, 0), value);
  erase_op(op);
}

// Upstream folds atan2(0, 0) to NaN. Beside a zero, only the sign of the second operand counts.
static MlirWalkResult guard_fold(MlirOperation op, void *unused) {
  (void)unused;
  if (op_is(op, "math.atan2") && !is_shaped(result(op, 0)) &&
      type_of(result(op, 0)) != NPU_NO_TYPE) {
    Builder builder = builder_before(op);
    mlirOperationSetOperand(op, 1,
                            BUILD_FORMULA(&builder, "a == 0 & b == 0 ? copysign(1, b) : b",
                                          operand(op, 0), operand(op, 1)));
  }
  return op_is(op, "npu.kernel") ? MlirWalkResultSkip : MlirWalkResultAdvance;
}

void guard_folds(MlirOperation module) {
  mlirOperationWalk(module, guard_fold, NULL, MlirWalkPreOrder);
}

static void define_integer_op(MlirOperation op) {
  for (int i = 0; i < COUNT(INTEGER_OPS); i++)
    if (op_is(op, INTEGER_OPS[i].name)) {
      Builder builder = builder_before(op);
      replace(op, BUILD_FORMULA(&builder, INTEGER_OPS[i].formula, operand(op, 0), operand(op, 1)));
      return;
    }
}

// Out of range, Arm gives the nearest integer of 32 or 64 bits, and 0 for NaN.
#define SATURATE_SIGNED(TO, LIMIT)                                                                 \
  "n = " TO "(abs(x) < " LIMIT " ? x : x != x ? 0 : -" LIMIT ") - " TO "(x >= " LIMIT ")"
#define SATURATE_UNSIGNED(TO, HALF, LAST_BIT)                                                      \
  "over = x / 2 >= " HALF "; top = x >= " HALF "; y = over ? 0 : top ? x - " HALF                  \
  " : x > 0 ? x : 0;"                                                                              \
  "n = " TO "(y) ^ " TO "(top) << " LAST_BIT " | 0 - " TO "(over)"

static const char *saturating_cast(MlirOperation op, NpuType to) {
  if (op_is(op, "arith.fptoui"))
    return to == NPU_I64 ? SATURATE_UNSIGNED("to_i64", TWO_TO_63, "63")
                         : SATURATE_UNSIGNED("to_i32", TWO_TO_31, "31");
  return to == NPU_I64 ? SATURATE_SIGNED("to_i64", TWO_TO_63)
                       : SATURATE_SIGNED("to_i32", TWO_TO_31);
}

// Out of range, x86 gives the smallest integer of 32 or 64 bits, and narrower types wrap that.
static void define_cast(MlirOperation op, NpuType to) {
  const char *wide = HOST_IS_ARM ? saturating_cast(op, to)
                     : op_is(op, "arith.fptoui")
                         ? "top = x >= " TWO_TO_63 "; y = top ? x - " TWO_TO_63 " : x;"
                           "n = to_i64(abs(y) < " TWO_TO_63 " ? y : -" TWO_TO_63
                           ") ^ to_i64(top) << 63"
                     : to == NPU_I64 ? "n = to_i64(abs(x) < " TWO_TO_63 " ? x : -" TWO_TO_63 ")"
                                     : "n = to_i32(abs(x) < " TWO_TO_31 " ? x : -" TWO_TO_31 ")";
  Arena arena = {0};
  Builder builder = builder_before(op);
  const char *formula =
      format(&arena, "x = to_%s(a); %s; to_%s(n)",
             TYPES[compute_type(type_of(operand(op, 0)))].name, wide, TYPES[to].name);
  replace(op, BUILD_FORMULA(&builder, formula, operand(op, 0)));
  arena_free(&arena);
}

static MlirWalkResult define_value(MlirOperation op, void *unused) {
  (void)unused;
  if (!op_in(op, "arith.") || !operand_count(op) || is_shaped(operand(op, 0)) ||
      type_of(operand(op, 0)) == NPU_NO_TYPE)
    return MlirWalkResultAdvance;
  NpuType type = type_of(result(op, 0));
  if (!op_in(op, "arith.fpto"))
    define_integer_op(op);
  else if (TYPES[type].category == CATEGORY_INTEGER && type != NPU_NO_TYPE)
    define_cast(op, type);
  return MlirWalkResultAdvance;
}

void define_values(MlirOperation module) {
  mlirOperationWalk(module, define_value, NULL, MlirWalkPostOrder);
}

// Upstream marks the casts around each half op as fit to fold away.
static void keep_rounding(MlirOperation cast) {
  mlirOperationSetAttributeByName(
      cast, ref("fastmath"),
      mlirAttributeParseGet(mlirOperationGetContext(cast), ref("#arith.fastmath<none>")));
}

// arith-expand would turn minimum and maximum into comparisons, which take -0 and +0 to be equal.
static void use_intrinsic(MlirOperation op, const char *name) {
  Builder builder = builder_before(op);
  mlirContextGetOrLoadDialect(builder.context, ref("llvm"));
  replace(op, BUILD_VALUE(&builder, name, OPERANDS(operand(op, 0), operand(op, 1)),
                          RESULT(mlirValueGetType(result(op, 0)))));
}

// Upstream computes exp(x) - 1 and log(1 + x), which lose every digit of a small x.
static void call_library(MlirOperation op, const char *name) {
  Builder builder = builder_before(op);
  MlirType type = mlirValueGetType(result(op, 0));
  declare_function(enclosing(op, "builtin.module"), name,
                   mlirFunctionTypeGet(builder.context, 1, &type, 1, &type));
  replace(op, BUILD_VALUE(&builder, "func.call", OPERANDS(operand(op, 0)), RESULT(type),
                          .attributes = {
                              {"callee", mlirFlatSymbolRefAttrGet(builder.context, ref(name))}}));
}

static MlirWalkResult keep_value(MlirOperation op, void *unused) {
  (void)unused;
  if (op_is(op, "arith.extf") || op_is(op, "arith.truncf"))
    keep_rounding(op);
  if (result_count(op) != 1 || !mlirTypeIsAFloat(mlirValueGetType(result(op, 0))))
    return MlirWalkResultAdvance;
  NpuType type = type_of(result(op, 0)); // Math on half types has been widened by now.
  if (op_is(op, "arith.maximumf"))
    use_intrinsic(op, "llvm.intr.maximum");
  else if (op_is(op, "arith.minimumf"))
    use_intrinsic(op, "llvm.intr.minimum");
  else if (op_is(op, "math.expm1") && type != NPU_NO_TYPE)
    call_library(op, type == NPU_F64 ? "expm1" : "expm1f");
  else if (op_is(op, "math.log1p") && type != NPU_NO_TYPE)
    call_library(op, type == NPU_F64 ? "log1p" : "log1pf");
  return MlirWalkResultAdvance;
}

void keep_values(MlirOperation module) {
  mlirOperationWalk(module, keep_value, NULL, MlirWalkPostOrder);
}
