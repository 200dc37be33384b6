// Reads ops as loops: graph ops, linalg ops, npu.stages, and arith or math ops on tensors.
#ifndef NPU_KERNEL_LOOP_READ_H
#define NPU_KERNEL_LOOP_READ_H

#include "analysis/placement.h"
#include "kernel/loop.h"

bool is_pointwise(MlirOperation op);
// Pointwise or reducing, but not a matrix product or a convolution.
bool is_loop_op(MlirOperation op);

typedef struct {
  Sizes *sizes;
  const Placement *placement; // May be NULL if the op is not a graph op.
  bool check_sizes;           // Add host checks that the operands' sizes agree.
  bool failed;                // An error was reported.
  const char *obstacle;       // Why the last op could not be read.
  Map index_maps;             // By attribute.
} LoopReader;

// NULL if such an op holds something that a loop cannot. Graph ops must be promoted.
Loop *loop_read(LoopReader *reader, MlirOperation op);

// Adds what one scalar op computes to a body. NO_NODE if a body cannot express the op.
int body_read_op(Body *body, MlirOperation op, const int operands[3]);

// For code that builds loops.

// Starts a loop whose `count` counters have these sizes; `counters` gives them in its own.
Loop *loop_begin(LoopReader *reader, MlirOperation op, int count, const Size *sizes,
                 IndexMap *counters);
// `map` is in the op's counters, of the `sizes` given to loop_begin.
Access element_access(LoopReader *reader, Loop *loop, MlirValue value, IndexMap map,
                      const Size *sizes, IndexMap counters);
// The same for a tensor whose dimensions are the last counters, or for a scalar.
Access broadcast_access(LoopReader *reader, Loop *loop, MlirValue value, const Size *sizes,
                        IndexMap counters);
// Reads a constant as a constant, and anything else as an input.
int read_access(Loop *loop, Access access);
static inline Access scalar_access(MlirValue value) {
  return (Access){.value = value, .kind = ACCESS_SCALAR, .type = type_of(value)};
}
Loop *linalg_read(LoopReader *reader, MlirOperation op);
Loop *reduction_read(LoopReader *reader, MlirOperation op);

#endif
