// What the report knows of a function's work, whatever form it is then written in.
#ifndef NPU_PASSES_REPORT_SURVEY_H
#define NPU_PASSES_REPORT_SURVEY_H

#include "kernel/kernels.h"
#include "passes/misfits.h"

typedef enum { WORK_KERNEL, WORK_HOST_LOOP, WORK_LOOP, WORK_OP } WorkKind;

// A producer that is not part of its reader.
typedef struct {
  const Step *source;
  const char *why;
} Neighbour;

// A number that the host prepares for a launch.
typedef struct {
  MlirValue origin, passed;
} HostScalar;

typedef struct {
  const Step *step;
  WorkKind kind;
  const Loop *loop; // NULL for WORK_OP.
  int64_t bytes;    // Read and written, or DYNAMIC.
  VEC(Neighbour) neighbours;
  VEC(HostScalar) scalars;
} Work;

typedef VEC(Work) Survey;

// Lists the launches, the loops and the other ops that compute on tensors, in order.
bool survey_work(Job *job, Survey *survey);
// Such as "kernel main_kernel_0", "host loop" or "linalg.matmul".
const char *step_title(Arena *arena, const Step *step);
const char *launched_name(MlirOperation launch);
// Such as "extf x2, addf".
const char *loop_operations(Arena *arena, const Loop *loop);

#endif
