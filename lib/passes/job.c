#include "passes/job.h"

#include "kernel/graph_numbers.h"

// Front ends spell a number as a 0-D fill. As a constant, it is folded into the loops that follow.
static bool fold_host_number(Job *job, const Loop *loop) {
  const Access *output = loop->outputs.items;
  if (!loop->on_host || loop->outputs.count != 1 || !is_tensor(output->value) ||
      rank_of(output->value) > 0 || !is_constant(&loop->body, output->node))
    return false;
  Builder builder = builder_before(loop->op);
  MlirValue number = build_splat(&builder, mlirValueGetType(output->value),
                                 node_at(&loop->body, output->node)->detail);
  mlirValueReplaceAllUsesOfWith(output->value, number);
  return placement_visit(&job->placement, definition(number));
}

static bool read_steps(Job *job, Ops ops, bool rewrites) {
  LoopReader reader = {.sizes = &job->sizes, .placement = &job->placement, .check_sizes = rewrites};
  if (!placement_visit(&job->placement, job->root))
    return false;
  job->steps.items = NEW(&job->arena, Step, ops.count);
  FOR_EACH (op, ops) {
    if (!placement_visit(&job->placement, *op))
      return false;
    Step *step = &job->steps.items[job->steps.count++];
    step->op = *op;
    map_put(&job->arena, &job->step_of_op, op->ptr, 0, step);
    if (!is_loop_op(*op)) {
      if (rewrites)
        sizes_visit(&job->sizes, *op);
      continue;
    }
    if (graph_op_of(*op) && graph_common_type(*op, graph_op_of(*op)) == NPU_NO_TYPE)
      return false;
    if (rewrites)
      graph_check_numbers(&job->arena, *op, &job->placement);
    size_t checks = job->sizes.late_checks;
    step->loop = loop_read(&reader, *op);
    step->is_checked = job->sizes.late_checks != checks;
    step->obstacle = step->loop ? NULL : reader.obstacle;
    if (reader.failed)
      return false;
    if (rewrites && job->target && step->loop && fold_host_number(job, step->loop))
      step->loop = NULL;
  }
  return true;
}

bool promoted_host_ops(Arena *arena, MlirOperation root, Ops *ops) {
  *ops = host_ops(arena, root);
  FOR_EACH (op, *ops)
    if (graph_op_of(*op)) {
      bool ok = promote_types(root, false);
      *ops = host_ops(arena, root);
      return ok;
    }
  return true;
}

static bool run(MlirOperation root, const Target *target, Sweep *sweep, void *state,
                bool rewrites) {
  Job job = {.root = root, .target = target};
  if (target)
    job.host_limits = *target;
  job.host_limits.max_arguments = MAX_KERNEL_ARGUMENTS;
  job.sizes.arena = job.placement.arena = &job.arena;
  Ops ops = rewrites ? (Ops){0} : host_ops(&job.arena, root);
  bool ok = (!rewrites || promoted_host_ops(&job.arena, root, &ops)) &&
            read_steps(&job, ops, rewrites) && sweep(&job, state);
  FOR_EACH (op, job.obsolete)
    erase_op(*op);
  arena_free(&job.arena);
  for (bool sweeps = ok && rewrites; sweeps;)
    sweeps = erase_dead_ops(root) && job.is_out_of_order;
  return ok;
}

bool job_run(MlirOperation root, const Target *target, Sweep *sweep, void *state) {
  return run(root, target, sweep, state, true);
}

bool job_inspect(MlirOperation root, const Target *target, Sweep *sweep, void *state) {
  return run(root, target, sweep, state, false);
}

Step *job_step(const Job *job, MlirOperation op) {
  return op.ptr ? map_get(&job->step_of_op, op.ptr, 0) : NULL;
}

void job_give_results(Job *job, const Loop *loop, const MlirValue *results) {
  for (int i = 0; i < loop->outputs.count; i++)
    if (results[i].ptr)
      mlirValueReplaceAllUsesOfWith(loop->outputs.items[i].value, results[i]);
  if (!result_count(loop->op))
    PUSH(&job->arena, job->obsolete, loop->op);
}

void job_replace(Job *job, const Loop *loop) {
  Builder builder = builder_before(loop->op);
  job_give_results(job, loop, loop_write(&job->sizes, &builder, loop));
}

bool write_stale_loops(Job *job) {
  bool rewrote = false;
  for (int i = job->steps.count; i-- > 0;) {
    const Loop *loop = job->steps.items[i].loop;
    if (loop && loop->is_stale)
      job_replace(job, loop);
    rewrote |= loop && loop->is_stale;
  }
  return rewrote;
}

bool reads_mutable(const Job *job, const Loop *loop) {
  FOR_EACH (input, loop->inputs)
    if (is_mutable(&job->placement, input->value))
      return true;
  return false;
}
