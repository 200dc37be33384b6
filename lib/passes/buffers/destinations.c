#include "passes/buffers/destinations.h"

#include "analysis/calls.h"
#include "analysis/views.h"
#include "kernel/fit.h"

const char ANY_MEMORY[] = "any memory";

bool becomes_kernel(const Job *job, const Loop *loop) {
  return loop && !loop->on_host &&
         ((result_count(loop->op) && !loop->reduced) || within_limits(job->target, loop));
}

static bool is_distinct_buffer(MlirValue root) {
  MlirOperation op = definition(root);
  if (op_is(op, "npu.call"))
    return call_is_known(op) && call_alias(op, (int)mlirOpResultGetResultNumber(root)) < 0;
  return op_is(op, "memref.alloc") || op_is(op, "memref.alloca") || op_is(op, "npu.buffer") ||
         is_function_argument(root);
}

const void *memory_key(const Job *job, MlirValue value) {
  MlirValue root = memory_root(value);
  bool is_unknown =
      is_memref(root) ? !is_distinct_buffer(root) : may_be_any_memory(&job->placement, root);
  return is_unknown ? ANY_MEMORY : root.ptr;
}

bool is_view_step(MlirOperation op) {
  return op_is(op, "tensor.dim") || op_is(op, "memref.dim") ||
         (result_count(op) == 1 && operand_count(op) &&
          !same(memory_root(result(op, 0)), result(op, 0)));
}

typedef struct {
  Job *job;
  Map *map;
  const Step *step;
} UseRecorder;

static MlirWalkResult record_operands(MlirOperation op, void *data) {
  const UseRecorder *recorder = data;
  for (int i = 0; i < operand_count(op); i++)
    if (is_shaped(operand(op, i)))
      map_put(&recorder->job->arena, recorder->map, memory_key(recorder->job, operand(op, i)), 0,
              recorder->step);
  return MlirWalkResultAdvance;
}

void record_uses(Job *job, Map *map, const Step *step) {
  UseRecorder recorder = {job, map, step};
  if (is_structured(step->op))
    mlirOperationWalk(step->op, record_operands, &recorder, MlirWalkPreOrder);
  else if (!is_view_step(step->op))
    record_operands(step->op, &recorder);
}
