// Short ways to read IR and to report on it.
#ifndef NPU_SUPPORT_IR_H
#define NPU_SUPPORT_IR_H

#include "mlir-c/BuiltinAttributes.h"
#include "mlir-c/BuiltinTypes.h"
#include "support/glue.h"
#include "support/text.h"
#include "support/types.h"

#include <string.h>

typedef VEC(MlirValue) Values;
typedef VEC(MlirOperation) Ops;

#define DYNAMIC INT64_MIN // MLIR's mark for a `?` size.
#define NO_VALUE ((MlirValue){NULL})
#define NO_OP ((MlirOperation){NULL})

// The body may insert ops before `op`, but not erase it.
#define FOR_OPS(op, block)                                                                         \
  for (MlirOperation op = mlirBlockGetFirstOperation(block); op.ptr;                               \
       op = mlirOperationGetNextInBlock(op))
#define FOR_BLOCKS(block, op)                                                                      \
  for (MlirBlock block = first_block(op); block.ptr; block = next_block(op, block))
#define FOR_USES(use, value)                                                                       \
  for (MlirOpOperand use = mlirValueGetFirstUse(value); use.ptr; use = mlirOpOperandGetNextUse(use))

// The blocks of all of an op's regions, in order.
MlirBlock first_block(MlirOperation op);
MlirBlock next_block(MlirOperation op, MlirBlock block);

static inline MlirStringRef ref(const char *string) {
  return mlirStringRefCreate(string, strlen(string));
}
static inline bool ref_is(MlirStringRef string, const char *expected) {
  return string.length == strlen(expected) && memcmp(string.data, expected, string.length) == 0;
}
// MLIR keeps a zero byte after each identifier.
static inline const char *op_name(MlirOperation op) { return glue_op_name(op).data; }
static inline bool op_is(MlirOperation op, const char *name) {
  return op.ptr && ref_is(glue_op_name(op), name);
}
static inline bool op_in(MlirOperation op, const char *prefix) {
  MlirStringRef name = op.ptr ? glue_op_name(op) : ref("");
  return name.length >= strlen(prefix) && memcmp(name.data, prefix, strlen(prefix)) == 0;
}
// Whether the op has destinations, and a body that works on their elements.
static inline bool is_structured(MlirOperation op) {
  return op_in(op, "linalg.") || op_is(op, "npu.stages");
}
static inline int operand_count(MlirOperation op) { return (int)mlirOperationGetNumOperands(op); }
static inline int result_count(MlirOperation op) { return (int)mlirOperationGetNumResults(op); }
static inline MlirValue operand(MlirOperation op, int i) { return mlirOperationGetOperand(op, i); }
static inline MlirValue result(MlirOperation op, int i) { return mlirOperationGetResult(op, i); }
static inline MlirLocation location_of(MlirOperation op) { return mlirOperationGetLocation(op); }
static inline bool same(MlirValue a, MlirValue b) { return a.ptr == b.ptr; }
static inline MlirOperation user(MlirOpOperand use) { return mlirOpOperandGetOwner(use); }
// Null for a block argument.
static inline MlirOperation definition(MlirValue value) { return glue_definition(value); }
MlirBlock block_of(MlirValue value);
// `op` or its nearest ancestor of that name; null if there is none.
MlirOperation enclosing(MlirOperation op, const char *name);
bool has_one_use(MlirValue value);
bool is_function_argument(MlirValue value);

static inline MlirAttribute attribute(MlirOperation op, const char *name) {
  return mlirOperationGetAttributeByName(op, ref(name));
}
int64_t integer_attribute(MlirOperation op, const char *name);
MlirStringRef symbol_name(MlirOperation op);
// The attribute `name` of a function's argument ("arg_attrs") or result ("res_attrs"), or null.
MlirAttribute signature_attribute(MlirOperation function, const char *list, int index,
                                  const char *name);

static inline bool is_tensor(MlirValue v) { return mlirTypeIsARankedTensor(mlirValueGetType(v)); }
static inline bool is_memref(MlirValue v) { return mlirTypeIsAMemRef(mlirValueGetType(v)); }
static inline bool is_shaped(MlirValue v) { return is_tensor(v) || is_memref(v); }
// A tensor with no encoding, of an element type and a rank that kernels take.
bool is_plain_tensor(MlirValue value);
// -1 for anything but a ranked tensor or memref.
static inline int type_rank(MlirType type) { return glue_shape(type).rank; }
static inline int rank_of(MlirValue v) { return type_rank(mlirValueGetType(v)); }
static inline int64_t dim_of(MlirValue v, int dim) {
  return glue_shape(mlirValueGetType(v)).sizes[dim];
}
int shape_of(MlirType type, int64_t shape[NPU_MAX_RANK]);
MlirType tensor_type(MlirContext context, int rank, const int64_t *shape, NpuType element);
// A memref with any strides and offset.
MlirType strided_memref_type(MlirContext context, int rank, const int64_t *shape, NpuType element);
MlirType with_element_type(MlirType tensor, NpuType element);
// A tensor or memref type with other sizes.
MlirType with_shape(MlirType type, const int64_t *shape);

// Whether the value is a constant number, or a constant tensor of one repeated number.
bool constant_bits(MlirValue value, Bits *bits);

// Every op under `root`, parents first, but not what is inside kernels and linalg bodies.
Ops host_ops(Arena *arena, MlirOperation root);
void erase_op(MlirOperation op);
// Whether the op has results, and nothing needs them or it.
bool is_dead(MlirOperation op);
// Erases the ops under `root` that nothing needs, from last to first. Returns whether it found any.
bool erase_dead_ops(MlirOperation root);

const char *type_text(Arena *arena, MlirType type);
// "file:line:column" of the first place in a source file that the location names, or "".
const char *location_text(Arena *arena, MlirLocation location);

// Always returns false, so that `return fail(...)` reads well.
bool fail(MlirLocation location, const char *format, ...) PRINTF(2);
void warn(MlirLocation location, const char *format, ...) PRINTF(2);
void remark(MlirLocation location, const char *format, ...) PRINTF(2);

#endif
