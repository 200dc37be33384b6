#include "support/ir.h"

static MlirBlock first_block_from(MlirOperation op, intptr_t region) {
  MlirBlock block = {NULL};
  for (; !block.ptr && region < mlirOperationGetNumRegions(op); region++)
    block = mlirRegionGetFirstBlock(mlirOperationGetRegion(op, region));
  return block;
}

MlirBlock first_block(MlirOperation op) { return first_block_from(op, 0); }

MlirBlock next_block(MlirOperation op, MlirBlock block) {
  MlirBlock next = mlirBlockGetNextInRegion(block);
  if (next.ptr)
    return next;
  intptr_t region = 0;
  while (mlirOperationGetRegion(op, region).ptr != mlirBlockGetParentRegion(block).ptr)
    region++;
  return first_block_from(op, region + 1);
}

MlirBlock block_of(MlirValue value) {
  MlirOperation op = definition(value);
  return op.ptr ? mlirOperationGetBlock(op) : mlirBlockArgumentGetOwner(value);
}

MlirOperation enclosing(MlirOperation op, const char *name) {
  while (op.ptr && !op_is(op, name))
    op = mlirOperationGetParentOperation(op);
  return op;
}

bool has_one_use(MlirValue value) {
  MlirOpOperand first = mlirValueGetFirstUse(value);
  return first.ptr && !mlirOpOperandGetNextUse(first).ptr;
}

bool is_function_argument(MlirValue value) {
  MlirOperation parent = mlirBlockGetParentOperation(block_of(value));
  return !definition(value).ptr && op_is(parent, "func.func") &&
         first_block(parent).ptr == block_of(value).ptr;
}

int64_t integer_attribute(MlirOperation op, const char *name) {
  return mlirIntegerAttrGetValueInt(attribute(op, name));
}

MlirStringRef symbol_name(MlirOperation op) {
  return mlirStringAttrGetValue(attribute(op, "sym_name"));
}

MlirAttribute signature_attribute(MlirOperation function, const char *list, int index,
                                  const char *name) {
  MlirAttribute all = attribute(function, list);
  if (!all.ptr)
    return all;
  return mlirDictionaryAttrGetElementByName(mlirArrayAttrGetElement(all, index), ref(name));
}

bool is_plain_tensor(MlirValue value) {
  return is_tensor(value) && rank_of(value) <= NPU_MAX_RANK && type_of(value) != NPU_NO_TYPE &&
         !mlirRankedTensorTypeGetEncoding(mlirValueGetType(value)).ptr;
}

int shape_of(MlirType type, int64_t shape[NPU_MAX_RANK]) {
  GlueShape found = glue_shape(type);
  for (int dim = 0; dim < found.rank && dim < NPU_MAX_RANK; dim++)
    shape[dim] = found.sizes[dim];
  return found.rank;
}

MlirType tensor_type(MlirContext context, int rank, const int64_t *shape, NpuType element) {
  return mlirRankedTensorTypeGet(rank, shape, mlir_type(context, element), mlirAttributeGetNull());
}

MlirType strided_memref_type(MlirContext context, int rank, const int64_t *shape, NpuType element) {
  int64_t strides[NPU_MAX_RANK];
  for (int dim = 0; dim < rank; dim++)
    strides[dim] = DYNAMIC;
  return mlirMemRefTypeGet(mlir_type(context, element), rank, shape,
                           mlirStridedLayoutAttrGet(context, DYNAMIC, rank, strides),
                           mlirAttributeGetNull());
}

MlirType with_element_type(MlirType tensor, NpuType element) {
  int64_t shape[NPU_MAX_RANK];
  int rank = shape_of(tensor, shape);
  return tensor_type(mlirTypeGetContext(tensor), rank, shape, element);
}

MlirType with_shape(MlirType type, const int64_t *shape) {
  MlirType element = glue_element_type(type);
  return mlirTypeIsAMemRef(type)
             ? mlirMemRefTypeGet(element, type_rank(type), shape, mlirMemRefTypeGetLayout(type),
                                 mlirMemRefTypeGetMemorySpace(type))
             : mlirRankedTensorTypeGet(type_rank(type), shape, element, mlirAttributeGetNull());
}

