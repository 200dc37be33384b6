// Lets a kernel write over a tensor that is no longer needed.
#include "passes/buffers/destinations.h"

#include "analysis/views.h"

enum {
  MOST_SPARE_BUFFERS = 8,
  MOST_WRITES = 32, // To one buffer. Upstream's bufferization takes time cubic in their number.
};

typedef struct {
  Job *job;
  Map last_use; // From a memory key to a step.
  Map borrowed; // Results that live in memory which is not theirs to give away.
  Map lent;     // Results whose memory an npu.buffer may share.
  Map writes;   // For a result: how many ops have written to its memory so far.
  // What died since the last allocation: keeping it a little longer cannot raise the peak.
  Values spare;
} Planner;

static intptr_t writes_to(const Planner *planner, MlirValue value) {
  return value.ptr ? (intptr_t)map_get(&planner->writes, memory_root(value).ptr, 0) : 0;
}

// Whether nothing after `step` needs the memory of `value`, which is all of that memory.
static bool dies_at(const Planner *planner, MlirValue value, const Step *step) {
  if (!is_tensor(value) || is_mutable(&planner->job->placement, value) ||
      is_on_host(&planner->job->placement, value))
    return false;
  while (is_reshape(definition(value)))
    value = operand(definition(value), 0);
  if (!is_structured(definition(value)) ||
      block_of(value).ptr != mlirOperationGetBlock(step->op).ptr ||
      map_get(&planner->borrowed, value.ptr, 0) || map_get(&planner->lent, value.ptr, 0) ||
      writes_to(planner, value) >= MOST_WRITES || map_get(&planner->last_use, value.ptr, 0) != step)
    return false;
  FOR_USES (use, value) // Blocks need not be listed in the order in which they run.
    if (mlirOperationGetBlock(user(use)).ptr != block_of(value).ptr)
      return false;
  return true;
}

static bool can_overwrite(const Planner *planner, const Step *step, const Access *input,
                          const Access *output) {
  const Loop *loop = step->loop;
  if (input->kind != ACCESS_ELEMENT ||
      !mlirTypeEqual(mlirValueGetType(input->value), mlirValueGetType(output->value)) ||
      !index_map_equal(input->map, output->map) ||
      node_at(&loop->body, output->node)->op == OP_INPUT || !dies_at(planner, input->value, step))
    return false;
  FOR_EACH (other, loop->inputs)
    if (other != input && same(memory_root(other->value), memory_root(input->value)))
      return false;
  FOR_EACH (other, loop->outputs)
    if (same(other->init, input->value))
      return false;
  return true;
}

static bool has_same_shape(Sizes *sizes, MlirValue a, MlirValue b) {
  bool equal = mlirTypeEqual(mlirValueGetType(a), mlirValueGetType(b));
  for (int dim = 0; equal && dim < rank_of(a); dim++)
    equal = sizes_equal(size_of(sizes, a, dim), size_of(sizes, b, dim));
  return equal;
}

// A result with a chosen layout, and one that is stored to, need buffers of their own.
static bool needs_own_buffer(const Planner *planner, MlirValue value) {
  const Step *last = map_get(&planner->last_use, value.ptr, 0);
  if (last && op_is(last->op, "func.return"))
    for (int i = 0; i < operand_count(last->op); i++)
      if (signature_attribute(mlirOperationGetParentOperation(last->op), "res_attrs", i,
                              "npu.order")
              .ptr &&
          same(memory_root(operand(last->op, i)), value))
        return true;
  return map_get(&planner->lent, value.ptr, 0) || is_mutable(&planner->job->placement, value);
}

static MlirValue find_reusable(Planner *planner, const Step *step, const Access *output) {
  if (needs_own_buffer(planner, output->value))
    return NO_VALUE;
  FOR_EACH (input, step->loop->inputs)
    if (can_overwrite(planner, step, input, output))
      return input->value;
  FOR_EACH (spare, planner->spare)
    if (block_of(*spare).ptr == mlirOperationGetBlock(step->op).ptr &&
        has_same_shape(&planner->job->sizes, *spare, output->value)) {
      MlirValue found = *spare;
      *spare = planner->spare.items[--planner->spare.count];
      return found;
    }
  return NO_VALUE;
}

static void note_deaths(Planner *planner, const Step *step) {
  int first_output = glue_first_destination(step->op);
  for (int i = 0; i < first_output && planner->spare.count < MOST_SPARE_BUFFERS; i++) {
    MlirValue value = operand(step->op, i), root = memory_root(value);
    bool is_new = dies_at(planner, value, step);
    for (int k = 0; is_new && k < operand_count(step->op); k++)
      is_new = k == i || !same(memory_root(operand(step->op, k)), root);
    for (int k = 0; is_new && step->loop && k < step->loop->outputs.count; k++)
      is_new = !same(step->loop->outputs.items[k].init, value);
    if (is_new)
      PUSH(&planner->job->arena, planner->spare, root);
  }
}

static bool is_fresh(MlirValue init) {
  return !init.ptr || (op_is(definition(init), "npu.alloc") && has_one_use(init));
}

static void plan_reuse(Planner *planner, const Step *step) {
  Job *job = planner->job;
  for (int i = 0; is_structured(step->op) && i < result_count(step->op); i++) {
    MlirValue destination = glue_destination(result(step->op, i));
    if (destination.ptr && (step->loop ? !is_fresh(step->loop->outputs.items[i].init)
                                       : !is_structured(definition(destination))))
      map_put(&job->arena, &planner->borrowed, result(step->op, i).ptr, 0, step);
  }
  bool allocates = false;
  if (becomes_kernel(job, step->loop))
    FOR_EACH (output, step->loop->outputs)
      if (is_fresh(output->init)) {
        output->init = find_reusable(planner, step, output);
        allocates |= !output->init.ptr;
      }
  for (int i = 0; is_structured(step->op) && i < result_count(step->op); i++) {
    MlirValue written = result(step->op, i),
              init = step->loop ? step->loop->outputs.items[i].init : glue_destination(written);
    map_put(&job->arena, &planner->writes, written.ptr, 0, (void *)(writes_to(planner, init) + 1));
  }
  if (allocates)
    planner->spare.count = 0;
  if (is_structured(step->op))
    note_deaths(planner, step);
}

void reuse_buffers(Job *job) {
  Planner planner = {.job = job};
  FOR_EACH (step, job->steps) {
    record_uses(job, &planner.last_use, step);
    if (op_is(step->op, "npu.buffer"))
      map_put(&job->arena, &planner.lent, memory_root(operand(step->op, 0)).ptr, 0, step);
  }
  FOR_EACH (step, job->steps)
    plan_reuse(&planner, step);
}
