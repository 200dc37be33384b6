// Stock lowering trusts sizes, indices and divisors. These checks turn what would crash into
// errors.
#include "runtime/stock.h"

#include "analysis/loop_read.h"
#include "mlir-c/AffineExpr.h"
#include "mlir-c/Dialect/Linalg.h"

static void require(Builder *builder, int predicate, MlirValue a, MlirValue b,
                    const char *message) {
  build_assert(
      builder,
      BUILD_VALUE(builder, "arith.cmpi", OPERANDS(a, b),
                  RESULT(mlir_type(builder->context, NPU_BOOL)),
                  .attributes = {{"predicate", i64_attribute(builder->context, predicate)}}),
      message);
}

static bool check_linalg_sizes(Sizes *sizes, MlirOperation op) {
  MlirAttribute maps = glue_first_destination(op) < 0 ? mlirAttributeGetNull()
                                                      : mlirLinalgGetIndexingMapsAttribute(op);
  Map first = {0};
  for (int i = 0; maps.ptr && i < operand_count(op); i++) {
    MlirAffineMap map = mlirAffineMapAttrGetValue(mlirArrayAttrGetElement(maps, i));
    for (int dim = 0; dim < rank_of(operand(op, i)); dim++) {
      MlirAffineExpr index = mlirAffineMapGetResult(map, dim);
      Size size = size_of(sizes, operand(op, i), dim);
      const Size *known = map_get(&first, index.ptr, 0);
      if (known && !sizes_require_equal(sizes, op, *known, size))
        return false;
      if (!known && mlirAffineExprIsADim(index))
        map_put(sizes->arena, &first, index.ptr, 0, arena_copy(sizes->arena, &size, sizeof size));
    }
  }
  return true;
}

static void check_operands(Sizes *sizes, MlirOperation op) {
  Builder builder = builder_before(op);
  Opcode code = op_in(op, "arith.") ? opcode_named(ref(op_name(op))) : NO_OPCODE;
  bool divides = (code != NO_OPCODE && SCALAR_OPS[code].kind == KIND_DIVISION) ||
                 op_in(op, "arith.floordiv") || op_in(op, "arith.ceildiv");
  Bits bits = 0;
  if (divides && !is_shaped(operand(op, 1)) && type_of(operand(op, 1)) != NPU_NO_TYPE &&
      (!constant_bits(operand(op, 1), &bits) || !bits))
    require(&builder, CMPI_NE, operand(op, 1), build_constant(&builder, type_of(operand(op, 1)), 0),
            DIVISION_BY_ZERO);
  int tensor = op_is(op, "tensor.extract") ? 0 : op_is(op, "tensor.insert") ? 1 : -1;
  for (int i = tensor + 1; tensor >= 0 && i < operand_count(op); i++)
    require(&builder, CMPI_ULT, operand(op, i),
            size_value(sizes, &builder, size_of(sizes, operand(op, tensor), i - tensor - 1)),
            "index out of range");
  for (int i = 0; (op_is(op, "npu.alloc") || op_is(op, "tensor.empty")) && i < operand_count(op);
       i++)
    require(&builder, CMPI_SGE, operand(op, i), build_index(&builder, 0),
            "cannot allocate a tensor with a negative size");
}

static MlirValue build_element_count(Builder *builder, MlirValue tensor) {
  MlirValue count = build_index(builder, 1);
  MlirType index = mlirValueGetType(count);
  for (int dim = 0; dim < rank_of(tensor); dim++) {
    MlirValue position = build_index(builder, dim);
    MlirValue size = BUILD_VALUE(builder, "tensor.dim", OPERANDS(tensor, position), RESULT(index));
    count = BUILD_VALUE(builder, "arith.muli", OPERANDS(count, size), RESULT(index));
  }
  return count;
}

static void check_reshape(MlirOperation op) {
  if (!(op_is(op, "tensor.reshape") || op_is(op, "tensor.expand_shape")) ||
      !is_tensor(operand(op, 0)) || !is_tensor(result(op, 0)) ||
      (mlirShapedTypeHasStaticShape(mlirValueGetType(operand(op, 0))) &&
       mlirShapedTypeHasStaticShape(mlirValueGetType(result(op, 0)))))
    return;
  Builder builder = builder_after(op);
  MlirValue before = build_element_count(&builder, operand(op, 0));
  require(&builder, CMPI_EQ, before, build_element_count(&builder, result(op, 0)),
          "a reshape must keep the number of elements");
}

// The CPU back end checks the bodies that it takes.
static bool is_ours(Sizes *sizes, MlirOperation op) {
  LoopReader reader = {.sizes = sizes};
  return is_pointwise(op) && loop_read(&reader, op);
}

bool add_runtime_checks(MlirOperation module, bool takes_loops) {
  Arena arena = {0};
  Sizes sizes = {.arena = &arena};
  Ops ops = host_ops(&arena, module);
  bool ok = true;
  FOR_EACH (op, ops) {
    sizes_visit(&sizes, *op);
    check_operands(&sizes, *op);
    check_reshape(*op);
    if (!op_in(*op, "linalg."))
      continue;
    ok = ok && check_linalg_sizes(&sizes, *op);
    if (first_block(*op).ptr && !(takes_loops && is_ours(&sizes, *op)))
      FOR_OPS (inner, first_block(*op))
        check_operands(&sizes, inner);
  }
  arena_free(&arena);
  return ok;
}
