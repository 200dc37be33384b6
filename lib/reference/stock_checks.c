// Stock lowering trusts sizes, indices and divisors. These checks turn what would crash into
// errors.
#include "reference/stock.h"

#include "kernel/loop_read.h"
#include "mlir-c/AffineExpr.h"
#include "mlir-c/Dialect/Linalg.h"
#include "ops/body_write.h"

#define REQUIRE(builder, message, ...)                                                             \
  build_assert(builder, BUILD_FORMULA(builder, __VA_ARGS__), message)

static bool check_linalg_sizes(Sizes *sizes, MlirOperation op) {
  MlirAttribute maps = glue_first_destination(op) < 0 || !op_in(op, "linalg.")
                           ? mlirAttributeGetNull()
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

static void check_divisor(MlirOperation op) {
  Opcode code = op_in(op, "arith.") ? opcode_named(ref(op_name(op))) : NO_OPCODE;
  bool divides = (code != NO_OPCODE && SCALAR_OPS[code].kind == KIND_DIVISION) ||
                 op_in(op, "arith.floordiv") || op_in(op, "arith.ceildiv");
  Builder builder = builder_before(op);
  if (divides && !is_shaped(operand(op, 1)) && type_of(operand(op, 1)) != NPU_NO_TYPE)
    REQUIRE(&builder, DIVISION_BY_ZERO, "a != 0", operand(op, 1));
}

static MlirValue build_size(Sizes *sizes, Builder *builder, MlirValue tensor, int dim) {
  return size_value(sizes, builder, size_of(sizes, tensor, dim));
}

static void check_indices(Sizes *sizes, MlirOperation op) {
  Builder builder = builder_before(op);
  int tensor = op_is(op, "tensor.extract") ? 0 : op_is(op, "tensor.insert") ? 1 : -1;
  for (int i = tensor + 1; tensor >= 0 && i < operand_count(op); i++)
    REQUIRE(&builder, "index out of range", "a >= 0 & a < b", operand(op, i),
            build_size(sizes, &builder, operand(op, tensor), i - tensor - 1));
}

// The verifier has checked what is static.
static void check_slice(Sizes *sizes, MlirOperation op) {
  static const char *const lists[] = {"static_offsets", "static_sizes", "static_strides"};
  int tensor = op_is(op, "tensor.extract_slice") ? 0 : op_is(op, "tensor.insert_slice") ? 1 : -1;
  if (tensor < 0 || (operand_count(op) == tensor + 1 &&
                     mlirShapedTypeHasStaticShape(mlirValueGetType(operand(op, tensor)))))
    return;
  Builder builder = builder_before(op);
  int next[COUNT(lists)] = {tensor + 1}; // The operand for each list's next `?` entry.
  for (int i = 1; i < COUNT(lists); i++)
    next[i] =
        next[i - 1] + mlirDenseI32ArrayGetElement(attribute(op, "operandSegmentSizes"), tensor + i);
  for (int dim = 0; dim < rank_of(operand(op, tensor)); dim++) {
    MlirValue entries[COUNT(lists)];
    for (int i = 0; i < COUNT(lists); i++) {
      int64_t entry = mlirDenseI64ArrayGetElement(attribute(op, lists[i]), dim);
      entries[i] = entry == DYNAMIC ? operand(op, next[i]++) : build_index(&builder, entry);
    }
    REQUIRE(&builder, "a slice is out of range",
            "last = a + (b - 1) * c; b == 0 | b > 0 & min(a, last) >= 0 & max(a, last) < d",
            entries[0], entries[1], entries[2],
            build_size(sizes, &builder, operand(op, tensor), dim));
  }
}

// Upstream's product of the sizes may wrap, so this one is in f64.
static void check_allocation(MlirOperation op) {
  if (!(op_is(op, "npu.alloc") || op_is(op, "tensor.empty")) || !operand_count(op))
    return;
  Builder builder = builder_before(op);
  MlirValue tensor = result(op, 0);
  double known = TYPES[type_of(tensor)].bytes;
  for (int dim = 0; dim < rank_of(tensor); dim++)
    known *= dim_of(tensor, dim) == DYNAMIC ? 1 : (double)dim_of(tensor, dim);
  MlirValue bytes = build_constant(&builder, NPU_F64, bits_of_double(NPU_F64, known));
  for (int i = 0; i < operand_count(op); i++) {
    REQUIRE(&builder, "cannot allocate a tensor with a negative size", "a >= 0", operand(op, i));
    bytes = BUILD_FORMULA(&builder, "a * to_f64(b)", bytes, operand(op, i));
  }
  REQUIRE(&builder, "the size of this allocation overflows 64 bits", "a < 9.2e18", bytes);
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
  REQUIRE(&builder, "a reshape must keep the number of elements", "a == b", before,
          build_element_count(&builder, result(op, 0)));
}

// The CPU back end checks the bodies that it takes.
static bool is_ours(Sizes *sizes, MlirOperation op) {
  LoopReader reader = {.sizes = sizes};
  return is_loop_op(op) && loop_read(&reader, op);
}

bool add_runtime_checks(MlirOperation module, bool takes_loops) {
  Arena arena = {0};
  Sizes sizes = {.arena = &arena};
  Ops ops = host_ops(&arena, module);
  bool ok = true;
  FOR_EACH (op, ops) {
    sizes_visit(&sizes, *op);
    check_divisor(*op);
    check_indices(&sizes, *op);
    check_slice(&sizes, *op);
    check_allocation(*op);
    check_reshape(*op);
    if (!is_structured(*op))
      continue;
    ok = ok && check_linalg_sizes(&sizes, *op);
    if (first_block(*op).ptr && !(takes_loops && is_ours(&sizes, *op)))
      FOR_OPS (inner, first_block(*op)) {
        check_divisor(inner);
        check_indices(&sizes, inner);
      }
  }
  arena_free(&arena);
  return ok;
}
