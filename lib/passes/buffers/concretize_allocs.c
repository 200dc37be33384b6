// --npu-concretize-allocs gives each allocation sizes that the host knows before any device work.
//
//   %n = tensor.dim %previous_result, %c0        %n = tensor.dim %argument, %c0
//   %e = tensor.empty(%n)                        %e = npu.alloc(%n)
//
// Each user gets an allocation of its own, just before it; --npu-lower-to-kernels reuses buffers.
#include "passes/job.h"
#include "passes/passes.h"

// Asks an op how large its result is, so that the size no longer waits for that result.
// Checks keep the `tensor.dim`: it is how a later pass knows that they were made.
static bool reify_size(Sizes *sizes, MlirOperation op) {
  if (!op_is(op, "tensor.dim"))
    return false;
  VEC(MlirOpOperand) uses = {0};
  FOR_USES (use, result(op, 0))
    if (!is_size_check(user(use)))
      PUSH(sizes->arena, uses, use);
  Size size = size_of(sizes, result(op, 0), -1);
  if (!uses.count || size.constant != DYNAMIC || size.dim < 0 || !definition(size.value).ptr)
    return false;
  MlirValue computed = glue_reify_size(size.value, size.dim);
  if (!computed.ptr || sizes_equal(size_of(sizes, computed, -1), size))
    return false;
  FOR_EACH (use, uses)
    mlirOperationSetOperand(user(*use), mlirOpOperandGetOperandNumber(*use), computed);
  return true;
}

static bool reify_sizes(MlirOperation root) {
  Arena arena = {0};
  Sizes sizes = {.arena = &arena};
  Ops ops = host_ops(&arena, root);
  bool changed = false;
  FOR_EACH (op, ops)
    changed |= reify_size(&sizes, *op);
  arena_free(&arena);
  return changed;
}

static MlirValue build_alloc(Job *job, MlirOperation before, MlirValue like) {
  Builder builder = builder_before(before);
  Size shape[NPU_MAX_RANK];
  for (int dim = 0; dim < rank_of(like); dim++)
    shape[dim] = size_of(&job->sizes, like, dim);
  MlirValue alloc =
      build_allocation(&job->sizes, &builder, "npu.alloc", rank_of(like), shape, type_of(like));
  return build_shape_cast(&builder, alloc, mlirValueGetType(like));
}

static bool check_sizes(Job *job, MlirOperation empty) {
  MlirValue tensor = result(empty, 0);
  int64_t bytes = TYPES[type_of(tensor)].bytes;
  Bits bits;
  for (int i = 0; i < operand_count(empty); i++)
    if (constant_bits(operand(empty, i), &bits) && (int64_t)bits < 0)
      return fail(location_of(empty), "cannot allocate a tensor with a negative size");
  for (int dim = 0; dim < rank_of(tensor); dim++) {
    int64_t size = size_of(&job->sizes, tensor, dim).constant;
    if (size != DYNAMIC && __builtin_mul_overflow(bytes, size, &bytes))
      return fail(location_of(empty), "the size of this allocation overflows 64 bits");
  }
  return true;
}

static bool is_plain_empty(MlirValue value) {
  return op_is(definition(value), "tensor.empty") && is_plain_tensor(value);
}

// A slice and the insertion that follows it must see one buffer.
static bool must_be_shared(MlirValue empty) {
  FOR_USES (use, empty)
    if (op_in(user(use), "tensor.") && !op_is(user(use), "tensor.dim"))
      return true;
  return false;
}

static bool concretize_empties(Job *job) {
  Ops ops = host_ops(&job->arena, job->root);
  FOR_EACH (op, ops) {
    if (result_count(*op) == 1 && is_plain_empty(result(*op, 0))) {
      if (!check_sizes(job, *op))
        return false;
      if (must_be_shared(result(*op, 0)))
        mlirValueReplaceAllUsesOfWith(result(*op, 0), build_alloc(job, *op, result(*op, 0)));
    }
    for (int i = 0; i < operand_count(*op); i++)
      if (is_plain_empty(operand(*op, i)))
        mlirOperationSetOperand(*op, i, build_alloc(job, *op, operand(*op, i)));
  }
  return true;
}

static bool concretize(Job *job, void *changed) {
  *(bool *)changed = write_stale_loops(job);
  return *(bool *)changed || concretize_empties(job);
}

bool run_concretize_allocs(MlirOperation root, const char *request) {
  Target target;
  bool ok = target_select(root, request, &target);
  for (bool changed = true; ok && changed;) {
    ok = job_run(root, &target, concretize, &changed);
    changed |= reify_sizes(root);
  }
  return ok;
}
