// --npu-lower-to-kernels moves each pointwise op on the device into a kernel.
//
//   %y = linalg.generic ins(%x : tensor<?xf32>) outs(%empty) { mulf(%a, %factor) }
// becomes
//   npu.kernel @f_kernel(%x: memref<?xf32>, %factor: f32, %y: memref<?xf32>) tile 8192 blocks 40
//   {..} %y = npu.launch @f_kernel ins(%x, %factor : ..) outs(%alloc : ..) -> tensor<?xf32>
#include "analysis/fit.h"
#include "passes/assemble.h"
#include "passes/destinations.h"
#include "passes/fusion.h"
#include "passes/passes.h"
#include "passes/split.h"

typedef struct {
  const Text *fingerprint;
  MlirAttribute name;
} Kernel;

typedef struct {
  Job *job;
  Map kernels; // By the hash of a fingerprint, and a probe number.
  Map symbol_tables, kernel_counts;
  VEC(MlirSymbolTable) all_tables;
} Lowerer;

static bool is_empty(const Loop *loop) {
  for (int i = 0; i < loop->rank; i++)
    if (loop->sizes[i].constant == 0)
      return true;
  return false;
}

static void replace_with_allocations(Job *job, const Loop *loop) {
  Builder builder = builder_before(loop->op);
  MlirValue *results = NEW(&job->arena, MlirValue, loop->outputs.count);
  for (int i = 0; i < result_count(loop->op); i++) {
    const Access *output = &loop->outputs.items[i];
    MlirValue empty = build_output_allocation(&job->sizes, &builder, "tensor.empty", loop, output);
    results[i] = build_shape_cast(&builder, empty, mlirValueGetType(output->value));
  }
  job_give_results(job, loop, results);
}

// Drops what is empty, splits what is too large, and turns odd indexing into views. Returns whether
// it changed anything.
static bool prepare(Job *job) {
  bool changed = false;
  for (int i = job->steps.count; i-- > 0;) {
    const Loop *loop = job->steps.items[i].loop;
    if (!loop || !(result_count(loop->op) || is_empty(loop)))
      continue;
    bool rewrites = loop->is_stale;
    FOR_EACH (input, loop->inputs)
      rewrites |= input->kind == ACCESS_ELEMENT && !is_projection(loop, input) &&
                  has_projecting_view(loop, input);
    if (is_empty(loop))
      replace_with_allocations(job, loop);
    else if (!within_limits(limits_for(job, loop), loop) &&
             (loop_cost(loop) > 0 || loop->outputs.count > 1))
      split_loop(job, loop);
    else if (rewrites)
      job_replace(job, loop);
    else
      continue;
    changed = true;
  }
  return changed;
}

// The operands of a launch are the inputs that are not also destinations, then the destinations.
static Values launch_operands(Arena *arena, const Loop *loop) {
  Values operands = {0};
  FOR_EACH (input, loop->inputs) {
    bool known = false;
    FOR_EACH (output, loop->outputs)
      known |= same(output->init, input->value);
    FOR_EACH (value, operands)
      known |= same(*value, input->value);
    if (!known)
      PUSH(arena, operands, input->value);
  }
  FOR_EACH (output, loop->outputs)
    PUSH(arena, operands, output->init);
  return operands;
}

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
  Loop *inner = loop_copy_into(loop_new(&job->arena, loop, loop->rank, loop->sizes), loop,
                               index_map_identity(&job->arena, loop->rank), NULL);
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

static MlirSymbolTable symbol_table(Lowerer *lowerer, MlirOperation module) {
  MlirSymbolTable table = {map_get(&lowerer->symbol_tables, module.ptr, 0)};
  if (!table.ptr) {
    table = mlirSymbolTableCreate(module);
    map_put(&lowerer->job->arena, &lowerer->symbol_tables, module.ptr, 0, table.ptr);
    PUSH(&lowerer->job->arena, lowerer->all_tables, table);
  }
  return table;
}

