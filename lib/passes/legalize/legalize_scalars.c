// --npu-legalize-scalars leaves device work with no type or op that the target lacks.
//
//   linalg.generic ins(%x, %s : tensor<?xf32>, tensor<f64>) { mulf(%a, truncf(%b)) }
// becomes
//   %wide = npu.item %s : tensor<f64>
//   %factor = arith.truncf %wide : f64 to f32
//   linalg.generic ins(%x : tensor<?xf32>) { mulf(%a, %factor) }
//
// What cannot be narrowed or hoisted runs on the host, between npu.to_host and npu.to_device.
#include "analysis/views.h"
#include "kernel/fit.h"
#include "kernel/inline.h"
#include "passes/legalize/hoist.h"
#include "passes/legalize/narrow.h"
#include "passes/passes.h"

enum { MOST_PRODUCERS_TO_TRY = 16 };

static bool is_legal(const Job *job, const Loop *loop) {
  return !reads_unpassable_scalar(job, loop) && !find_obstacle(job->target, loop).what;
}

// A producer that hands the loop a tensor of a type that the target lacks.
static const Loop *wide_producer(const Job *job, const Loop *loop) {
  FOR_EACH (input, loop->inputs) {
    if (input->kind != ACCESS_ELEMENT || type_in(job->target->element_types, input->type))
      continue;
    const Step *source = job_source(job, view_source(input->value));
    if (source && source->loop && !source->loop->on_host && !source->loop->reduced &&
        !is_mutable(&job->placement, input->value) && !reads_mutable(job, source->loop))
      return source->loop;
  }
  return NULL;
}

static bool has_legal_outputs(const Target *target, const Loop *loop) {
  FOR_EACH (output, loop->outputs)
    if (!type_in(target->element_types, output->type))
      return false;
  return result_count(loop->op) > 0;
}

static Loop *with_wide_producers(Job *job, const Loop *loop) {
  const Loop *producer = has_legal_outputs(job->target, loop) ? wide_producer(job, loop) : NULL;
  for (int tries = 0; producer && tries < MOST_PRODUCERS_TO_TRY; tries++) {
    Loop *joined = loop_inline(&job->sizes, loop, producer);
    if (!joined || !(producer = wide_producer(job, joined)))
      return joined;
    loop = joined;
  }
  return NULL;
}

static MlirValue build_copy(Builder *builder, const char *op, MlirValue tensor) {
  return BUILD_VALUE(builder, op, OPERANDS(tensor), RESULT(mlirValueGetType(tensor)));
}

static bool is_device_tensor(const Job *job, MlirValue value) {
  return is_tensor(value) && !is_on_host(&job->placement, value);
}

static void run_on_host(Job *job, Loop *loop) {
  Builder builder = builder_before(loop->op);
  bool moves = !loop->on_host;
  loop->on_host = true;
  FOR_EACH (input, loop->inputs)
    if (is_device_tensor(job, input->value))
      input->value = build_copy(&builder, "npu.to_host", input->value);
  FOR_EACH (output, loop->outputs)
    if (is_tensor(output->value))
      output->init = NO_VALUE;
  MlirValue *results = loop_write(&job->sizes, &builder, loop);
  for (int i = 0; moves && i < result_count(loop->op); i++)
    results[i] = build_copy(&builder, "npu.to_device", results[i]);
  job_give_results(job, loop, results);
}

static void legalize_host_loop(Job *job, Loop *loop) {
  bool rewrites = loop->is_stale;
  FOR_EACH (input, loop->inputs)
    rewrites |= is_device_tensor(job, input->value);
  if (rewrites)
    run_on_host(job, loop);
}

