#include "backend/cpu/product.h"

#include "mlir-c/AffineExpr.h"
#include "mlir-c/Dialect/Linalg.h"

static bool is_element_of(MlirValue value, MlirBlock body, int operand_number) {
  MlirOperation widening = definition(value);
  return same(op_is(widening, "arith.extf") ? operand(widening, 0) : value,
              mlirBlockGetArgument(body, operand_number));
}

static bool multiplies_inputs(MlirValue value, MlirBlock body) {
  MlirOperation op = definition(value);
  if (!op_is(op, "arith.mulf") || type_of(value) != NPU_F32)
    return false;
  return (is_element_of(operand(op, 0), body, 0) && is_element_of(operand(op, 1), body, 1)) ||
         (is_element_of(operand(op, 0), body, 1) && is_element_of(operand(op, 1), body, 0));
}

static bool adds_product(MlirBlock body) {
  FOR_OPS (op, body)
    if (!op_in(op, "arith.") && !op_is(op, "linalg.yield"))
      return false;
  MlirOperation sum = definition(operand(mlirBlockGetTerminator(body), 0));
  for (int i = 0; i < 2 && op_is(sum, "arith.addf"); i++)
    if (same(operand(sum, i), mlirBlockGetArgument(body, 2)) &&
        multiplies_inputs(operand(sum, 1 - i), body))
      return true;
  return false;
}

static bool add_factors(MlirAffineExpr index, int64_t scale, int64_t *factors) {
  if (mlirAffineExprIsADim(index)) {
    int64_t *factor = &factors[mlirAffineDimExprGetPosition(index)];
    return scale > 0 && !__builtin_add_overflow(*factor, scale, factor);
  }
  if (!mlirAffineExprIsAAdd(index) && !mlirAffineExprIsAMul(index))
    return false;
  MlirAffineExpr left = mlirAffineBinaryOpExprGetLHS(index),
                 right = mlirAffineBinaryOpExprGetRHS(index);
  if (mlirAffineExprIsAAdd(index))
    return add_factors(left, scale, factors) && add_factors(right, scale, factors);
  return mlirAffineExprIsAConstant(right) &&
         !__builtin_mul_overflow(scale, mlirAffineConstantExprGetValue(right), &scale) &&
         add_factors(left, scale, factors);
}

// `sized` gets a bit for each axis that indexes the operand alone.
static bool read_operand(Product *product, int number, MlirValue value, MlirAffineMap map,
                         unsigned *sized) {
  ProductOperand *own = &product->operands[number];
  own->type = type_of(value);
  own->rank = rank_of(value);
  if (compute_type(own->type) != NPU_F32 || own->rank < 0 || own->rank > NPU_MAX_RANK)
    return false;
  for (int dim = 0; dim < own->rank; dim++) {
    MlirAffineExpr index = mlirAffineMapGetResult(map, dim);
    if (!add_factors(index, 1, own->factors[dim]))
      return false;
    if (mlirAffineExprIsADim(index)) {
      int axis = (int)mlirAffineDimExprGetPosition(index);
      product->extents[axis].operand = number;
      product->extents[axis].dim = dim;
      *sized |= 1U << axis;
    }
  }
  return true;
}

const Product *product_read(Arena *arena, MlirOperation op) {
  if (!op_in(op, "linalg.") || operand_count(op) != PRODUCT_OPERANDS ||
      glue_first_destination(op) != 2 || !first_block(op).ptr || glue_is_parallel_linalg(op) ||
      mlirBlockGetNumArguments(first_block(op)) != PRODUCT_OPERANDS ||
      !adds_product(first_block(op)))
    return NULL;
  MlirAttribute maps = mlirLinalgGetIndexingMapsAttribute(op);
  Product product = {0};
  unsigned sized = 0;
  for (int i = 0; i < PRODUCT_OPERANDS; i++) {
    MlirAffineMap map = mlirAffineMapAttrGetValue(mlirArrayAttrGetElement(maps, i));
    product.rank = (int)mlirAffineMapGetNumDims(map);
    if (product.rank > NPU_MAX_RANK || !read_operand(&product, i, operand(op, i), map, &sized) ||
        (i == 2 && !mlirAffineMapIsProjectedPermutation(map)))
      return NULL;
  }
  return sized == (1U << product.rank) - 1 ? arena_copy(arena, &product, sizeof product) : NULL;
}
