// --npu-lower-to-kernels moves each pointwise op on the device into a kernel.
//
//   %y = linalg.generic ins(%x : tensor<?xf32>) outs(%empty) { mulf(%a, %factor) }
// becomes
//   npu.kernel @f_kernel(%x: memref<?xf32>, %factor: f32, %y: memref<?xf32>) tile 8192 blocks 40
//   {..} %y = npu.launch @f_kernel ins(%x, %factor : ..) outs(%alloc : ..) -> tensor<?xf32>
#include "kernel/fit.h"
#include "kernel/stages.h"
#include "passes/buffers/destinations.h"
#include "passes/fuse/assemble.h"
#include "passes/fuse/fusion.h"
#include "passes/lower/outline.h"
#include "passes/lower/split.h"
#include "passes/passes.h"

static bool is_empty(const Loop *loop) {
  unsigned empty = 0;
  for (int i = 0; i < loop->rank; i++)
    empty |= loop->sizes[i].constant == 0 ? 1U << i : 0;
  FOR_EACH (output, loop->outputs) // An empty row still has a result.
    if (!(access_axes(output) & empty))
      return false;
  return true;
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

static bool needs_views(const Loop *loop) {
  FOR_EACH (input, loop->inputs)
    if (hides_unit_size(input, input->value) ||
        (input->kind == ACCESS_ELEMENT && !is_projection(loop, input) &&
         has_projecting_view(loop, input)))
      return true;
  FOR_EACH (output, loop->outputs)
    if (hides_unit_size(output, output->value))
      return true;
  return false;
}

// Drops what is empty, splits what is too large, and turns odd indexing into views. Returns whether
// it changed anything.
static bool prepare(Job *job, bool splits) {
  bool changed = false;
  for (int i = job->steps.count; i-- > 0;) {
    const Loop *loop = job->steps.items[i].loop;
    if (!loop)
      continue;
    bool on_tensors = result_count(loop->op) > 0;
    if (is_empty(loop))
      replace_with_allocations(job, loop);
    else if (splits && on_tensors && !loop->reduced &&
             !within_limits(limits_for(job, loop), loop) &&
             (loop_cost(loop) > 0 || loop->outputs.count > 1))
      split_loop(job, loop);
    else if ((on_tensors && loop->is_stale) || needs_views(loop))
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

// MLIR ties the n-th result to the n-th destination.
static void put_tensors_first(Job *job, Loop *loop) {
  Accesses sorted = {0};
  for (int memrefs = 0; memrefs <= 1; memrefs++)
    FOR_EACH (output, loop->outputs)
      if (is_memref(output->value) == memrefs)
        PUSH(&job->arena, sorted, *output);
  loop->outputs = sorted;
}

static MlirOperation build_launch(Outliner *outliner, Loop *loop) {
  Job *job = outliner->job;
  Builder builder = builder_before(loop->op);
  builder.location = loop->location;
  put_tensors_first(job, loop);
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
                   {"kernel", outline_kernel(outliner, loop, operands)},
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
  // The last sweep only rewrote loops. They must be read again, and may then know more sizes.
  bool was_prepared;
  bool leaves_loops;
} Progress;

static bool lower(Job *job, void *state) {
  Progress *progress = state;
  // Only once: a piece that is still too large cannot be split further.
  bool splits = !progress->was_prepared;
  progress->was_prepared = prepare(job, splits);
  if (progress->was_prepared)
    return true;
  if (!store_directly(job))
    return false;
  reuse_buffers(job);
  Outliner outliner = {.job = job};
  MlirOperation *launches = NEW(&job->arena, MlirOperation, job->steps.count);
  FOR_EACH (step, job->steps) {
    progress->leaves_loops |= step->loop && step->loop->on_host;
    if (becomes_kernel(job, step->loop))
      launches[job_index(job, step)] = build_launch(&outliner, step->loop);
    else if (step->obstacle || (step->loop && !step->loop->on_host))
      remark(location_of(step->op), "'%s' stays outside a kernel: it %s", op_name(step->op),
             step->obstacle        ? step->obstacle
             : step->loop->reduced ? "reduces and is too large for one"
                                   : "works on memrefs and is too large for one");
  }
  FOR_EACH (step, job->steps)
    if (launches[job_index(job, step)].ptr)
      use_launch(job, step->loop, launches[job_index(job, step)]);
  outliner_finish(&outliner);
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
  if (!target_select(module, request, &target) || !expose_pointwise_work(module, &target))
    return false;
  do {
    if (!job_run(module, &target, lower, &progress))
      return false;
  } while (progress.was_prepared);
  return finish_host_code(module, &target, progress.leaves_loops);
}
