#include "driver/run.h"

#include "kernel/kernels.h"
#include "passes/job.h"
#include "runtime/session.h"

#include <math.h>
#include <stdlib.h>

static bool comes_from_data(MlirValue index, int depth) {
  MlirOperation op = definition(index);
  if (op_in(op, "arith.index_cast") || op_is(op, "memref.load") || op_is(op, "tensor.extract"))
    return true;
  if (!op.ptr) // An argument of a body or a function, but not a loop's counter.
    return !op_in(mlirBlockGetParentOperation(block_of(index)), "scf.") &&
           !op_in(mlirBlockGetParentOperation(block_of(index)), "affine.");
  for (int i = 0; depth && op_in(op, "arith.") && i < operand_count(op); i++)
    if (comes_from_data(operand(op, i), depth - 1))
      return true;
  return false;
}

static MlirWalkResult note_indices(MlirOperation op, void *data) {
  Survey *survey = data;
  int table = op_is(op, "tensor.extract") || op_is(op, "memref.load")   ? 0
              : op_is(op, "tensor.insert") || op_is(op, "memref.store") ? 1
                                                                        : -1;
  for (int i = table + 1; table >= 0 && i < operand_count(op); i++) {
    int64_t size = dim_of(operand(op, table), i - table - 1);
    size = size == DYNAMIC ? INT32_MAX : max64(size, 1);
    if (comes_from_data(operand(op, i), 4))
      survey->index_limit = survey->index_limit ? min64(survey->index_limit, size) : size;
  }
  return MlirWalkResultAdvance;
}

// Once two results differ by an ULP, each later rounding to a half type can go another way too.
static void note_rounding(Survey *survey, NpuType type, bool is_approximate) {
  survey->approximate_ops += is_approximate;
  if (survey->approximate_ops)
    survey->approximate_epsilon =
        fmax(survey->approximate_epsilon, TYPES[type].epsilon * (is_half(type) ? 1 : 4));
}

static bool survey_loops(Job *job, void *survey) {
  FOR_EACH (step, job->steps) {
    const Loop *loop =
        op_is(step->op, "npu.kernel") ? kernel_read(&job->sizes, step->op) : step->loop;
    for (int n = 0; loop && n < loop->body.nodes.count; n++)
      note_rounding(survey, node_type(&loop->body, n),
                    SCALAR_OPS[node_at(&loop->body, n)->op].kind == KIND_APPROXIMATE);
    if (!loop && op_in(step->op, "math.") && result_count(step->op))
      note_rounding(survey, type_of(result(step->op, 0)), true);
  }
  return true;
}

bool survey_source(const NpuSource *source, Survey *survey) {
  Session session;
  char *messages;
  *survey = (Survey){0};
  bool ok = session_open(&session, source) && job_run(session.root, NULL, survey_loops, survey);
  if (ok)
    mlirOperationWalk(session.root, note_indices, survey, MlirWalkPreOrder);
  session_close(&session, &messages);
  if (ok)
    free(messages); // Compiling has shown them already.
  else
    print_messages(messages);
  return ok;
}
