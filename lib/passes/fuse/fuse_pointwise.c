// --npu-fuse-pointwise joins pointwise ops, so that their intermediates never reach memory.
//
//   %a = linalg.generic ins(%x) { exp }         %a, %b = linalg.generic ins(%x, %y) {
//   %b = linalg.generic ins(%a, %y) { add }       %e = exp; yield %e, add(%e, %y)
//   return %a, %b                               }
//
// A round first recomputes producers that are read out of order (recompute.c), and then groups
// loops over the same elements (group.c). Groups are chosen before any body is built, so the time
// is linear. Once the pointwise work is grouped, the same sweep joins each reduction with the work
// before and after it (merge.c).
#include "analysis/views.h"
#include "passes/fuse/assemble.h"
#include "passes/fuse/fusion.h"
#include "passes/passes.h"

Member *fusion_producer(const Fusion *fusion, MlirValue value, int *output) {
  if (!value.ptr || !definition(value).ptr)
    return NULL;
  value = view_source(value);
  const Step *step = job_source(fusion->job, value);
  Member *member = step ? &fusion->members[job_index(fusion->job, step)] : NULL;
  if (!member || !member->loop)
    return NULL;
  *output = (int)mlirOpResultGetResultNumber(value);
  return member;
}

static bool keeps_order(MlirOperation view) {
  MlirValue value = result(view, 0);
  for (int dim = 0; is_reshape(view) && dim < rank_of(value); dim++)
    if (dim_of(value, dim) == DYNAMIC && reshape_source_dim(view, dim) < 0)
      return false;
  return !op_is(view, "tensor.extract_slice");
}

bool reads_in_order(const Loop *loop, const Access *input, const Loop *producer, int output) {
  for (MlirValue value = input->value; is_tensor_view(definition(value));
       value = operand(definition(value), 0))
    if (!keeps_order(definition(value)))
      return false;
  return is_flat(loop, input) && is_flat(producer, &producer->outputs.items[output]);
}

bool can_move(const Fusion *fusion, const Member *from, const Member *to) {
  return from->loop->on_host == to->loop->on_host &&
         mlirOperationGetBlock(from->loop->op).ptr == mlirOperationGetBlock(to->loop->op).ptr &&
         (from->epoch == to->epoch || !reads_mutable(fusion->job, from->loop));
}

static void note_uses(const Fusion *fusion, Member *member, MlirValue value, OutputUse *output) {
  MlirBlock block = mlirOperationGetBlock(member->loop->op);
  FOR_USES (use, value) {
    MlirOperation op = user(use);
    const Step *step = job_step(fusion->job, op);
    bool measures = op_is(op, "tensor.dim");
    if (measures && !mlirValueGetFirstUse(result(op, 0)).ptr)
      continue;
    member->is_measured |= measures && !step;
    bool is_near = step && mlirOperationGetBlock(op).ptr == block.ptr;
    if (is_near && fusion->members[job_index(fusion->job, step)].loop)
      continue;
    if (is_near && is_tensor_view(op))
      note_uses(fusion, member, result(op, 0), output);
    else
      output->escapes = true;
  }
}

static bool names(const Loop *loop, MlirValue value) {
  FOR_EACH (input, loop->inputs)
    if (same(input->value, value))
      return true;
  FOR_EACH (output, loop->outputs)
    if (same(output->init, value))
      return true;
  return false;
}

static void link_to_producers(Fusion *fusion, Member *member) {
  Loop *loop = member->loop;
  Member *producer;
  int output;
  FOR_EACH (input, loop->inputs)
    if ((producer = fusion_producer(fusion, input->value, &output)))
      PUSH(&fusion->job->arena, producer->readers, member);
  FOR_EACH (written, loop->outputs)
    if ((producer = fusion_producer(fusion, written->init, &output)))
      producer->uses[output].escapes = true;
  // An operand that the body ignores must not outlive a producer that is fused away.
  for (int i = 0; i < operand_count(loop->op); i++) {
    MlirValue value = operand(loop->op, i);
    if (!names(loop, value) && (fusion_producer(fusion, value, &output) ||
                                op_is(definition(view_source(value)), "npu.to_device")))
      loop->is_stale = true;
  }
}

// The ops inside structured control flow are steps of their own.
static bool stores(MlirOperation op) {
  bool only_holds = mlirOperationGetNumRegions(op) && (op_in(op, "scf.") || op_in(op, "affine."));
  return !only_holds && !op_is(op, "cf.assert") && glue_effects(op) & EFFECT_WRITE;
}

typedef struct {
  Phase phase;
  bool changed;
} Round;

static bool has_reductions(const Job *job) {
  FOR_EACH (step, job->steps)
    if (step->loop && step->loop->reduced)
      return true;
  return false;
}

static bool fuse_once(Job *job, void *state) {
  Round *round = state;
  if (!has_reductions(job))
    round->phase = JOIN_ANY_POINTWISE;
  Fusion fusion = {job, NEW(&job->arena, Member, job->steps.count), round->phase,
                   absorb_transposes(job)};
  for (int i = 0, epoch = 0; i < job->steps.count; i++) {
    const Step *step = &job->steps.items[i];
    if (step->loop && result_count(step->op))
      fusion.members[i] = (Member){.loop = step->loop,
                                   .epoch = epoch,
                                   .uses = NEW(&job->arena, OutputUse, result_count(step->op))};
    else if (job->placement.any_mutable)
      epoch += stores(step->op);
  }
  for (Member *member = fusion.members; member < fusion.members + job->steps.count; member++) {
    if (!member->loop)
      continue;
    MlirOperation op = member->loop->op;
    for (int i = 0; i < result_count(op); i++)
      note_uses(&fusion, member, result(op, i), &member->uses[i]);
    link_to_producers(&fusion, member);
  }
  if (fusion.phase != JOIN_STAGES)
    recompute_producers(&fusion);
  group_loops(&fusion);
  round->changed = fusion.changed;
  return true;
}

bool fuse_loops(MlirOperation root, const Target *target, bool *any_changed) {
  bool ok = expose_pointwise_work(root, target);
  *any_changed = false;
  for (Round round = {JOIN_NEIGHBOURS}; ok && round.phase <= JOIN_ANY_POINTWISE;) {
    ok = job_run(root, target, fuse_once, &round);
    *any_changed |= round.changed;
    round.phase += !round.changed;
  }
  return ok;
}

bool run_fuse_pointwise(MlirOperation root, const char *request) {
  Target target;
  bool changed;
  return target_select(root, request, &target) && fuse_loops(root, &target, &changed);
}