bool constant_bits(MlirValue value, Bits *bits) {
  MlirOperation op = definition(value);
  if (!op_is(op, "arith.constant") || type_of(value) == NPU_NO_TYPE)
    return false;
  MlirAttribute number = attribute(op, "value");
  if (mlirAttributeIsADenseElements(number) && mlirDenseElementsAttrIsSplat(number))
    number = mlirDenseElementsAttrGetSplatValue(number);
  if (!mlirAttributeIsAFloat(number) && !mlirAttributeIsAInteger(number))
    return false;
  *bits = bits_of_attribute(number);
  return true;
}

static bool holds_host_ops(MlirOperation op) {
  return mlirOperationGetNumRegions(op) && !is_structured(op) && !op_is(op, "npu.kernel");
}

static void collect(Arena *arena, MlirOperation parent, Ops *ops) {
  FOR_BLOCKS (block, parent)
    FOR_OPS (op, block) {
      PUSH(arena, *ops, op);
      if (holds_host_ops(op))
        collect(arena, op, ops);
    }
}

Ops host_ops(Arena *arena, MlirOperation root) {
  Ops ops = {0};
  collect(arena, root, &ops);
  return ops;
}

void erase_op(MlirOperation op) {
  mlirOperationRemoveFromParent(op); // Only an op that no block owns may be destroyed.
  mlirOperationDestroy(op);
}

// Passes leave many dead generics, and upstream is slow to collect the effects of each.
static bool only_computes(MlirOperation op) {
  if (!op_is(op, "linalg.generic"))
    return false;
  for (int i = operand_count(op); i-- > 0;)
    if (is_memref(operand(op, i)))
      return false;
  FOR_OPS (inner, first_block(op))
    if (!op_in(inner, "arith.") && !op_in(inner, "math.") && !op_is(inner, "linalg.yield"))
      return false;
  return true;
}

bool is_dead(MlirOperation op) {
  int count = result_count(op);
  for (int i = 0; i < count; i++)
    if (mlirValueGetFirstUse(result(op, i)).ptr)
      return false;
  return count && (only_computes(op) || glue_can_drop(op));
}

bool erase_dead_ops(MlirOperation root) {
  Arena arena = {0};
  Ops ops = host_ops(&arena, root);
  bool erased = false;
  for (int i = ops.count; i-- > 0;)
    if (is_dead(ops.items[i])) {
      erase_op(ops.items[i]);
      erased = true;
    }
  arena_free(&arena);
  return erased;
}

const char *type_text(Arena *arena, MlirType type) {
  Text text = text_new(arena);
  mlirTypePrint(type, text_sink, &text);
  return text.data;
}

const char *location_text(Arena *arena, MlirLocation location) {
  if (mlirLocationIsAFileLineColRange(location) &&
      !mlirLocationFileLineColRangeGetStartColumn(location))
    return format(arena, "%s:%d",
                  mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(location)).data,
                  mlirLocationFileLineColRangeGetStartLine(location));
  if (mlirLocationIsAFileLineColRange(location))
    return format(arena, "%s:%d:%d",
                  mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(location)).data,
                  mlirLocationFileLineColRangeGetStartLine(location),
                  mlirLocationFileLineColRangeGetStartColumn(location));
  if (mlirLocationIsAName(location))
    return location_text(arena, mlirLocationNameGetChildLoc(location));
  if (mlirLocationIsACallSite(location))
    return location_text(arena, mlirLocationCallSiteGetCallee(location));
  const char *text = "";
  if (mlirLocationIsAFused(location)) {
    unsigned count = mlirLocationFusedGetNumLocations(location);
    MlirLocation *parts = NEW(arena, MlirLocation, count);
    mlirLocationFusedGetLocations(location, parts);
    for (unsigned i = 0; i < count && !*text; i++)
      text = location_text(arena, parts[i]);
  }
  return text;
}

static void emit(MlirLocation location, MlirDiagnosticSeverity severity, const char *format,
                 va_list arguments) {
  Arena arena = {0};
  Text message = text_new(&arena);
  text_vprint(&message, format, arguments);
  glue_emit(location, severity, message.data);
  arena_free(&arena);
}

#define EMIT(severity)                                                                             \
  va_list arguments;                                                                               \
  va_start(arguments, format);                                                                     \
  emit(location, severity, format, arguments);                                                     \
  va_end(arguments)

bool fail(MlirLocation location, const char *format, ...) {
  EMIT(MlirDiagnosticError);
  return false;
}

void warn(MlirLocation location, const char *format, ...) { EMIT(MlirDiagnosticWarning); }

void remark(MlirLocation location, const char *format, ...) { EMIT(MlirDiagnosticRemark); }
