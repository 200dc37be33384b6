// --npu-verify-target is the gate: the target can take every kernel that passes it. With `strict`,
// it can take all the work between the kernels too, and the host is left only scalars.
#include "kernel/fit.h"
#include "kernel/kernels.h"
#include "passes/misfits.h"
#include "passes/passes.h"

#include <inttypes.h>

#define LEGALIZE "; run --npu-legalize-scalars first"
#define STRICT "; strict mode allows no such work"
#define RELOWER "; lower the program again for this target"

static bool verify_arguments(const Target *target, MlirOperation kernel) {
  MlirBlock block = first_block(kernel);
  for (int i = 0; i < mlirBlockGetNumArguments(block); i++) {
    MlirValue argument = mlirBlockGetArgument(block, i);
    const char *type = TYPES[type_of(argument)].name;
    if (!type_in(target->element_types, type_of(argument)))
      return fail(location_of(kernel), "kernel argument %d is %s, which %s lacks" LEGALIZE, i, type,
                  target->name);
    if (!is_shaped(argument) && !type_in(target->scalar_types, type_of(argument)))
      return fail(location_of(kernel),
                  "kernel argument %d is a scalar of type %s, which %s cannot pass" LEGALIZE, i,
                  type, target->name);
  }
  return true;
}

static bool verify_work(const Target *target, const Loop *loop, const char *subject) {
  Obstacle obstacle = find_obstacle(target, loop);
  for (NpuType type = NPU_BOOL; !obstacle.what && type < NPU_NO_TYPE; type++)
    if (type_in(loop->named_types & ~target->element_types, type))
      obstacle.what = TYPES[type].name;
  return !obstacle.what || fail(obstacle.location, "%s needs %s, which %s lacks" LEGALIZE, subject,
                                obstacle.what, target->name);
}

static bool verify_limits(const Target *target, MlirOperation kernel, const Loop *loop) {
  int64_t tile = integer_attribute(kernel, "tile"), blocks = integer_attribute(kernel, "blocks");
  int arguments = (int)mlirBlockGetNumArguments(first_block(kernel));
  MlirLocation location = location_of(kernel);
  if (arguments > operand_limit(target, loop->rank))
    return fail(location, "the kernel has %d arguments and %d sizes, but %s takes %" PRId64 RELOWER,
                arguments, loop->rank, target->name, target->max_arguments);
  if (blocks > target->max_blocks)
    return fail(location, "the kernel has %" PRId64 " blocks, but %s takes %" PRId64 RELOWER,
                blocks, target->name, target->max_blocks);
  if (tile % target->alignment)
    return fail(location,
                "a tile of %" PRId64 " elements breaks the alignment of %" PRId64
                " bytes on %s" RELOWER,
                tile, target->alignment, target->name);
  if (!tile_fits(target, loop, tile))
    return fail(location,
                "a tile of %" PRId64 " elements overflows the %" PRId64
                " bytes of local memory on %s" RELOWER,
                tile, target->local_memory, target->name);
  return true;
}

static bool verify_kernel_op(Job *job, MlirOperation kernel) {
  if (!verify_arguments(job->target, kernel))
    return false;
  const Loop *loop = kernel_read(&job->sizes, kernel);
  return loop && verify_work(job->target, loop, "the kernel") &&
         verify_limits(job->target, kernel, loop);
}

static bool verify_launch_op(const Job *job, MlirOperation launch) {
  for (int i = 0; i < glue_first_destination(launch); i++)
    if (is_shaped(operand(launch, i)) && is_on_host(&job->placement, operand(launch, i)))
      return fail(location_of(launch),
                  "launch operand %d is a host tensor, which the device cannot read" LEGALIZE, i);
  return true;
}

static bool verify_strictly(Job *job, const Step *step) {
  Misfits misfits = find_misfits(job, step);
  if (!misfits.count)
    return true;
  const Misfit *first = &misfits.items[0];
  const char *subject = step->loop ? "this loop runs on the host: it"
                                   : format(&job->arena, "'%s'", work_name(step->op));
  if (first->kind != RUNS_ON_HOST)
    return fail(first->location, "%s needs %s, which %s lacks" STRICT, subject, first->cause,
                job->target->name);
  if (step->loop)
    return fail(first->location, "this loop runs on the host, not on %s" STRICT, job->target->name);
  return fail(first->location, "%s cannot be a kernel: %s" STRICT, subject, first->cause);
}

static bool verify(Job *job, void *state) {
  const bool *is_strict = state;
  bool ok = true;
  FOR_EACH (step, job->steps) {
    if (op_is(step->op, "npu.kernel"))
      ok &= verify_kernel_op(job, step->op);
    else if (op_is(step->op, "npu.launch"))
      ok &= verify_launch_op(job, step->op);
    else if (step->loop && !step->loop->on_host)
      ok &= verify_work(job->target, step->loop, format(&job->arena, "'%s'", op_name(step->op)));
    else if (*is_strict)
      ok &= verify_strictly(job, step);
  }
  Kernels kernels = {.sizes = &job->sizes};
  FOR_EACH (step, job->steps)
    ok = ok && (!op_is(step->op, "npu.launch") || kernel_of_launch(&kernels, step->op));
  return ok;
}

bool run_verify_target(MlirOperation module, const char *request, bool is_strict) {
  Target target;
  return target_select(module, request, &target) &&
         job_inspect(module, &target, verify, &is_strict);
}
