// Ops whose result shares the memory of their first operand.
#ifndef NPU_ANALYSIS_VIEWS_H
#define NPU_ANALYSIS_VIEWS_H

#include "support/builder.h"

// The same shape: casts, and the copies between host and device, which are free on a CPU.
bool is_alias(MlirOperation op);
bool is_reshape(MlirOperation op);
// A reshape, slice or cast of a ranked tensor.
bool is_tensor_view(MlirOperation op);
// Goes back through those.
MlirValue view_source(MlirValue tensor);
// A slice, in any shape.
bool is_window(MlirValue tensor);
// Goes back through all of these, and through memref views and conversions.
MlirValue memory_root(MlirValue value);

// A reshape joins runs of dimensions. `ends` gets the end of each run; returns their number.
int reshape_runs(MlirOperation op, int ends[NPU_MAX_RANK]);
// The dimension of a reshape's operand that has the size of the result's `?` dimension, or -1.
int reshape_source_dim(MlirOperation op, int dim);

// Each makes no op where there is nothing to do. `dynamic` holds the result's `?` sizes.
MlirValue build_expand(Builder *builder, MlirValue tensor, int rank, const int64_t *shape,
                       const int *ends, const MlirValue *dynamic);
MlirValue build_collapse(Builder *builder, MlirValue tensor, int rank, const int *ends);

typedef struct {
  int rank;
  int64_t offsets[NPU_MAX_RANK], sizes[NPU_MAX_RANK], strides[NPU_MAX_RANK];
  MlirValue dynamic[NPU_MAX_RANK]; // The `?` sizes.
} Window;

// Fails if an offset or stride is not static. Leaves `dynamic` unset.
bool window_read(MlirOperation slice, Window *window);
// Which of the window's dimensions a slice of type `sliced` keeps, as a bit for each.
unsigned window_kept_dims(const Window *window, MlirType sliced);
MlirValue build_extract_slice(Builder *builder, MlirValue tensor, const Window *window);
MlirValue build_insert_slice(Builder *builder, MlirValue part, MlirValue tensor,
                             const Window *window);

#endif
