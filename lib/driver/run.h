// The parts of npu-run.
#ifndef NPU_DRIVER_RUN_H
#define NPU_DRIVER_RUN_H

#include "driver/command.h"
#include "support/types.h"

// What checking and seeding need to know about the program as it was written.
typedef struct {
  int64_t index_limit;        // Data that is used as an index must be below this; 0 if none is.
  int approximate_ops;        // How many math functions may round differently,
  double approximate_epsilon; // and the largest relative error of one.
} Survey;

bool survey_source(const NpuSource *source, Survey *survey);

typedef VEC(const char *) Literals;

typedef struct {
  int count;
  NpuTensor *tensors;
} Tensors;

// Arguments from the literals, in order, and the rest from the seed if there is one.
bool make_arguments(Arena *arena, const NpuSignature *signature, Literals literals,
                    const uint64_t *seed, const Survey *survey, Tensors *arguments);
// Copies, in the layouts that the signature demands.
bool copy_arguments(Arena *arena, const NpuSignature *signature, Tensors from, Tensors *to);
void release_tensors(Tensors tensors);

// Compares results, and then memref arguments. Prints the first difference, or a summary.
bool check_outputs(Tensors ours, Tensors stock, const Survey *survey);

// Prints timings; with `peer`, also its own and those of a copy, taken in turns.
bool benchmark(const NpuProgram *program, const NpuProgram *peer, Tensors arguments);

#endif
