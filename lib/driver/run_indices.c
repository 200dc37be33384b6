// Finds how large seeded integers may be, so that a lookup does not run off its table.
#include "driver/run.h"

#include "runtime/session.h"

#include <stdlib.h>

static bool comes_from_data(MlirValue index, int depth) {
  MlirOperation op = definition(index);
  if (op_in(op, "arith.index_cast") || op_is(op, "memref.load") || op_is(op, "tensor.extract"))
    return true;
  if (!op.ptr) // An argument of a body or a function, but not a loop's counter.
    return !op_in(mlirBlockGetParentOperation(block_of(index)), "scf.") &&
           !op_in(mlirBlockGetParentOperation(block_of(index)), "affine.");
  for (int i = 0; depth && op_in(op, "arith.") && i < operand_count(op); i++)
    if (comes_from_data(operand(op, i), depth - 1))
      return true;
  return false;
}

static MlirWalkResult note_indices(MlirOperation op, void *data) {
  int64_t *limit = data;
  int table = op_is(op, "tensor.extract") || op_is(op, "memref.load")   ? 0
              : op_is(op, "tensor.insert") || op_is(op, "memref.store") ? 1
                                                                        : -1;
  for (int i = table + 1; table >= 0 && i < operand_count(op); i++) {
    int64_t size = dim_of(operand(op, table), i - table - 1);
    size = size == DYNAMIC ? INT32_MAX : max64(size, 1);
    if (comes_from_data(operand(op, i), 4))
      *limit = *limit ? min64(*limit, size) : size;
  }
  return MlirWalkResultAdvance;
}

bool find_index_limit(const NpuSource *source, int64_t *limit) {
  Session session;
  char *messages;
  *limit = 0;
  bool ok = session_open(&session, source);
  if (ok && run_pipeline(session.root, "npu-lower-to-upstream")) // Else compiling says why.
    mlirOperationWalk(session.root, note_indices, limit, MlirWalkPreOrder);
  session_close(&session, &messages);
  if (ok)
    free(messages); // Compiling has shown them already.
  else
    print_messages(messages);
  return ok;
}
