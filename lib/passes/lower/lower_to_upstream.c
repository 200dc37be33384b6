// --npu-lower-to-upstream rewrites every npu op into upstream dialects.
//
//   %y = npu.launch @k ins(%x) outs(%alloc)   becomes   %y = linalg.generic ins(%x) outs(%empty)
#include "kernel/kernels.h"
#include "kernel/stages.h"
#include "passes/job.h"
#include "passes/lower/unstage.h"
#include "passes/passes.h"

static MlirValue as_memref(Builder *builder, MlirValue value) {
  if (!is_tensor(value))
    return value;
  int64_t shape[NPU_MAX_RANK];
  int rank = shape_of(mlirValueGetType(value), shape);
  return BUILD_VALUE(builder, "bufferization.to_buffer", OPERANDS(value),
                     RESULT(strided_memref_type(builder->context, rank, shape, type_of(value))),
                     .attributes = {{"read_only", mlirUnitAttrGet(builder->context)}});
}

static MlirValue as_tensor(Builder *builder, MlirValue value) {
  if (!is_memref(value))
    return value;
  return BUILD_VALUE(builder, "bufferization.to_tensor", OPERANDS(value),
                     RESULT(with_element_type(mlirValueGetType(value), type_of(value))),
                     .attributes = {{"restrict", mlirUnitAttrGet(builder->context)}});
}

static void store_into(Builder *builder, MlirValue tensor, MlirValue memref) {
  BUILD(builder, "bufferization.materialize_in_destination", OPERANDS(tensor, memref),
        .attributes = {{"writable", mlirUnitAttrGet(builder->context)}});
}

// Returns a value for each tensor output. Every result is computed before the first is stored.
static MlirValue *write_upstream(Job *job, Builder *builder, const Loop *loop) {
  if (!loop->reduced)
    return loop_write(&job->sizes, builder, loop);
  Loop *on_tensors = loop_clone(loop);
  FOR_EACH (input, on_tensors->inputs)
    input->value = as_tensor(builder, input->value);
  FOR_EACH (output, on_tensors->outputs)
    output->value = output->init = NO_VALUE;
  MlirValue *results = write_unstaged(&job->sizes, builder, on_tensors);
  for (int i = 0; i < loop->outputs.count; i++) {
    MlirValue home = loop->outputs.items[i].value;
    results[i] = build_shape_cast(builder, results[i],
                                  with_element_type(mlirValueGetType(home), type_of(home)));
    if (is_memref(home)) {
      store_into(builder, results[i], home);
      results[i] = NO_VALUE;
    }
  }
  return results;
}

// linalg takes tensors or memrefs, but not both.
static void inline_launch(Job *job, MlirOperation launch, const Loop *kernel) {
  Builder builder = builder_before(launch);
  MlirValue *operands = NEW(&job->arena, MlirValue, operand_count(launch));
  for (int i = 0; i < operand_count(launch); i++)
    operands[i] = result_count(launch) ? as_tensor(&builder, operand(launch, i))
                  : kernel->reduced    ? operand(launch, i)
                                       : as_memref(&builder, operand(launch, i));
  Loop *loop = loop_clone(kernel);
  loop->location = builder.location;
  loop->is_kernel = true;
  FOR_EACH (input, loop->inputs)
    input->value = operands[argument_number(input)];
  FOR_EACH (output, loop->outputs)
    output->value = output->init = operands[argument_number(output)];
  for (int axis = 0; axis < loop->rank; axis++) {
    Extent extent = loop_extent(loop, axis);
    if (loop->sizes[axis].constant == DYNAMIC)
      loop->sizes[axis] = (Size){DYNAMIC, loop_operand(loop, extent.operand)->value, extent.dim};
  }
  const MlirValue *written = write_upstream(job, &builder, loop);
  for (int i = 0; result_count(launch) && i < kernel->outputs.count; i++)
    operands[argument_number(&kernel->outputs.items[i])] = written[i];
  for (int i = glue_first_destination(launch), next = 0;
       result_count(launch) && i < operand_count(launch); i++) {
    if (is_tensor(operand(launch, i)))
      mlirValueReplaceAllUsesOfWith(result(launch, next++), operands[i]);
    else
      store_into(&builder, operands[i], operand(launch, i));
  }
}

