// Finds and reads the kernels that launches name, each once.
#ifndef NPU_KERNEL_KERNELS_H
#define NPU_KERNEL_KERNELS_H

#include "kernel/loop.h"

typedef struct {
  Sizes *sizes;
  Map ops, loops; // By module and name, and by op.
} Kernels;

// Reads the one loop of an npu.kernel, whose operands are then the kernel's arguments.
// NULL after an error.
Loop *kernel_read(Sizes *sizes, MlirOperation kernel);
const Loop *kernel_of_launch(Kernels *kernels, MlirOperation launch);

static inline int argument_number(const Access *access) {
  return (int)mlirBlockArgumentGetArgNumber(access->value);
}
static inline MlirOperation kernel_op(const Loop *kernel) {
  return mlirOperationGetParentOperation(kernel->op);
}

#endif
