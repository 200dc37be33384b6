// Short ways to create ops.
#ifndef NPU_SUPPORT_BUILDER_H
#define NPU_SUPPORT_BUILDER_H

#include "support/ir.h"

typedef struct {
  MlirContext context;
  MlirBlock block;
  MlirOperation before; // Null for the end of the block.
  MlirLocation location;
} Builder;

Builder builder_before(MlirOperation op);
Builder builder_after(MlirOperation op);
Builder builder_at_end(MlirBlock block, MlirLocation location);

enum { MAX_OP_ATTRIBUTES = 5 };

typedef struct {
  const char *name;
  const MlirValue *operands;
  int operand_count;
  const MlirType *results;
  int result_count;
  struct {
    const char *name;
    MlirAttribute value; // A null attribute is left out.
  } attributes[MAX_OP_ATTRIBUTES];
  MlirBlock body; // The op takes it as its one region.
} OpSpec;

#define OPERANDS(...)                                                                              \
  .operands = (MlirValue[]){__VA_ARGS__}, .operand_count = COUNT(((MlirValue[]){__VA_ARGS__}))
#define OPERAND_LIST(vec) .operands = (vec).items, .operand_count = (vec).count
#define RESULT(type) .results = (MlirType[]){type}, .result_count = 1

MlirOperation build_op(Builder *builder, const OpSpec *spec);
#define BUILD(builder, ...) build_op(builder, &(OpSpec){.name = __VA_ARGS__})
#define BUILD_VALUE(builder, ...) result(BUILD(builder, __VA_ARGS__), 0)

#define SEGMENTS(builder, ...)                                                                     \
  {"operandSegmentSizes",                                                                          \
   mlirDenseI32ArrayGet((builder)->context, COUNT(((int32_t[]){__VA_ARGS__})),                     \
                        (int32_t[]){__VA_ARGS__})}

MlirAttribute i64_attribute(MlirContext context, int64_t value);
MlirAttribute string_attribute(MlirContext context, const char *value);

MlirValue build_constant(Builder *builder, NpuType type, Bits bits);
// A constant tensor, of a static shape, that repeats one number.
MlirValue build_splat(Builder *builder, MlirType type, Bits bits);
MlirValue build_index(Builder *builder, int64_t value);
// Converts between an unsigned or fp8 scalar and the signless one that arith works on.
MlirValue build_sign_cast(Builder *builder, MlirValue scalar, NpuType type);
// Casts a tensor or memref to a type that differs only in which sizes are known.
MlirValue build_shape_cast(Builder *builder, MlirValue value, MlirType type);
void build_assert(Builder *builder, MlirValue condition, const char *message);
// Adds a private function with no body, unless the module has one of that name.
void declare_function(MlirOperation module, const char *name, MlirType type);

#endif
