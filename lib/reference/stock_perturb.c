// Two correct runs may differ wherever a math function is approximate or a sum is taken in another
// order. To learn how far that can move each element of a result, the reference is run again with
// the result of every such step moved by its bound.
//
//   %y = math.exp %x : f32
// becomes
//   %e = math.exp %x : f32
//   %y = arith.truncf (call @npu.runtime.perturb(arith.extf %e, 4 ULP, ...))
#include "reference/stock.h"

#include "support/map.h"

#include <float.h>
#include <math.h>

enum { MATH_ULPS = 4, ADDEND_ULPS = 4, RUNS_OF_WHOLE_STEPS = 16 };

typedef enum {
  EITHER_WAY, // In each run anew: the errors of a long sum do not all point one way.
  ONE_WAY,    // Up in the first run and down in the second, and then either way.
} Drift;

static _Thread_local struct {
  int run;
  uint64_t random;
} state;

void perturbation_begin(int run) {
  state.run = run;
  state.random = hash_mix((uint64_t)run, 1);
}

double perturb(double value, double relative, double smallest_normal, double drift) {
  state.random = state.random * 6364136223846793005U + 1442695040888963407U; // Knuth's generator.
  bool goes_up = drift == ONE_WAY && state.run < 2 ? state.run == 0 : state.random >> 63;
  double step = relative * fmax(fabs(value), smallest_normal);
  // What follows need not be monotonic, as the sine of a large number is not.
  if (state.run >= RUNS_OF_WHOLE_STEPS)
    step *= (double)(uint16_t)(state.random >> 32) / UINT16_MAX;
  if (value == 0 || !isfinite(value))
    return value;
  return goes_up ? value + step : value - step;
}

static MlirValue build_real(Builder *builder, double value) {
  return build_constant(builder, NPU_F64, bits_of_double(NPU_F64, value));
}

// Moves `value` by some units in the last place of `precision`. `first` gets the op that reads it.
static MlirValue build_perturbed(Builder *builder, MlirValue value, NpuType precision, int ulps,
                                 Drift drift, MlirOperation *first) {
  MlirType own = mlirValueGetType(value), f64 = mlirF64TypeGet(builder->context);
  bool is_narrow = type_of(value) != NPU_F64;
  double smallest_normal = precision == NPU_F64   ? DBL_MIN
                           : precision == NPU_F16 ? 0x1p-14
                                                  : FLT_MIN;
  MlirValue wide =
      is_narrow ? BUILD_VALUE(builder, "arith.extf", OPERANDS(value), RESULT(f64)) : value;
  MlirValue bounds[] = {build_real(builder, ulps * TYPES[precision].epsilon),
                        build_real(builder, smallest_normal), build_real(builder, drift)};
  MlirValue moved = BUILD_VALUE(
      builder, "func.call", OPERANDS(wide, bounds[0], bounds[1], bounds[2]), RESULT(f64),
      .attributes = {
          {"callee", mlirFlatSymbolRefAttrGet(builder->context, ref(PERTURB_CALLBACK))}});
  *first = definition(is_narrow ? wide : moved);
  return is_narrow ? BUILD_VALUE(builder, "arith.truncf", OPERANDS(moved), RESULT(own)) : moved;
}

static void perturb_result(MlirOperation op, int ulps, Drift drift) {
  Builder builder = builder_after(op);
  MlirOperation reader;
  MlirValue value = result(op, 0);
  MlirValue moved = build_perturbed(&builder, value, type_of(value), ulps, drift, &reader);
  mlirValueReplaceAllUsesExcept(value, moved, 1, &reader);
}

static bool is_approximate(MlirOperation op) {
  static const char *const exact[] = {"math.absf",  "math.copysign", "math.ceil",      "math.floor",
                                      "math.trunc", "math.round",    "math.roundeven", "math.sqrt",
                                      "math.fma",   "math.clampf"};
  for (int i = 0; i < COUNT(exact); i++)
    if (op_is(op, exact[i]))
      return false;
  return op_in(op, "math.");
}

// Whether the op is `total + x` or `total * x` in the body of a linalg op that reduces; then
// `addend` is the position of x.
static bool accumulates(MlirOperation op, int *addend) {
  MlirOperation parent = mlirOperationGetParentOperation(op);
  if (!(op_is(op, "arith.addf") || op_is(op, "arith.mulf")) || !op_in(parent, "linalg.") ||
      glue_is_parallel_linalg(parent))
    return false;
  for (int i = 0; i < 2; i++) {
    MlirValue total = operand(op, i);
    *addend = 1 - i;
    if (mlirValueIsABlockArgument(total) && block_of(total).ptr == first_block(parent).ptr &&
        mlirBlockArgumentGetArgNumber(total) >= glue_first_destination(parent))
      return true;
  }
  return false;
}

// The widening may be in the body that sums, or in that of the op that gives its input.
static NpuType type_before_widening(MlirValue addend) {
  MlirOperation sum = mlirBlockGetParentOperation(block_of(addend));
  if (mlirValueIsABlockArgument(addend) && op_in(sum, "linalg.")) {
    MlirValue input = operand(sum, (int)mlirBlockArgumentGetArgNumber(addend));
    if (op_is(definition(input), "linalg.generic"))
      addend = operand(mlirBlockGetTerminator(first_block(definition(input))),
                       (int)mlirOpResultGetResultNumber(input));
  }
  return type_of(op_is(definition(addend), "arith.extf") ? operand(definition(addend), 0) : addend);
}

// The reference may sum in a wider type than the program does. Then its own rounding says nothing,
// and each addend carries the bound instead.
static void perturb_sum(MlirOperation op, int position) {
  MlirValue addend = operand(op, position);
  MlirOperation reader;
  NpuType precision = type_before_widening(addend);
  Builder builder = builder_before(op);
  mlirOperationSetOperand(
      op, position,
      build_perturbed(&builder, addend, compute_type(precision), ADDEND_ULPS, ONE_WAY, &reader));
  perturb_result(op, 1, EITHER_WAY);
}

typedef struct {
  Arena arena;
  Ops ops;
} Found;

static MlirWalkResult collect(MlirOperation op, void *data) {
  Found *found = data;
  if (result_count(op) == 1 && !is_shaped(result(op, 0)) && is_float(type_of(result(op, 0))))
    PUSH(&found->arena, found->ops, op);
  return MlirWalkResultAdvance;
}

void add_perturbations(MlirOperation module) {
  Found found = {0};
  mlirOperationWalk(module, collect, &found, MlirWalkPreOrder);
  FOR_EACH (op, found.ops) {
    int addend;
    if (is_approximate(*op))
      perturb_result(*op, is_half(type_of(result(*op, 0))) ? 1 : MATH_ULPS, ONE_WAY);
    else if (accumulates(*op, &addend))
      perturb_sum(*op, addend);
  }
  MlirContext context = mlirOperationGetContext(module);
  MlirType f64 = mlirF64TypeGet(context), reals[] = {f64, f64, f64, f64};
  declare_function(module, PERTURB_CALLBACK,
                   mlirFunctionTypeGet(context, COUNT(reals), reals, 1, reals));
  arena_free(&found.arena);
}
