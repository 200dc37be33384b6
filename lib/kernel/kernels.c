#include "kernel/kernels.h"

#include "kernel/loop_read.h"

static bool uses_only_arguments(const Accesses *accesses) {
  FOR_EACH (access, *accesses)
    if (definition(access->value).ptr)
      return false;
  return true;
}

Loop *kernel_read(Sizes *sizes, MlirOperation kernel) {
  LoopReader reader = {.sizes = sizes, .obstacle = "is not one linalg.generic on its arguments"};
  MlirOperation only = NO_OP;
  int count = 0;
  FOR_OPS (op, first_block(kernel))
    if (!op_is(op, "arith.constant") && !op_is(op, "builtin.unrealized_conversion_cast")) {
      only = op;
      count++;
    }
  Loop *loop =
      count == 1 && is_loop_op(only) && !result_count(only) ? loop_read(&reader, only) : NULL;
  if (loop && uses_only_arguments(&loop->inputs) && uses_only_arguments(&loop->outputs))
    return loop;
  fail(location_of(kernel), "the kernel's body %s",
       loop ? "must read and write only its arguments" : reader.obstacle);
  return NULL;
}

static MlirOperation find_kernel(Kernels *kernels, MlirOperation launch) {
  MlirOperation module = enclosing(launch, "builtin.module");
  if (!map_get(&kernels->ops, module.ptr, 0)) {
    map_put(kernels->sizes->arena, &kernels->ops, module.ptr, 0, module.ptr);
    FOR_OPS (op, first_block(module))
      if (op_is(op, "npu.kernel"))
        map_put(kernels->sizes->arena, &kernels->ops, module.ptr, (intptr_t)symbol_name(op).data,
                op.ptr);
  }
  MlirStringRef name = mlirFlatSymbolRefAttrGetValue(attribute(launch, "kernel"));
  return (MlirOperation){map_get(&kernels->ops, module.ptr, (intptr_t)name.data)};
}

static bool writes_only_destinations(const Loop *kernel, MlirOperation launch) {
  FOR_EACH (output, kernel->outputs)
    if (argument_number(output) < glue_first_destination(launch))
      return fail(location_of(launch), "the kernel writes operand %d, which is not a destination",
                  argument_number(output));
  return true;
}

const Loop *kernel_of_launch(Kernels *kernels, MlirOperation launch) {
  MlirOperation kernel = find_kernel(kernels, launch);
  if (!kernel.ptr) {
    fail(location_of(launch), "the kernel must be in the nearest builtin.module");
    return NULL;
  }
  const Loop *loop = map_get(&kernels->loops, kernel.ptr, 0);
  if (!loop && (loop = kernel_read(kernels->sizes, kernel)))
    map_put(kernels->sizes->arena, &kernels->loops, kernel.ptr, 0, loop);
  return loop && writes_only_destinations(loop, launch) ? loop : NULL;
}
