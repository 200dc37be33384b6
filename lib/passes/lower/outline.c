#include "passes/lower/outline.h"

#include "kernel/fit.h"

typedef struct {
  const Text *fingerprint;
  MlirAttribute name;
} Kernel;

static int position_in(Values operands, MlirValue value) {
  int position = 0;
  while (!same(operands.items[position], value))
    position++;
  return position;
}

static MlirType parameter_type(MlirValue value) {
  MlirType type = mlirValueGetType(value);
  int64_t shape[NPU_MAX_RANK];
  int rank = shape_of(type, shape);
  return rank < 0 ? type
                  : mlirMemRefTypeContiguousGet(mlirShapedTypeGetElementType(type), rank, shape,
                                                mlirAttributeGetNull());
}

static MlirBlock kernel_body(Job *job, const Loop *loop, Values operands) {
  MlirBlock block = mlirBlockCreate(0, NULL, NULL);
  FOR_EACH (value, operands)
    mlirBlockAddArgument(block, parameter_type(*value), loop->body.location);
  Loop *inner = loop_clone(loop);
  FOR_EACH (input, inner->inputs)
    input->value = mlirBlockGetArgument(block, position_in(operands, input->value));
  int position = operands.count - inner->outputs.count;
  FOR_EACH (output, inner->outputs)
    output->value = output->init = mlirBlockGetArgument(block, position++);
  inner->is_kernel = true;
  Builder builder = builder_at_end(block, loop->location);
  loop_write(&job->sizes, &builder, inner);
  return block;
}

static MlirSymbolTable symbol_table(Outliner *outliner, MlirOperation module) {
  MlirSymbolTable table = {map_get(&outliner->symbol_tables, module.ptr, 0)};
  if (!table.ptr) {
    table = mlirSymbolTableCreate(module);
    map_put(&outliner->job->arena, &outliner->symbol_tables, module.ptr, 0, table.ptr);
    PUSH(&outliner->job->arena, outliner->all_tables, table);
  }
  return table;
}

static MlirAttribute build_kernel(Outliner *outliner, const Loop *loop, Values operands,
                                  MlirOperation module) {
  Job *job = outliner->job;
  MlirOperation function = enclosing(loop->op, "func.func");
  const void *owner = function.ptr ? function.ptr : module.ptr;
  int *count = map_get(&outliner->kernel_counts, owner, 0);
  if (!count)
    map_put(&job->arena, &outliner->kernel_counts, owner, 0, count = NEW(&job->arena, int, 1));
  const char *name = format(&job->arena, "%s_kernel_%d",
                            function.ptr ? symbol_name(function).data : "module", (*count)++);
  MlirSymbolTable table = symbol_table(outliner, module);
  Builder builder = builder_at_end(first_block(module), loop->location);
  Tiling tiling = choose_tiling(job->target, loop);
  MlirOperation kernel =
      BUILD(&builder, "npu.kernel", .body = kernel_body(job, loop, operands),
            .attributes = {{"sym_name", string_attribute(builder.context, name)},
                           {"sym_visibility", string_attribute(builder.context, "private")},
                           {"tile", i64_attribute(builder.context, tiling.tile)},
                           {"blocks", i64_attribute(builder.context, tiling.blocks)}});
  return mlirFlatSymbolRefAttrGet(builder.context,
                                  mlirStringAttrGetValue(mlirSymbolTableInsert(table, kernel)));
}

MlirAttribute outline_kernel(Outliner *outliner, const Loop *loop, Values operands) {
  Arena *arena = &outliner->job->arena;
  MlirOperation module = enclosing(loop->op, "builtin.module");
  Text *text = NEW(arena, Text, 1);
  *text = text_new(arena);
  loop_fingerprint(loop, true, text);
  FOR_EACH (input, loop->inputs)
    text_print(text, "%d,", operands.count - position_in(operands, input->value));
  FOR_EACH (output, loop->outputs) {
    MlirType type = parameter_type(output->init);
    text_append(text, (const void *)&type.ptr, sizeof type.ptr);
  }
  for (uint64_t hash = hash_bytes(text->data, text->length);; hash++) {
    const Kernel *known = map_get(&outliner->kernels, module.ptr, (intptr_t)hash);
    if (known && mlirStringRefEqual(text_ref(known->fingerprint), text_ref(text)))
      return known->name;
    if (known)
      continue;
    Kernel kernel = {text, build_kernel(outliner, loop, operands, module)};
    map_put(arena, &outliner->kernels, module.ptr, (intptr_t)hash,
            arena_copy(arena, &kernel, sizeof kernel));
    return kernel.name;
  }
}

void outliner_finish(Outliner *outliner) {
  FOR_EACH (table, outliner->all_tables)
    mlirSymbolTableDestroy(*table);
}
