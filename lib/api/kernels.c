// The functions of npu/Kernels.h.
#include "npu/Kernels.h"

#include "backend/triton/triton.h"
#include "runtime/session.h"

#include <fenv.h>

enum { MOST_HALVINGS = 7 };

struct NpuKernels {
  Arena arena;
  DeviceModule module; // It outlives the IR.
};

NpuKernels *npuKernelsRead(const NpuSource *source, char **messages) {
  Arena arena = {0};
  NpuKernels *kernels = NEW(&arena, NpuKernels, 1);
  kernels->arena = arena;
  Sizes sizes = {.arena = &kernels->arena};
  Session session;
  if (!session_open(&session, source) || !session_lower(&session, source->target) ||
      !device_module_read(&sizes, session.root, &kernels->module)) {
    npuKernelsDestroy(kernels);
    kernels = NULL;
  }
  session_close(&session, messages);
  return kernels;
}

void npuKernelsDestroy(NpuKernels *kernels) {
  if (!kernels)
    return;
  Arena arena = kernels->arena;
  arena_free(&arena);
}

static const DeviceKernel *kernel_at(const NpuKernels *kernels, int number) {
  return number >= 0 && number < kernels->module.kernels.count
             ? &kernels->module.kernels.items[number]
             : NULL;
}

int npuFirstDestination(const NpuKernels *kernels, int kernel) {
  const DeviceKernel *found = kernel_at(kernels, kernel);
  if (!found)
    return -1;
  int first = found->arguments.count;
  for (int operand = found->loop->inputs.count; operand < found->passed_as.count; operand++)
    first = (int)min64(first, found->passed_as.items[operand]);
  return first;
}

static bool takes_arguments(const DeviceKernel *kernel, const NpuLaunch *launch) {
  if (!kernel || launch->argumentCount != kernel->arguments.count)
    return false;
  for (int i = 0; i < launch->argumentCount; i++) {
    const KernelArgument *declared = &kernel->arguments.items[i];
    if (launch->arguments[i]->rank != max64(declared->rank, 0))
      return false;
    for (int dim = 0; dim < declared->rank; dim++)
      if (declared->sizes[dim] != DYNAMIC &&
          declared->sizes[dim] != launch->arguments[i]->sizes[dim])
        return false;
  }
  return true;
}

// In PyTorch's ops if there is no `launch`. Constants are folded here, so the caller's
// flush-to-zero must not apply.
static char *emit(const Target *target, const DeviceKernel *kernel, const NpuLaunch *launch,
                  const char **problem) {
  Arena arena = {0};
  Text text = text_new(&arena);
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  if (launch) {
    Bounds bounds = {.cores = max64(launch->cores, 0),
                     .halvings = (int)min64(max64(launch->halvings, 0), MOST_HALVINGS),
                     .overlaps = launch->overlaps,
                     .steady_arguments = launch->steadyArguments};
    *problem = emit_triton_launch(target, kernel, launch->arguments, bounds, &text);
  } else {
    emit_torch_form(target, kernel, &text);
  }
  fesetenv(&callers);
  char *emitted = text.length ? strdup(text.data) : NULL;
  arena_free(&arena);
  return emitted;
}

char *npuKernelInTriton(const NpuKernels *kernels, const NpuLaunch *launch, char **messages) {
  const DeviceKernel *kernel = kernel_at(kernels, launch->kernel);
  const char *problem = "no such kernel takes arguments of these shapes";
  char *text = takes_arguments(kernel, launch)
                   ? emit(&kernels->module.target, kernel, launch, &problem)
                   : NULL;
  *messages = problem ? error_message(NULL, "%s", problem) : NULL;
  return text;
}

char *npuKernelInPyTorch(const NpuKernels *kernels, int kernel) {
  const DeviceKernel *found = kernel_at(kernels, kernel);
  return found ? emit(&kernels->module.target, found, NULL, NULL) : NULL;
}
