// Computes a producer's values inside the loop that reads them, through any views between the two.
#ifndef NPU_KERNEL_INLINE_H
#define NPU_KERNEL_INLINE_H

#include "kernel/loop.h"

const Access *output_for(const Loop *loop, MlirValue value);

// A loop like `consumer` in which no element input is a view of an output of `producer`, or NULL
// where the indices would not be linear.
Loop *loop_inline(Sizes *sizes, const Loop *consumer, const Loop *producer);

// Turns indices into a view into indices into its view_source. `space` gives the axes' sizes.
bool indices_in_source(Sizes *sizes, const Loop *space, MlirValue view, IndexMap *indices);

typedef struct {
  const Loop *space;       // The reader's axes, split as far as is needed. It has no body.
  IndexMap reader, source; // The counters of both loops. Those that `held` lacks are 0.
} Alignment;

// Finds the steps at which `source` holds the elements that `input` reads: `held` is the output
// that the input is a view of, or an input of the same tensor.
bool align_with_source(Sizes *sizes, const Loop *reader, const Access *input, const Loop *source,
                       const Access *held, Alignment *alignment);

#endif