static void replace_with(Job *job, MlirOperation op, const char *name) {
  Builder builder = builder_before(op);
  Values operands = {0};
  for (int i = 0; i < operand_count(op); i++)
    PUSH(&job->arena, operands, operand(op, i));
  mlirValueReplaceAllUsesOfWith(
      result(op, 0),
      BUILD_VALUE(&builder, name, OPERAND_LIST(operands), RESULT(mlirValueGetType(result(op, 0)))));
}

static bool rewrite_loops(Job *job) {
  for (int i = job->steps.count; i-- > 0;) {
    const Step *step = &job->steps.items[i];
    bool is_staged = op_is(step->op, "npu.stages");
    if (is_staged && !step->loop)
      return fail(location_of(step->op), "'npu.stages' %s", step->obstacle);
    // A linalg reduction is upstream's own, whatever we would fold in it.
    if (!is_staged && (!step->loop || !step->loop->is_stale || glue_reduced_axes(step->op)))
      continue;
    Builder builder = builder_before(step->op);
    job_give_results(job, step->loop, write_upstream(job, &builder, step->loop));
  }
  return true;
}

static bool lower(Job *job, void *state) {
  (void)state;
  if (!rewrite_loops(job))
    return false;
  Kernels kernels = {.sizes = &job->sizes};
  for (int i = job->steps.count; i-- > 0;) {
    MlirOperation op = job->steps.items[i].op;
    if (op_is(op, "npu.launch")) {
      const Loop *kernel = kernel_of_launch(&kernels, op);
      if (!kernel)
        return false;
      inline_launch(job, op, kernel);
    } else if (op_is(op, "npu.alloc")) {
      replace_with(job, op, "tensor.empty");
    } else if (op_is(op, "npu.item")) {
      replace_with(job, op, "tensor.extract");
    } else if (op_is(op, "npu.to_host") || op_is(op, "npu.to_device")) {
      mlirValueReplaceAllUsesOfWith(result(op, 0), operand(op, 0));
    } else if (!op_is(op, "npu.kernel")) {
      continue;
    }
    PUSH(&job->arena, job->obsolete, op);
  }
  return true;
}

static MlirAttribute without_ours(Arena *arena, MlirAttribute dictionary) {
  VEC(MlirNamedAttribute) kept = {0};
  for (intptr_t i = 0; i < mlirDictionaryAttrGetNumElements(dictionary); i++)
    if (strncmp(mlirIdentifierStr(mlirDictionaryAttrGetElement(dictionary, i).name).data, "npu.",
                4) != 0)
      PUSH(arena, kept, mlirDictionaryAttrGetElement(dictionary, i));
  return mlirDictionaryAttrGet(mlirAttributeGetContext(dictionary), kept.count, kept.items);
}

static MlirWalkResult drop_attributes(MlirOperation op, void *arena) {
  static const char *const names[] = {"npu.device", "npu.target", "npu.default_dtype"};
  static const char *const lists[] = {"arg_attrs", "res_attrs"};
  for (int i = 0; mlirOperationGetNumDiscardableAttributes(op) && i < COUNT(names); i++)
    mlirOperationRemoveDiscardableAttributeByName(op, ref(names[i]));
  for (int i = 0; op_is(op, "func.func") && i < COUNT(lists); i++) {
    MlirAttribute list = attribute(op, lists[i]);
    VEC(MlirAttribute) entries = {0};
    for (intptr_t k = 0; list.ptr && k < mlirArrayAttrGetNumElements(list); k++)
      PUSH(arena, entries, without_ours(arena, mlirArrayAttrGetElement(list, k)));
    if (list.ptr)
      mlirOperationSetAttributeByName(
          op, ref(lists[i]),
          mlirArrayAttrGet(mlirOperationGetContext(op), entries.count, entries.items));
  }
  return MlirWalkResultAdvance;
}

bool run_lower_to_upstream(MlirOperation module) {
  if (!job_run(module, NULL, lower, NULL))
    return false;
  Arena arena = {0};
  mlirOperationWalk(module, drop_attributes, &arena, MlirWalkPreOrder);
  arena_free(&arena);
  return true;
}
