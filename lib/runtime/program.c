// The functions of npu/Program.h that compile and run.
#include "npu/Program.h"

#include "analysis/graph_ops.h"
#include "analysis/placement.h"
#include "passes/job.h"
#include "runtime/jit.h"
#include "runtime/memory.h"
#include "runtime/plan.h"
#include "runtime/session.h"
#include "runtime/stock.h"
#include "runtime/tensors.h"

#include <inttypes.h>
#include <stdlib.h>

struct NpuProgram {
  Arena arena;
  NpuSignature signature;
  const char *where;
  bool takes_memrefs;
  Plan *plan; // One of these two.
  StockProgram *stock;
};

static bool describe(MlirOperation function, MlirType type, NpuParameter *parameter) {
  *parameter = (NpuParameter){.type = element_type(type), .isMemRef = mlirTypeIsAMemRef(type)};
  parameter->rank = shape_of(type, parameter->sizes);
  if (parameter->type != NPU_NO_TYPE && parameter->rank <= NPU_MAX_RANK &&
      (!parameter->isMemRef || mlirLogicalResultIsSuccess(mlirMemRefTypeGetStridesAndOffset(
                                   type, parameter->strides, &parameter->offset)))) {
    parameter->isStrided =
        parameter->isMemRef && mlirAttributeIsAStridedLayout(mlirMemRefTypeGetLayout(type));
    return true;
  }
  Arena arena = {0};
  fail(location_of(function), "cannot pass %s to or from the entry function",
       type_text(&arena, type));
  arena_free(&arena);
  return false;
}

static bool read_signature(NpuProgram *program, Session *session, MlirOperation function) {
  MlirType type = mlirTypeAttrGetValue(attribute(function, "function_type"));
  int inputs = (int)mlirFunctionTypeGetNumInputs(type),
      results = (int)mlirFunctionTypeGetNumResults(type);
  NpuParameter *parameters = NEW(&program->arena, NpuParameter, inputs + results);
  Placement placement = {.arena = &session->arena};
  placement_visit(&placement, function);
  for (int i = 0; i < inputs + results; i++) {
    if (!describe(function,
                  i < inputs ? mlirFunctionTypeGetInput(type, i)
                             : mlirFunctionTypeGetResult(type, i - inputs),
                  &parameters[i]))
      return false;
    parameters[i].onHost =
        i < inputs && is_on_host(&placement, mlirBlockGetArgument(first_block(function), i));
    program->takes_memrefs |= i < inputs && parameters[i].isMemRef;
  }
  program->signature = (NpuSignature){inputs, results, parameters, parameters + inputs};
  program->where = location_text(&program->arena, location_of(function));
  return true;
}

static bool compile(NpuProgram *program, Session *session, const NpuSource *source,
                    NpuLowering lowering) {
  MlirOperation function = session_entry(session, source->entry);
  if (!function.ptr ||
      !(lowering == NPU_KERNELS ? session_lower(session, source->target)
                                : promote_types(session->root, false)) ||
      !read_signature(program, session, function))
    return false;
  if (lowering == NPU_KERNELS && (program->plan = plan_build(&program->arena, function)))
    return true;
  program->signature.needsStockLowering = true;
  program->stock = stock_compile(&program->arena, session->module, function, lowering);
  return program->stock != NULL;
}

NpuProgram *npuCompile(const NpuSource *source, NpuLowering lowering, char **messages) {
  Arena arena = {0};
  NpuProgram *program = NEW(&arena, NpuProgram, 1);
  program->arena = arena;
  Session session;
  if (!session_open(&session, source) || !compile(program, &session, source, lowering)) {
    npuProgramDestroy(program);
    program = NULL;
  }
  session_close(&session, messages);
  return program;
}

void npuProgramDestroy(NpuProgram *program) {
  if (!program)
    return;
  if (program->plan)
    plan_destroy(program->plan);
  if (program->stock)
    stock_destroy(program->stock);
  Arena arena = program->arena;
  arena_free(&arena);
}

const NpuSignature *npuSignature(const NpuProgram *program) { return &program->signature; }

