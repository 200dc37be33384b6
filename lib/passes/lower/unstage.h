// Writes a staged loop as upstream ops: a pointwise op and a linalg.reduce for each reduction.
#ifndef NPU_PASSES_LOWER_UNSTAGE_H
#define NPU_PASSES_LOWER_UNSTAGE_H

#include "kernel/loop_write.h"

// The loop's operands must be tensors. Returns a value for each output, as loop_write does.
MlirValue *write_unstaged(Sizes *sizes, Builder *builder, const Loop *loop);

#endif
