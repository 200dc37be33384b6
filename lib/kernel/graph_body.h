// What a graph op computes on one element, with PyTorch's rules for scalars.
#ifndef NPU_KERNEL_GRAPH_BODY_H
#define NPU_KERNEL_GRAPH_BODY_H

#include "analysis/placement.h"
#include "kernel/loop.h"
#include "ops/graph_ops.h"

// `nodes` read the operands of `loop->op`. Returns the result's node.
int graph_body(Loop *loop, const GraphOp *row, const Placement *placement, const int *nodes,
               int count);

#endif
