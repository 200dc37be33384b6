// Upstream's lowering to LLVM changes some values. These rewrites keep them.
#include "runtime/stock.h"

static void replace(MlirOperation op, MlirValue value) {
  mlirValueReplaceAllUsesOfWith(result(op, 0), value);
  mlirOperationDestroy(op);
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
  replace(op, BUILD_VALUE(
                  &builder, "func.call", OPERANDS(operand(op, 0)), RESULT(type),
                  .attributes = {{"callee", mlirFlatSymbolRefAttrGet(builder.context, ref(name))}}));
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
