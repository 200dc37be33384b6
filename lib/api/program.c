// The functions of npu/Program.h that compile and run.
#include "npu/Program.h"

#include "analysis/placement.h"
#include "backend/cpu/jit.h"
#include "backend/cpu/memory.h"
#include "backend/cpu/tensors.h"
#include "ops/graph_ops.h"
#include "passes/job.h"
#include "passes/passes.h"
#include "reference/stock.h"
#include "runtime/arguments.h"
#include "runtime/plan.h"
#include "runtime/session.h"

struct NpuProgram {
  Arena arena;
  NpuSignature signature;
  const char *where;
  Plan *plan; // One of these two.
  StockProgram *stock;
};

static bool describe(MlirOperation function, MlirType type, NpuParameter *parameter) {
  *parameter = (NpuParameter){.type = element_type(type), .isMemRef = mlirTypeIsAMemRef(type)};
  parameter->rank = shape_of(type, parameter->sizes);
  if (glue_is_object(type))
    return true;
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
    parameters[i].isReadOnly =
        i < inputs && signature_attribute(function, "arg_attrs", i, "npu.read_only").ptr;
    parameters[i].onHost =
        i < inputs && is_on_host(&placement, mlirBlockGetArgument(first_block(function), i));
  }
  program->signature = (NpuSignature){inputs, results, parameters, parameters + inputs};
  program->where = location_text(&program->arena, location_of(function));
  return true;
}

// Stock lowering has no way to call a host.
static bool has_no_calls(Session *session, MlirOperation function) {
  Ops ops = host_ops(&session->arena, function);
  FOR_EACH (op, ops)
    if (op_is(*op, "npu.call"))
      return fail(location_of(*op), NEEDS_HOST,
                  c_string(&session->arena, mlirStringAttrGetValue(attribute(*op, "name"))));
  return true;
}

static bool compile(NpuProgram *program, Session *session, const NpuSource *source,
                    NpuLowering lowering) {
  MlirOperation function = session_entry(session, source->entry);
  if (!function.ptr ||
      !(lowering == NPU_KERNELS
            ? session_lower(session, source->target)
            : run_forward_memory(session->root) && promote_types(session->root, false)) ||
      !read_signature(program, session, function))
    return false;
  if (lowering == NPU_KERNELS && (program->plan = plan_build(&program->arena, function))) {
    program->signature.needsStockLowering = program->plan->has_products;
    return true;
  }
  if (!has_no_calls(session, function))
    return false;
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

NpuStatus npuCheck(const NpuProgram *program, const NpuTensor *arguments, char **messages) {
  return check_arguments(&program->signature, arguments, program->where, messages);
}

NpuStatus npuRun(const NpuProgram *program, const NpuTensor *arguments, NpuTensor *results,
                 const NpuDevice *device, char **messages) {
  const NpuSignature *signature = &program->signature;
  NpuStatus status = npuCheck(program, arguments, messages);
  if (status != NPU_OK)
    return status;
  if (program->plan && program->plan->first_call && !(device && device->host)) {
    *messages = error_message(program->plan->where_called, NEEDS_HOST, program->plan->first_call);
    return NPU_BAD_ARGUMENT;
  }
  if (signature->needsStockLowering && device && device->launch) {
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

void *npuAllocate(size_t bytes) { return memory_allocate(bytes); }

int npuTypeBytes(NpuType type) { return TYPES[type].bytes; }

NpuStatistics npuStatistics(void) {
  NpuStatistics statistics;
  jit_statistics(&statistics);
  memory_statistics(&statistics);
  return statistics;
}

bool npuGraphOp(int index, NpuGraphOp *op) {
  static const char *const promotions[] = {"same", "float", "bool", "declared", "factory"};
  if (index < 0 || index >= POINTWISE_OP_COUNT)
    return false;
  const GraphOp *row = &GRAPH_OPS[index];
  *op =
      (NpuGraphOp){row->name, row->operands, promotions[row->promotion], row->takes, row->formula};
  return true;
}
