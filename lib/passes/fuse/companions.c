#include "passes/fuse/companions.h"

#include "analysis/views.h"

static MlirOperation buffer_of(MlirValue tensor) {
  FOR_USES (use, tensor) {
    MlirOperation op = user(use);
    if (is_reshape(op))
      op = buffer_of(result(op, 0));
    if (op_is(op, "npu.buffer"))
      return op;
  }
  return NO_OP;
}

MlirOperation taker_of(const Loop *loop) {
  MlirOperation op = buffer_of(loop->outputs.items[0].value);
  int last = op.ptr ? rank_of(result(op, 0)) - 1 : -1;
  if (last < 0 || loop->on_host || (!loop->reduced && !is_flat(loop, loop->outputs.items)) ||
      mlirDenseI64ArrayGetElement(attribute(op, "order"), last) != last)
    return NO_OP;
  do {
    MlirOpOperand use = mlirValueGetFirstUse(result(op, 0));
    op = use.ptr ? user(use) : NO_OP;
  } while (op_is(op, "npu.view"));
  return op;
}

int64_t companion_key(const Loop *loop) {
  uint64_t key = 1;
  for (int axis = 0; axis < loop->rank; axis++)
    if (loop->sizes[axis].constant != DYNAMIC)
      key *= (uint64_t)loop->sizes[axis].constant;
  return (int64_t)key;
}

bool axes_of_first_result(const Loop *loop, int axes[NPU_MAX_RANK]) {
  IndexMap map = loop->outputs.items[0].map;
  int count = 0;
  for (int dim = 0; dim < map.rows; dim++) {
    int own[NPU_MAX_RANK], terms = row_terms(map, dim, own);
    for (int i = 0; i < terms; i++)
      axes[count++] = own[i];
  }
  return count == loop->rank;
}

// Returns their number, or -1.
static int list_dynamic_sizes(const Loop *loop, Size sizes[NPU_MAX_RANK]) {
  int axes[NPU_MAX_RANK], count = 0;
  if (!axes_of_first_result(loop, axes))
    return -1;
  for (int i = 0; i < loop->rank; i++)
    if (loop->sizes[axes[i]].constant == DYNAMIC)
      sizes[count++] = loop->sizes[axes[i]];
  return count;
}

bool have_equal_extents(const Loop *a, const Loop *b) {
  Size own[NPU_MAX_RANK], other[NPU_MAX_RANK];
  int count = list_dynamic_sizes(a, own);
  if (count < 0 || count != list_dynamic_sizes(b, other))
    return false;
  for (int i = 0; i < count; i++)
    if (!sizes_equal(own[i], other[i]))
      return false;
  return companion_key(a) == companion_key(b);
}