// Returns whether the op was replaced.
static bool legalize_device_loop(Job *job, Loop *loop) {
  if (is_legal(job, loop)) {
    bool rewrites = loop->is_stale || (loop->named_types & ~job->target->element_types);
    if (rewrites)
      job_replace(job, loop);
    return rewrites;
  }
  Loop *legal = hoist_loop(job, narrow_loop(job->target, loop));
  Obstacle obstacle = find_obstacle(job->target, legal);
  const Loop *joined = obstacle.what ? with_wide_producers(job, loop) : NULL;
  if (joined)
    legal = hoist_loop(job, narrow_loop(job->target, joined));
  if (!obstacle.what || (joined && !find_obstacle(job->target, legal).what)) {
    job_replace(job, legal);
    return true;
  }
  remark(obstacle.location, "'%s' runs on the host: %s lacks %s", op_name(loop->op),
         job->target->name, obstacle.what);
  run_on_host(job, loop);
  return true;
}

static bool is_needed(const Map *replaced, MlirOperation op) {
  for (int i = 0; i < result_count(op); i++)
    FOR_USES (use, result(op, i))
      if (!map_get(replaced, user(use).ptr, 0))
        return true;
  return !result_count(op);
}

static void remark_on_foreign_op(const Job *job, MlirOperation op) {
  for (int i = 0; op_in(op, "linalg.") && i < operand_count(op); i++) {
    NpuType type = type_of(operand(op, i));
    if (type != NPU_NO_TYPE && !type_in(job->target->element_types, type) &&
        is_device_tensor(job, operand(op, i))) {
      remark(location_of(op), "'%s' is left as it is, but %s lacks %s", op_name(op),
             job->target->name, TYPES[type].name);
      return;
    }
  }
}

typedef struct {
  int round;
  bool uses_host;
  bool moved_number; // A 0-D loop went to the host, where it may fold into its readers.
} Progress;

static bool legalize(Job *job, void *state) {
  Progress *progress = state;
  Map replaced = {0};
  for (int i = job->steps.count; i-- > 0;) {
    const Step *step = &job->steps.items[i];
    if (!step->loop) {
      if (!progress->round)
        remark_on_foreign_op(job, step->op);
    } else if (step->loop->on_host) {
      legalize_host_loop(job, step->loop);
    } else if (!is_needed(&replaced, step->op) || legalize_device_loop(job, step->loop)) {
      map_put(&job->arena, &replaced, step->op.ptr, 0, step);
      progress->moved_number |= step->loop->on_host && step->loop->rank == 0;
    }
    progress->uses_host |= step->loop ? step->loop->on_host : op_is(step->op, "npu.to_host");
  }
  return true;
}

// Neighbours on the host hand values over directly, and share one copy of a device tensor.
static void drop_round_trips(MlirOperation root) {
  Arena arena = {0};
  Placement placement = {.arena = &arena};
  Map copies = {0};
  Ops ops = host_ops(&arena, root), to_host = {0};
  FOR_EACH (op, ops)
    if (op_is(*op, "npu.to_host"))
      PUSH(&arena, to_host, *op);
  for (int i = 0; to_host.count && i < ops.count; i++)
    placement_note_mutation(&placement, ops.items[i]);
  FOR_EACH (op, to_host) {
    MlirValue source = operand(*op, 0);
    intptr_t block = (intptr_t)mlirOperationGetBlock(*op).ptr;
    MlirValue known = op_is(definition(source), "npu.to_device")
                          ? operand(definition(source), 0)
                          : (MlirValue){map_get(&copies, source.ptr, block)};
    if (known.ptr && !is_mutable(&placement, source))
      mlirValueReplaceAllUsesOfWith(result(*op, 0), known);
    else
      map_put(&arena, &copies, source.ptr, block, result(*op, 0).ptr);
  }
  if (to_host.count)
    erase_dead_ops(root);
  arena_free(&arena);
}

bool run_legalize_scalars(MlirOperation root, const char *request) {
  Target target;
  bool ok = target_select(root, request, &target);
  for (Progress progress = {.moved_number = true}; ok && progress.moved_number; progress.round++) {
    progress.moved_number = false;
    ok = job_run(root, &target, legalize, &progress);
    if (ok && progress.uses_host)
      drop_round_trips(root);
  }
  return ok;
}
