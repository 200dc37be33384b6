// The parts of npu-run.
#ifndef NPU_DRIVER_RUN_H
#define NPU_DRIVER_RUN_H

#include "driver/command.h"
#include "support/types.h"

// Data that the program uses as an index must be below `limit`, which is 0 if there is none.
bool find_index_limit(const NpuSource *source, int64_t *limit);

// Each is a literal, or the path of a file of arrays.
typedef VEC(const char *) Inputs;

typedef struct {
  int count;
  NpuTensor *tensors;
} Tensors;

// Arguments from the inputs, in order, and the rest from the seed if there is one.
bool make_arguments(Arena *arena, const NpuSignature *signature, Inputs inputs,
                    const uint64_t *seed, int64_t index_limit, Tensors *arguments);
// Copies, in the layouts that the signature demands.
bool copy_arguments(Arena *arena, const NpuSignature *signature, Tensors from, Tensors *to);
void release_tensors(Tensors tensors);

// NULL after an error, which it prints.
NpuProgram *compile_program(const NpuSource *source, NpuLowering lowering);
// `outputs` gets the results, and then the memref arguments.
bool call_program(Arena *arena, const NpuProgram *program, Tensors arguments, Tensors *outputs,
                  bool is_quiet);

typedef struct {
  const NpuSource *source;
  const NpuSignature *signature;
  Tensors arguments; // As they were before any run.
} Reference;

// Runs the reference and compares. Prints the first difference, or a summary.
bool check_outputs(Tensors ours, const Reference *reference);

// Prints timings; with `peer`, also its own and those of a copy, taken in turns.
bool benchmark(const NpuProgram *program, const NpuProgram *peer, Tensors arguments);

#endif