static MlirAttribute build_kernel(Lowerer *lowerer, const Loop *loop, Values operands,
                                  MlirOperation module) {
  Job *job = lowerer->job;
  MlirOperation function = enclosing(loop->op, "func.func");
  const void *owner = function.ptr ? function.ptr : module.ptr;
  int *count = map_get(&lowerer->kernel_counts, owner, 0);
  if (!count)
    map_put(&job->arena, &lowerer->kernel_counts, owner, 0, count = NEW(&job->arena, int, 1));
  const char *name = format(&job->arena, "%s_kernel_%d",
                            function.ptr ? symbol_name(function).data : "module", (*count)++);
  MlirSymbolTable table = symbol_table(lowerer, module);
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

// Equal loops share one kernel.
static MlirAttribute kernel_for(Lowerer *lowerer, const Loop *loop, Values operands) {
  Arena *arena = &lowerer->job->arena;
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
    const Kernel *known = map_get(&lowerer->kernels, module.ptr, (intptr_t)hash);
    if (known && mlirStringRefEqual(text_ref(known->fingerprint), text_ref(text)))
      return known->name;
    if (known)
      continue;
    Kernel kernel = {text, build_kernel(lowerer, loop, operands, module)};
    map_put(arena, &lowerer->kernels, module.ptr, (intptr_t)hash,
            arena_copy(arena, &kernel, sizeof kernel));
    return kernel.name;
  }
}

static MlirOperation build_launch(Lowerer *lowerer, Loop *loop) {
  Job *job = lowerer->job;
  Builder builder = builder_before(loop->op);
  builder.location = loop->location;
  VEC(MlirType) results = {0};
  FOR_EACH (output, loop->outputs) {
    if (!output->init.ptr)
      output->init = build_output_allocation(&job->sizes, &builder, "npu.alloc", loop, output);
    if (is_tensor(output->init))
      PUSH(&job->arena, results, mlirValueGetType(output->init));
  }
  Values operands = launch_operands(&job->arena, loop);
  return BUILD(&builder, "npu.launch", OPERAND_LIST(operands), .results = results.items,
               .result_count = results.count,
               .attributes = {
                   {"kernel", kernel_for(lowerer, loop, operands)},
                   SEGMENTS(&builder, operands.count - loop->outputs.count, loop->outputs.count)});
}

static void use_launch(Job *job, const Loop *loop, MlirOperation launch) {
  Builder builder = builder_after(launch);
  MlirValue *results = NEW(&job->arena, MlirValue, loop->outputs.count);
  for (int i = 0, next = 0; i < loop->outputs.count; i++)
    if (is_tensor(loop->outputs.items[i].init))
      results[i] = build_shape_cast(&builder, result(launch, next++),
                                    mlirValueGetType(loop->outputs.items[i].value));
  job_give_results(job, loop, results);
}

typedef struct {
  bool was_prepared; // The last sweep only rewrote loops, so they must be read again.
  bool leaves_loops;
} Progress;

static bool lower(Job *job, void *state) {
  Progress *progress = state;
  progress->was_prepared = !progress->was_prepared && prepare(job);
  if (progress->was_prepared)
    return true;
  choose_destinations(job);
  Lowerer lowerer = {.job = job};
  MlirOperation *launches = NEW(&job->arena, MlirOperation, job->steps.count);
  FOR_EACH (step, job->steps) {
    progress->leaves_loops |= step->loop && step->loop->on_host;
    if (becomes_kernel(job, step->loop))
      launches[job_index(job, step)] = build_launch(&lowerer, step->loop);
    else if (step->obstacle || (step->loop && !step->loop->on_host))
      remark(location_of(step->op), "'%s' stays outside a kernel: it %s", op_name(step->op),
             step->obstacle ? step->obstacle : "works on memrefs and is too large for one");
  }
  FOR_EACH (step, job->steps)
    if (launches[job_index(job, step)].ptr)
      use_launch(job, step->loop, launches[job_index(job, step)]);
  FOR_EACH (table, lowerer.all_tables)
    mlirSymbolTableDestroy(*table);
  return true;
}

// Lowering removes stores, reads of sizes and empty loops, which may have kept host loops apart.
static bool finish_host_code(MlirOperation module, const Target *target, bool has_loops) {
  bool ok = run_concretize_allocs(module, "");
  for (bool fuses = has_loops; ok && fuses;)
    ok = fuse_loops(module, target, &fuses) && (!fuses || run_concretize_allocs(module, ""));
  return ok;
}

bool run_lower_to_kernels(MlirOperation module, const char *request) {
  Target target;
  Progress progress = {0};
  return target_select(module, request, &target) && expose_pointwise_work(module, &target) &&
         job_run(module, &target, lower, &progress) &&
         (!progress.was_prepared || job_run(module, &target, lower, &progress)) &&
         finish_host_code(module, &target, progress.leaves_loops);
}
