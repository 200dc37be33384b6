// Views of strided memory. Each gives `to` the memory, owner and type of `from`.
#ifndef NPU_RUNTIME_STRIDES_H
#define NPU_RUNTIME_STRIDES_H

#include "runtime/plan.h"

// `to` has its sizes. Fails if those of a run do not multiply to the size that they split.
bool split_runs(NpuTensor *to, const NpuTensor *from, const Runs *runs);
// Sets the sizes, which are -1 where they overflow. Fails if no strides can describe the result.
bool join_runs(NpuTensor *to, const NpuTensor *from, const Runs *runs);

typedef enum { VIEW_TAKEN, VIEW_NEEDS_COPY, VIEW_INVALID } ViewOutcome;
// `rule` has no DYNAMIC entry left.
ViewOutcome take_view(NpuTensor *to, const NpuTensor *from, const ViewRule *rule,
                      unsigned dynamic_dims);

// Whether the tensor has the type and the rank of `shape`, and each size that it states.
bool has_shape(const NpuTensor *tensor, const NpuTensor *shape);
// Whether the tensor is dense, with its dimensions in this order from outermost to innermost.
bool lies_in_order(const NpuTensor *tensor, const int *order);
// Sorts the dimensions from outermost to innermost. Fails if the tensor is broadcast.
bool order_by_strides(const NpuTensor *tensor, int *order);
// Whether both have the same type and sizes, and reach their elements in the same way.
bool have_same_layout(const NpuTensor *a, const NpuTensor *b);

#endif
