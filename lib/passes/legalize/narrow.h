// Takes types that a target lacks out of a loop, in ways that keep every result.
#ifndef NPU_PASSES_LEGALIZE_NARROW_H
#define NPU_PASSES_LEGALIZE_NARROW_H

#include "kernel/loop.h"
#include "target/target.h"

// Moves narrowing casts towards the inputs, through the ops that commute with them.
Loop *narrow_loop(const Target *target, const Loop *loop);

#endif