static char *check_argument(const NpuProgram *program, int i, const NpuTensor *given) {
  const NpuParameter *wanted = &program->signature.arguments[i];
  if (given->type != wanted->type && !(wanted->type == NPU_INDEX && given->type == NPU_I64))
    return error_message(program->where, "argument %d must be %s, not %s", i,
                         TYPES[wanted->type].name, TYPES[min64(given->type, NPU_NO_TYPE)].name);
  if (given->rank != max64(wanted->rank, 0))
    return error_message(program->where, "argument %d must have rank %d, not %d", i,
                         (int)max64(wanted->rank, 0), given->rank);
  for (int dim = 0; dim < given->rank; dim++) {
    if (wanted->sizes[dim] == DYNAMIC ? given->sizes[dim] < 0
                                      : given->sizes[dim] != wanted->sizes[dim])
      return error_message(program->where,
                           "argument %d cannot have size %" PRId64 " in dimension %d", i,
                           given->sizes[dim], dim);
    if (program->stock && wanted->isStrided && wanted->strides[dim] != DYNAMIC &&
        given->sizes[dim] > 1 && given->strides[dim] != wanted->strides[dim])
      return error_message(program->where,
                           "argument %d must have stride %" PRId64 " in dimension %d", i,
                           wanted->strides[dim], dim);
  }
  if (program->stock && wanted->isMemRef && !wanted->isStrided && !tensor_is_dense(given))
    return error_message(program->where, "argument %d must be contiguous", i);
  return NULL;
}

typedef struct {
  Span span;
  bool is_written;
} Claim;

static int by_start(const void *a, const void *b) {
  const char *x = ((const Claim *)a)->span.start, *y = ((const Claim *)b)->span.start;
  return (x > y) - (x < y);
}

static bool any_written_overlap(const NpuSignature *signature, const NpuTensor *arguments) {
  Claim claims[max64(signature->argumentCount, 1)];
  size_t count = 0;
  for (int i = 0; i < signature->argumentCount; i++) {
    claims[count] = (Claim){tensor_span(&arguments[i]), signature->arguments[i].isMemRef};
    count += signature->arguments[i].rank >= 0 && claims[count].span.start;
  }
  qsort(claims, count, sizeof *claims, by_start);
  uintptr_t end = 0, written_end = 0;
  for (const Claim *claim = claims; claim < claims + count; claim++) {
    if ((uintptr_t)claim->span.start < (claim->is_written ? end : written_end))
      return true;
    end = (uintptr_t)max64((int64_t)end, (intptr_t)claim->span.end);
    written_end = claim->is_written ? (uintptr_t)claim->span.end : written_end;
  }
  return false;
}

// Into memory from the device's allocator.
static bool move_results(const NpuSignature *signature, NpuTensor *results,
                         const NpuDevice *device) {
  int moved = 0;
  for (int i = 0; i < signature->resultCount; i++) {
    NpuTensor own = results[i];
    if (moved == i && tensor_lay_out(&results[i], NULL) >= 0 &&
        device->allocate(device->self, &results[i], true)) {
      tensor_copy(&results[i], &own);
      moved++;
    }
    npuRelease(own.owner);
  }
  for (int i = 0; moved < signature->resultCount && i < moved; i++)
    device->release(device->self, results[i].owner);
  return moved == signature->resultCount;
}

NpuStatus npuRun(const NpuProgram *program, const NpuTensor *arguments, NpuTensor *results,
                 const NpuDevice *device, char **messages) {
  const NpuSignature *signature = &program->signature;
  *messages = NULL;
  for (int i = 0; i < signature->argumentCount; i++)
    if ((*messages = check_argument(program, i, &arguments[i])))
      return NPU_BAD_ARGUMENT;
  if (program->takes_memrefs && any_written_overlap(signature, arguments)) {
    *messages = error_message(program->where, "a memref argument overlaps another argument");
    return NPU_OVERLAP;
  }
  if (program->stock && device && device->launch) {
    *messages =
        error_message(program->where, "this function has ops or control flow that only a CPU runs");
    return NPU_FAILED;
  }
  bool ok = program->plan ? plan_run(program->plan, arguments, signature->argumentCount, results,
                                     device, messages)
                          : stock_run(program->stock, signature, arguments, results, messages);
  if (ok && program->stock && device && device->allocate &&
      !move_results(signature, results, device)) {
    *messages = error_message(program->where, "out of memory");
    return NPU_FAILED;
  }
  return ok ? NPU_OK : NPU_FAILED;
}

NpuStatistics npuStatistics(void) {
  NpuStatistics statistics;
  jit_statistics(&statistics);
  memory_statistics(&statistics);
  return statistics;
}

bool npuGraphOp(int index, NpuGraphOp *op) {
  static const char *const promotions[] = {"same", "float", "bool", "declared", "factory"};
  if (index < 0 || index >= GRAPH_OP_COUNT)
    return false;
  const GraphOp *row = &GRAPH_OPS[index];
  *op =
      (NpuGraphOp){row->name, row->operands, promotions[row->promotion], row->takes, row->formula};
  return true;
}
