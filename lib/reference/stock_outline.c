// Moves each matmul, convolution or reduction on buffers into a function, one for all that are
// equal. LLVM then optimises each once, and never one function of thousands of loops.
#include "reference/stock.h"

typedef struct {
  MlirStringRef text;
  MlirAttribute symbol;
} Outlined;

typedef struct {
  Arena arena;
  MlirOperation module;
  Map known; // By the hash of their text.
  int count;
} Outliner;

static bool is_self_contained(MlirOperation op) {
  if (!op_in(op, "linalg.") || glue_first_destination(op) < 0 || result_count(op) ||
      mlirOperationGetNumRegions(op) != 1)
    return false;
  FOR_OPS (inner, first_block(op)) {
    if (mlirOperationGetNumRegions(inner))
      return false;
    for (int i = 0; i < operand_count(inner); i++)
      if (block_of(operand(inner, i)).ptr != first_block(op).ptr)
        return false;
  }
  return true;
}

static MlirOperation build_function(Outliner *outliner, MlirOperation op) {
  MlirBlock body = mlirBlockCreate(0, NULL, NULL);
  MlirOperation copy = mlirOperationClone(op);
  MlirType *types = NEW(&outliner->arena, MlirType, operand_count(op));
  for (int i = 0; i < operand_count(op); i++) {
    types[i] = mlirValueGetType(operand(op, i));
    mlirOperationSetOperand(copy, i, mlirBlockAddArgument(body, types[i], location_of(op)));
  }
  mlirBlockAppendOwnedOperation(body, copy);
  Builder inside = builder_at_end(body, location_of(op)),
          builder = builder_at_end(first_block(outliner->module), location_of(op));
  BUILD(&inside, "func.return");
  MlirType type = mlirFunctionTypeGet(builder.context, operand_count(op), types, 0, NULL);
  return BUILD(&builder, "func.func", .body = body,
               .attributes = {{"function_type", mlirTypeAttrGet(type)},
                              {"sym_visibility", string_attribute(builder.context, "private")},
                              {"no_inline", mlirUnitAttrGet(builder.context)}});
}

static MlirStringRef generic_text(Arena *arena, MlirOperation function) {
  Text text = text_new(arena);
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsPrintGenericOpForm(flags);
  mlirOpPrintingFlagsUseLocalScope(flags);
  mlirOperationPrintWithFlags(function, flags, text_sink, &text);
  mlirOpPrintingFlagsDestroy(flags);
  return text_ref(&text);
}

static MlirAttribute function_for(Outliner *outliner, MlirOperation op) {
  Arena *arena = &outliner->arena;
  MlirOperation function = build_function(outliner, op);
  MlirStringRef text = generic_text(arena, function);
  intptr_t hash = (intptr_t)hash_bytes(text.data, text.length);
  const Outlined *known = map_get(&outliner->known, outliner, hash);
  if (known && mlirStringRefEqual(known->text, text)) {
    erase_op(function);
    return known->symbol;
  }
  MlirContext context = mlirOperationGetContext(op);
  const char *name = format(arena, "npu.runtime.op%d", outliner->count++);
  mlirOperationSetAttributeByName(function, ref("sym_name"), string_attribute(context, name));
  Outlined made = {text, mlirFlatSymbolRefAttrGet(context, ref(name))};
  map_put(arena, &outliner->known, outliner, hash, arena_copy(arena, &made, sizeof made));
  return made.symbol;
}

void outline_structured_ops(MlirOperation module) {
  Outliner outliner = {.module = module};
  Ops ops = host_ops(&outliner.arena, module), moved = {0};
  FOR_EACH (op, ops)
    if (is_self_contained(*op))
      PUSH(&outliner.arena, moved, *op);
  FOR_EACH (op, moved) {
    Values operands = {0};
    for (int i = 0; i < operand_count(*op); i++)
      PUSH(&outliner.arena, operands, operand(*op, i));
    Builder builder = builder_before(*op);
    BUILD(&builder, "func.call", OPERAND_LIST(operands),
          .attributes = {{"callee", function_for(&outliner, *op)}});
    erase_op(*op);
  }
  arena_free(&outliner.arena);
}
