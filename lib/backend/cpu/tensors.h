// Arithmetic on strided views.
#ifndef NPU_BACKEND_CPU_TENSORS_H
#define NPU_BACKEND_CPU_TENSORS_H

#include "support/arena.h"
#include "support/types.h"

static inline int64_t tensor_elements(const NpuTensor *tensor) {
  int64_t count = 1;
  for (int dim = 0; dim < tensor->rank; dim++)
    count *= tensor->sizes[dim];
  return count;
}

// Copies only the dimensions in use.
void tensor_assign(NpuTensor *to, const NpuTensor *from);
// Sets dense strides, with the dimensions in `order` from outermost to innermost (NULL for their
// own order). Returns the bytes that this takes, or -1 if a size is negative or they overflow.
int64_t tensor_lay_out(NpuTensor *tensor, const int *order);
bool tensor_is_dense(const NpuTensor *tensor);
// New dense memory of the CPU for a tensor that has its type and sizes.
bool tensor_allocate(NpuTensor *tensor);

typedef struct {
  const char *start, *end;
} Span;

Span tensor_span(const NpuTensor *tensor);
static inline bool spans_overlap(Span a, Span b) {
  return a.start < b.end && b.start < a.end && a.start != a.end && b.start != b.end;
}

// Both have one type and shape, and do not overlap.
void tensor_copy(const NpuTensor *to, const NpuTensor *from);

#endif
