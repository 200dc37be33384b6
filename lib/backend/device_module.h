// The kernels of a lowered module, as the exporters for devices see them.
#ifndef NPU_BACKEND_DEVICE_MODULE_H
#define NPU_BACKEND_DEVICE_MODULE_H

#include "kernel/kernels.h"
#include "target/target.h"

typedef struct {
  NpuType type;
  int rank; // -1 for a scalar.
  int64_t sizes[NPU_MAX_RANK];
} KernelArgument;

// Only `symbol`, and the values in `loop`, need the IR to be alive.
typedef struct {
  const Loop *loop; // Its operands are the kernel's arguments; see argument_number.
  MlirStringRef symbol;
  const char *name; // Unique, and of ASCII letters, digits and '_' only, whatever the symbol is.
  VEC(KernelArgument) arguments;
  Ints passed_as; // The argument that each of the loop's operands is.
  int64_t tile, blocks;
} DeviceKernel;

typedef struct {
  Arena *arena;
  Target target;
  MlirLocation location;
  VEC(DeviceKernel) kernels; // In the module's order.
} DeviceModule;

// The module must have passed --npu-verify-target.
bool device_module_read(Sizes *sizes, MlirOperation module, DeviceModule *device);

// Each returns false after it has reported an error.
bool emit_ascend(const DeviceModule *module, Text *text);
bool emit_triton(const DeviceModule *module, Text *text);
bool emit_manifest(const DeviceModule *module, Text *text);

#endif
