// Conversions to and from the two fp8 types, as integer work that every back end has.
#ifndef NPU_OPS_FP8_H
#define NPU_OPS_FP8_H

#include "ops/body.h"

// Goes through f32, and rounds to nearest even. Beyond its range, f8E5M2 gives an infinity and
// f8E4M3FN, which has none, gives NaN.
int convert_fp8(Body *body, int node, NpuType from, NpuType to);

#endif
