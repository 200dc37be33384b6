// Lets a kernel write straight into the memref that its result was to be copied to.
#include "passes/buffers/destinations.h"

#include "analysis/views.h"
#include "kernel/fit.h"

typedef struct {
  Job *job;
  Map last_access_so_far; // From a memory key to a step.
  const Step *last_effect;
  bool has_host; // Only then can the function have an npu.view.
} Planner;

static bool may_overlap(const Job *job, const Loop *loop, const Access *input, const Access *output,
                        MlirValue memref) {
  if (is_shaped(input->value) && memory_key(job, input->value) == ANY_MEMORY)
    return true;
  if (!is_shaped(input->value) || !is_memref(memory_root(input->value)))
    return false;
  MlirValue value = input->value;
  bool keeps_order = is_flat(loop, input) && is_flat(loop, output);
  while (is_tensor_view(definition(value)) || is_alias(definition(value))) {
    keeps_order &= is_reshape(definition(value));
    value = operand(definition(value), 0);
  }
  bool is_alike =
      keeps_order || (same(value, input->value) && index_map_equal(input->map, output->map));
  MlirOperation conversion = definition(value);
  if (!op_is(conversion, "bufferization.to_tensor"))
    return true;
  if (same(memory_root(value), memory_root(memref)))
    return !(is_alike && same(operand(conversion, 0), memref) && input->kind == ACCESS_ELEMENT);
  return !attribute(conversion, "restrict").ptr;
}

static bool can_write_early(const Planner *planner, const Step *step, const Access *output,
                            MlirValue memref) {
  const void *key = memory_key(planner->job, memref);
  const Step *latest[] = {planner->last_effect, map_get(&planner->last_access_so_far, key, 0),
                          map_get(&planner->last_access_so_far, ANY_MEMORY, 0),
                          job_source(planner->job, memref)};
  for (int i = 0; i < COUNT(latest); i++)
    if (latest[i] && latest[i] > step)
      return false;
  FOR_EACH (input, step->loop->inputs)
    if (may_overlap(planner->job, step->loop, input, output, memref))
      return false;
  return key != ANY_MEMORY;
}

static bool can_split_instead(MlirOperation reshape) {
  return op_is(reshape, "tensor.collapse_shape") && rank_of(result(reshape, 0)) > 0 &&
         mlirShapedTypeHasStaticShape(mlirValueGetType(operand(reshape, 0)));
}

// Splitting a dimension never takes a copy.
static MlirValue build_split(MlirOperation before, MlirValue memref, MlirValue like) {
  Builder builder = builder_before(before);
  int64_t sizes[NPU_MAX_RANK], strides[NPU_MAX_RANK];
  int rank = shape_of(mlirValueGetType(like), sizes);
  for (int dim = 0; dim < rank; dim++)
    strides[dim] = DYNAMIC;
  MlirType type = mlirMemRefTypeGet(
      mlirShapedTypeGetElementType(mlirValueGetType(memref)), rank, sizes,
      mlirStridedLayoutAttrGet(builder.context, DYNAMIC, rank, strides), mlirAttributeGetNull());
  return BUILD_VALUE(
      &builder, "npu.view", OPERANDS(memref), RESULT(type),
      .attributes = {{"kind", string_attribute(builder.context, "reshape")},
                     {"entries", mlirDenseI64ArrayGet(builder.context, rank, sizes)}});
}

// Turns a copy of a loop's result into a memref into an output of that loop.
static void write_directly(Planner *planner, MlirOperation copy) {
  Job *job = planner->job;
  MlirValue value = operand(copy, 0), memref = operand(copy, 1);
  bool only_use = has_one_use(value);
  bool splits = planner->has_host && can_split_instead(definition(value));
  if (splits || op_is(definition(value), "tensor.cast"))
    only_use &= has_one_use(value = operand(definition(value), 0));
  const Step *step = job_source(job, value);
  if (!step || !becomes_kernel(job, step->loop) ||
      mlirOperationGetBlock(step->op).ptr != mlirOperationGetBlock(copy).ptr)
    return;
  Loop *loop = step->loop;
  Access *output = &loop->outputs.items[mlirOpResultGetResultNumber(value)], direct = *output;
  if (!can_write_early(planner, step, output, memref) || is_mutable(&job->placement, value) ||
      (!splits && hides_unit_size(output, memref)) ||
      (!only_use &&
       loop->inputs.count + loop->outputs.count >= operand_limit(job->target, loop->rank)))
    return;
  direct.value = direct.init = splits ? build_split(step->op, memref, value) : memref;
  if (only_use)
    *output = direct;
  else
    PUSH(&job->arena, loop->outputs, direct);
  PUSH(&job->arena, job->obsolete, copy);
}

// A kernel trusts that its destinations have the sizes of its loops.
static bool require_same_sizes(Sizes *sizes, MlirOperation copy) {
  for (int dim = 0; dim < rank_of(operand(copy, 1)); dim++)
    if (!sizes_require_equal(sizes, copy, size_of(sizes, operand(copy, 0), dim),
                             size_of(sizes, operand(copy, 1), dim)))
      return false;
  return true;
}

static bool plan_stores(Planner *planner) {
  Sizes *sizes = &planner->job->sizes;
  FOR_EACH (step, planner->job->steps) {
    if (op_is(step->op, "bufferization.materialize_in_destination") &&
        is_memref(operand(step->op, 1))) {
      size_t late_checks = sizes->late_checks;
      if (!require_same_sizes(sizes, step->op))
        return false;
      if (sizes->late_checks == late_checks)
        write_directly(planner, step->op);
      else
        planner->last_effect = step;
    } else if (!is_view_step(step->op) && glue_effects(step->op)) {
      planner->last_effect = step;
    }
    planner->has_host |= op_is(step->op, "npu.read");
    record_uses(planner->job, &planner->last_access_so_far, step);
  }
  return true;
}

bool store_directly(Job *job) {
  FOR_EACH (step, job->steps)
    if (op_is(step->op, "bufferization.materialize_in_destination"))
      return plan_stores(&(Planner){.job = job});
  return true;
}
