// Computes a producer's values inside the loop that reads them, through any views between the two.
#ifndef NPU_KERNEL_INLINE_H
#define NPU_KERNEL_INLINE_H

#include "kernel/loop.h"

const Access *output_for(const Loop *loop, MlirValue value);

// A loop like `consumer` in which no element input is a view of an output of `producer`, or NULL
// where the indices would not be linear.
Loop *loop_inline(Sizes *sizes, const Loop *consumer, const Loop *producer);

#endif
