// Traces each size back to a constant, a host integer, or a dimension of a value that is not
// computed from others of its shape, such as an argument.
#ifndef NPU_ANALYSIS_SIZES_H
#define NPU_ANALYSIS_SIZES_H

#include "support/builder.h"
#include "support/map.h"

typedef struct {
  int64_t constant; // Or DYNAMIC.
  MlirValue value;
  int dim; // -1 if `value` is the size itself, as an index or an i64.
} Size;

// Its maps are keyed on values, so erase no op while it is in use.
typedef struct {
  Arena *arena;
  Map traced, interned, dim_ops, prologue_ends, checked;
  size_t late_checks; // How many checks could not go to the start of their block.
} Sizes;

static inline Size static_size(int64_t constant) { return (Size){constant, NO_VALUE, 0}; }
static inline bool sizes_equal(Size a, Size b) {
  return a.constant == b.constant && same(a.value, b.value) && a.dim == b.dim;
}

// `dim` is -1 for an index value.
Size size_of(Sizes *sizes, MlirValue value, int dim);
// The size that one of the mixed lists of an op, such as a slice's, has at `position`.
Size listed_size(Sizes *sizes, MlirOperation op, const char *list, int first_operand, int position);
// One address for all equal sizes.
const Size *size_intern(Sizes *sizes, Size size);
// Whether the op reads the size of a known dimension, and which.
bool is_dim_op(MlirOperation op, int *dim);

MlirValue size_value(Sizes *sizes, Builder *builder, Size size);

// A comparison of two sizes for equality, or an assertion of one.
bool is_size_check(MlirOperation op);
// Call on each op in order. Points users of `tensor.dim` at the traced size, and notes checks.
void sizes_visit(Sizes *sizes, MlirOperation op);
// Makes the host check, before `op`, that two sizes are equal. Fails if they never are.
bool sizes_require_equal(Sizes *sizes, MlirOperation op, Size a, Size b);

// A `tensor.empty` or an `npu.alloc`.
MlirValue build_allocation(Sizes *sizes, Builder *builder, const char *op, int rank,
                           const Size *shape, NpuType type);

#endif
