#include "support/builder.h"

Builder builder_before(MlirOperation op) {
  return (Builder){mlirOperationGetContext(op), mlirOperationGetBlock(op), op, location_of(op)};
}

Builder builder_after(MlirOperation op) {
  Builder builder = builder_before(op);
  builder.before = mlirOperationGetNextInBlock(op);
  return builder;
}

Builder builder_at_end(MlirBlock block, MlirLocation location) {
  return (Builder){mlirLocationGetContext(location), block, NO_OP, location};
}

MlirOperation build_op(Builder *builder, const OpSpec *spec) {
  MlirOperationState state = mlirOperationStateGet(ref(spec->name), builder->location);
  if (spec->operand_count)
    mlirOperationStateAddOperands(&state, spec->operand_count, spec->operands);
  if (spec->result_count)
    mlirOperationStateAddResults(&state, spec->result_count, spec->results);
  if (spec->body.ptr) {
    MlirRegion region = mlirRegionCreate();
    mlirRegionAppendOwnedBlock(region, spec->body);
    mlirOperationStateAddOwnedRegions(&state, 1, &region);
  }
  MlirOperation op = mlirOperationCreate(&state);
  // Setting attributes afterwards spares MLIR a dictionary that it would keep for good.
  for (int i = 0; i < MAX_OP_ATTRIBUTES; i++)
    if (spec->attributes[i].value.ptr)
      mlirOperationSetAttributeByName(op, ref(spec->attributes[i].name), spec->attributes[i].value);
  mlirBlockInsertOwnedOperationBefore(builder->block, builder->before, op);
  return op;
}

MlirAttribute i64_attribute(MlirContext context, int64_t value) {
  return mlirIntegerAttrGet(mlirIntegerTypeGet(context, 64), value);
}

MlirAttribute string_attribute(MlirContext context, const char *value) {
  return mlirStringAttrGet(context, ref(value));
}

MlirValue build_constant(Builder *builder, NpuType type, Bits bits) {
  return BUILD_VALUE(builder, "arith.constant", RESULT(mlir_type(builder->context, type)),
                     .attributes = {{"value", bits_to_attribute(builder->context, type, bits)}});
}

MlirValue build_splat(Builder *builder, MlirType type, Bits bits) {
  MlirAttribute number = bits_to_attribute(builder->context, element_type(type), bits);
  return BUILD_VALUE(builder, "arith.constant", RESULT(type),
                     .attributes = {{"value", mlirDenseElementsAttrSplatGet(type, number)}});
}

MlirValue build_index(Builder *builder, int64_t value) {
  return build_constant(builder, NPU_INDEX, (Bits)value);
}

MlirValue build_sign_cast(Builder *builder, MlirValue scalar, NpuType type) {
  if (type_of(scalar) == type)
    return scalar;
  bool is_bitcast = is_fp8(type) || is_fp8(type_of(scalar));
  return BUILD_VALUE(builder, is_bitcast ? "arith.bitcast" : "builtin.unrealized_conversion_cast",
                     OPERANDS(scalar), RESULT(mlir_type(builder->context, type)));
}

MlirValue build_shape_cast(Builder *builder, MlirValue value, MlirType type) {
  if (mlirTypeEqual(mlirValueGetType(value), type))
    return value;
  return BUILD_VALUE(builder, is_memref(value) ? "memref.cast" : "tensor.cast", OPERANDS(value),
                     RESULT(type));
}

void build_assert(Builder *builder, MlirValue condition, const char *message) {
  BUILD(builder, "cf.assert", OPERANDS(condition),
        .attributes = {{"msg", string_attribute(builder->context, message)}});
}

void declare_function(MlirOperation module, const char *name, MlirType type) {
  FOR_OPS (op, first_block(module))
    if (op_is(op, "func.func") && ref_is(symbol_name(op), name))
      return;
  Builder builder = builder_at_end(first_block(module), location_of(module));
  MlirBlock placeholder = mlirBlockCreate(0, NULL, NULL);
  BUILD(&builder, "func.func", .body = placeholder,
        .attributes = {{"sym_name", string_attribute(builder.context, name)},
                       {"sym_visibility", string_attribute(builder.context, "private")},
                       {"function_type", mlirTypeAttrGet(type)}});
  mlirBlockDetach(placeholder); // A declaration has a region with no block.
  mlirBlockDestroy(placeholder);
}
