// Turns the ops that assemble a tensor from parts into pointwise work.
#ifndef NPU_PASSES_FUSE_ASSEMBLE_H
#define NPU_PASSES_FUSE_ASSEMBLE_H

#include "target/target.h"

// Rewrites pads, concatenations, slice insertions, and the shared starting values of reductions.
bool expose_pointwise_work(MlirOperation root, const Target *target);

#endif
