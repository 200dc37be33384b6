// What a graph op computes on one element, with PyTorch's rules for scalars.
#ifndef NPU_ANALYSIS_GRAPH_BODY_H
#define NPU_ANALYSIS_GRAPH_BODY_H

#include "analysis/graph_ops.h"
#include "analysis/loop.h"
#include "analysis/placement.h"

// `nodes` read the operands of `loop->op`. Returns the result's node.
int graph_body(Loop *loop, const GraphOp *row, const Placement *placement, const int *nodes,
               int count);

// Makes the host check, before the op, that each fill value fits the op's type.
void graph_check_fill_values(Arena *arena, MlirOperation op, const Placement *placement);

#endif
