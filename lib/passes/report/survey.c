#include "passes/report/survey.h"

#include "analysis/views.h"
#include "kernel/fit.h"

typedef struct {
  Job *job;
  Kernels kernels;
} Surveyor;

const char *launched_name(MlirOperation launch) {
  return mlirFlatSymbolRefAttrGetValue(attribute(launch, "kernel")).data;
}

const char *step_title(Arena *arena, const Step *step) {
  if (op_is(step->op, "npu.launch"))
    return format(arena, "kernel %s", launched_name(step->op));
  return step->loop && step->loop->on_host ? "host loop" : work_name(step->op);
}

const char *loop_operations(Arena *arena, const Loop *loop) {
  int counts[NO_OPCODE] = {0};
  FOR_EACH (node, loop->body.nodes)
    counts[node->op]++;
  Text text = text_new(arena);
  FOR_EACH (node, loop->body.nodes) {
    if (node->op >= OP_SUBSCRIPT || !counts[node->op])
      continue;
    text_print(&text, "%s%s", text.length ? ", " : "", strchr(SCALAR_OPS[node->op].name, '.') + 1);
    if (counts[node->op] > 1)
      text_print(&text, " x%d", counts[node->op]);
    counts[node->op] = 0;
  }
  return text.length ? text.data : loop->inputs.count ? "copy" : "fill";
}

static const Loop *loop_of(Surveyor *surveyor, const Step *step) {
  return op_is(step->op, "npu.launch") ? kernel_of_launch(&surveyor->kernels, step->op)
                                       : step->loop;
}

static const char *why_apart(Surveyor *surveyor, const Step *source, const Step *step,
                             const Access *input, MlirValue value) {
  const Loop *producer = loop_of(surveyor, source), *loop = loop_of(surveyor, step);
  const Target *target = surveyor->job->target;
  if (!producer)
    return source->obstacle ? format(&surveyor->job->arena, "it %s", source->obstacle)
                            : "it is not pointwise";
  if (producer->on_host != loop->on_host)
    return "one runs on the host and the other on the device";
  if (mlirOperationGetBlock(source->op).ptr != mlirOperationGetBlock(step->op).ptr)
    return "it is in another block";
  if (is_mutable(&surveyor->job->placement, value))
    return "a store can change its result";
  if (input->kind == ACCESS_TABLE)
    return "its result is read at computed indices";
  for (; is_tensor_view(definition(value)); value = operand(definition(value), 0))
    if (op_is(definition(value), "tensor.extract_slice"))
      return "its result is sliced, and recomputing it does not pay";
  if (producer->reduced || loop->reduced)
    return "their rows differ, or another op must run between them";
  if (!is_flat(loop, input))
    return "its result is broadcast or transposed, and recomputing it does not pay";
  if (producer->body.nodes.count + loop->body.nodes.count > MAX_KERNEL_NODES ||
      producer->inputs.count + producer->outputs.count + loop->inputs.count + loop->outputs.count -
              2 >
          operand_limit(target, loop->rank) ||
      loop_step_bytes(producer) + loop_step_bytes(loop) > step_byte_limit(target))
    return "together they exceed the target's limits";
  return "another op must run between them, or a reshape parts their loops";
}

static void find_neighbours(Surveyor *surveyor, Work *work) {
  Job *job = surveyor->job;
  const Step *step = work->step;
  FOR_EACH (input, work->loop->inputs) {
    MlirValue value = step->loop ? input->value : operand(step->op, argument_number(input));
    const Step *source = is_shaped(value) ? job_source(job, memory_root(value)) : NULL;
    while (source && (op_is(source->op, "npu.read") || op_is(source->op, "npu.view")))
      source = job_source(job, operand(source->op, 0));
    if (source && !op_is(source->op, "arith.constant") && !op_is(source->op, "npu.alloc"))
      PUSH(&job->arena, work->neighbours,
           (Neighbour){source, why_apart(surveyor, source, step, input, value)});
  }
}

static void find_scalars(Arena *arena, Work *work) {
  for (int i = 0; i < operand_count(work->step->op); i++) {
    MlirValue passed = operand(work->step->op, i), origin = passed;
    MlirOperation op = definition(passed);
    if (is_shaped(passed) ||
        (!op_in(op, "arith.") && !op_in(op, "math.") && !op_is(op, "npu.item")))
      continue;
    while (definition(origin).ptr && !is_shaped(origin) && operand_count(definition(origin)))
      origin = operand(definition(origin), 0);
    PUSH(arena, work->scalars, (HostScalar){origin, passed});
  }
}

static MlirValue value_at(MlirOperation op, int i) {
  return i < operand_count(op) ? operand(op, i) : result(op, i - operand_count(op));
}

static bool has_tensors(MlirOperation op) {
  for (int i = 0; i < operand_count(op) + result_count(op); i++)
    if (is_shaped(value_at(op, i)) || glue_is_object(mlirValueGetType(value_at(op, i))))
      return true;
  return false;
}

// As if the op read each operand once and wrote each result once.
static int64_t op_traffic(MlirOperation op) {
  int first_destination = result_count(op) ? glue_first_destination(op) : -1;
  int64_t total = 0;
  for (int i = 0; i < operand_count(op) + result_count(op); i++) {
    MlirValue value = value_at(op, i);
    bool is_destination = first_destination >= 0 && i >= first_destination && i < operand_count(op);
    if (!is_shaped(value) || type_of(value) == NPU_NO_TYPE || is_destination)
      continue;
    int64_t bytes = TYPES[type_of(value)].bytes;
    for (int dim = 0; dim < rank_of(value); dim++)
      if (dim_of(value, dim) == DYNAMIC ||
          __builtin_mul_overflow(bytes, dim_of(value, dim), &bytes))
        return DYNAMIC;
    if (__builtin_add_overflow(total, bytes, &total))
      return DYNAMIC;
  }
  return total;
}

bool survey_work(Job *job, Survey *survey) {
  Surveyor surveyor = {job, {.sizes = &job->sizes}};
  FOR_EACH (step, job->steps) {
    Work work = {step, WORK_OP, loop_of(&surveyor, step)};
    if (op_is(step->op, "npu.launch")) {
      if (!work.loop)
        return false;
      work.kind = WORK_KERNEL;
      find_scalars(&job->arena, &work);
    } else if (work.loop) {
      work.kind = work.loop->on_host ? WORK_HOST_LOOP : WORK_LOOP;
    } else if (!(computes(step->op) && has_tensors(step->op)) &&
               !op_is(step->op, "tensor.insert_slice")) {
      continue;
    }
    work.bytes = work.loop ? loop_traffic(work.loop) : op_traffic(step->op);
    if (work.loop)
      find_neighbours(&surveyor, &work);
    PUSH(&job->arena, *survey, work);
  }
  return true;
}
