// Writes loops as linalg.generic ops, or as npu.stages if they have reduced axes.
#ifndef NPU_KERNEL_LOOP_WRITE_H
#define NPU_KERNEL_LOOP_WRITE_H

#include "kernel/loop.h"
#include "ops/body_write.h"

// Returns a value for each tensor output, of the type of that output's `value` if it has one.
// Tensors that are not projections get the reshapes and slices that make them so, where any do.
MlirValue *loop_write(Sizes *sizes, Builder *builder, const Loop *loop);
MlirValue build_output_allocation(Sizes *sizes, Builder *builder, const char *op, const Loop *loop,
                                  const Access *output);
// Whether loop_write would turn the access into a projection.
bool has_projecting_view(const Loop *loop, const Access *access);
// Whether the type of `value` has a `?` that the access knows to be 1. No loop runs over such a
// dimension, so only the cast that loop_write adds can say that index 0 is all of it.
bool hides_unit_size(const Access *access, MlirValue value);

#endif
