#include "passes/destinations.h"

#include "analysis/fit.h"
#include "analysis/views.h"

enum { MOST_SPARE_BUFFERS = 8 };

typedef struct {
  Job *job;
  // From a memory root to a step.
  Map last_use, last_access_so_far;
  Map borrowed; // Results that live in memory which is not theirs to give away.
  const Step *last_effect;
  // What died since the last allocation: keeping it a little longer cannot raise the peak.
  Values spare;
} Planner;

bool becomes_kernel(const Job *job, const Loop *loop) {
  return loop && !loop->on_host && (result_count(loop->op) || within_limits(job->target, loop));
}

static bool is_distinct_buffer(MlirValue root) {
  MlirOperation source = definition(root);
  if (source.ptr)
    return op_is(source, "memref.alloc") || op_is(source, "memref.alloca");
  MlirOperation parent = mlirBlockGetParentOperation(block_of(root));
  return op_is(parent, "func.func") && first_block(parent).ptr == block_of(root).ptr;
}

// Memory that may overlap any other shares one key.
static const void *memory_key(const Planner *planner, MlirValue value) {
  MlirValue root = memory_root(value);
  return is_memref(root) && !is_distinct_buffer(root) ? (const void *)planner : root.ptr;
}

static bool is_view_step(MlirOperation op) {
  return op_is(op, "tensor.dim") || op_is(op, "memref.dim") ||
         (result_count(op) == 1 && operand_count(op) &&
          !same(memory_root(result(op, 0)), result(op, 0)));
}

typedef struct {
  Planner *planner;
  Map *map;
  const Step *step;
} UseRecorder;

static MlirWalkResult record_operands(MlirOperation op, void *data) {
  const UseRecorder *recorder = data;
  for (int i = 0; i < operand_count(op); i++)
    if (is_shaped(operand(op, i)))
      map_put(&recorder->planner->job->arena, recorder->map,
              memory_key(recorder->planner, operand(op, i)), 0, recorder->step);
  return MlirWalkResultAdvance;
}

static void record_uses(Planner *planner, Map *map, const Step *step) {
  UseRecorder recorder = {planner, map, step};
  if (op_in(step->op, "linalg."))
    mlirOperationWalk(step->op, record_operands, &recorder, MlirWalkPreOrder);
  else if (!is_view_step(step->op))
    record_operands(step->op, &recorder);
}

static bool may_overlap(const Planner *planner, const Access *input, const Access *output,
                        MlirValue memref) {
  if (!is_shaped(input->value) || !is_memref(memory_root(input->value)))
    return false;
  MlirValue value = input->value;
  while (is_tensor_view(definition(value)) || is_alias(definition(value)))
    value = operand(definition(value), 0);
  MlirOperation conversion = definition(value);
  if (!op_is(conversion, "bufferization.to_tensor") || memory_key(planner, value) == planner)
    return true;
  if (same(memory_root(value), memory_root(memref)))
    return !(same(value, input->value) && same(operand(conversion, 0), memref) &&
             input->kind == ACCESS_ELEMENT && index_map_equal(input->map, output->map));
  return !attribute(conversion, "restrict").ptr;
}

static bool can_write_early(const Planner *planner, const Step *step, const Access *output,
                            MlirValue memref) {
  const void *key = memory_key(planner, memref);
  const Step *latest[] = {planner->last_effect, map_get(&planner->last_access_so_far, key, 0),
                          map_get(&planner->last_access_so_far, planner, 0),
                          job_source(planner->job, memref)};
  for (int i = 0; i < COUNT(latest); i++)
    if (latest[i] && latest[i] > step)
      return false;
  FOR_EACH (input, step->loop->inputs)
    if (may_overlap(planner, input, output, memref))
      return false;
  return key != planner;
}

// Turns a copy of a loop's result into a memref into an output of that loop.
static void write_directly(Planner *planner, MlirOperation copy) {
  Job *job = planner->job;
  MlirValue value = operand(copy, 0), memref = operand(copy, 1);
  bool only_use = has_one_use(value);
  if (op_is(definition(value), "tensor.cast"))
    only_use &= has_one_use(value = operand(definition(value), 0));
  const Step *step = job_source(job, value);
  if (!step || !becomes_kernel(job, step->loop) ||
      mlirOperationGetBlock(step->op).ptr != mlirOperationGetBlock(copy).ptr)
    return;
  Loop *loop = step->loop;
  Access *output = &loop->outputs.items[mlirOpResultGetResultNumber(value)], direct = *output;
  if (!can_write_early(planner, step, output, memref) || is_mutable(&job->placement, value) ||
      (!only_use &&
       loop->inputs.count + loop->outputs.count >= operand_limit(job->target, loop->rank)))
    return;
  direct.value = direct.init = memref;
  if (only_use)
    *output = direct;
  else
    PUSH(&job->arena, loop->outputs, direct);
  PUSH(&job->arena, job->obsolete, copy);
}

static void plan_stores(Planner *planner) {
  FOR_EACH (step, planner->job->steps) {
    if (op_is(step->op, "bufferization.materialize_in_destination") &&
        is_memref(operand(step->op, 1)))
      write_directly(planner, step->op);
    else if (!is_view_step(step->op) && glue_effects(step->op))
      planner->last_effect = step;
    record_uses(planner, &planner->last_access_so_far, step);
  }
}

// Whether nothing after `step` needs the memory of `value`, which is all of that memory.
static bool dies_at(const Planner *planner, MlirValue value, const Step *step) {
  if (!is_tensor(value) || is_mutable(&planner->job->placement, value) ||
      is_on_host(&planner->job->placement, value))
    return false;
  while (is_reshape(definition(value)))
    value = operand(definition(value), 0);
  if (!op_in(definition(value), "linalg.") ||
      block_of(value).ptr != mlirOperationGetBlock(step->op).ptr ||
      map_get(&planner->borrowed, value.ptr, 0) ||
      map_get(&planner->last_use, value.ptr, 0) != step)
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
  return is_mutable(&planner->job->placement, value);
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
  for (int i = 0; op_in(step->op, "linalg.") && i < result_count(step->op); i++) {
    MlirValue destination = glue_destination(result(step->op, i));
    if (destination.ptr && (step->loop ? !is_fresh(step->loop->outputs.items[i].init)
                                       : !op_in(definition(destination), "linalg.")))
      map_put(&job->arena, &planner->borrowed, result(step->op, i).ptr, 0, step);
  }
  bool allocates = false;
  if (becomes_kernel(job, step->loop))
    FOR_EACH (output, step->loop->outputs)
      if (is_fresh(output->init)) {
        output->init = find_reusable(planner, step, output);
        allocates |= !output->init.ptr;
      }
  if (allocates)
    planner->spare.count = 0;
  if (op_in(step->op, "linalg."))
    note_deaths(planner, step);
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

void choose_destinations(Job *job) {
  Planner planner = {.job = job};
  bool has_stores = false;
  FOR_EACH (step, job->steps) {
    record_uses(&planner, &planner.last_use, step);
    has_stores |= op_is(step->op, "bufferization.materialize_in_destination");
  }
  if (has_stores)
    plan_stores(&planner);
  FOR_EACH (step, job->steps) {
    plan_reuse(&planner, step);
    if (has_stores && step->loop)
      put_tensors_first(job, step->loop);
  }
}
