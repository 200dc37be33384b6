// Makes an npu.kernel for a loop. Equal loops share one.
#ifndef NPU_PASSES_LOWER_OUTLINE_H
#define NPU_PASSES_LOWER_OUTLINE_H

#include "passes/job.h"

typedef struct {
  Job *job;
  Map kernels; // By module and the hash of a fingerprint.
  Map symbol_tables, kernel_counts;
  VEC(MlirSymbolTable) all_tables;
} Outliner;

// Returns the kernel's symbol. `operands` has each value that the loop reads, and its destinations
// last.
MlirAttribute outline_kernel(Outliner *outliner, const Loop *loop, Values operands);
void outliner_finish(Outliner *outliner);

#endif
