// The work outside kernels that a target cannot take: --npu-verify-target=strict refuses it, and
// the report lists it.
#ifndef NPU_PASSES_MISFITS_H
#define NPU_PASSES_MISFITS_H

#include "passes/job.h"

typedef enum {
  LACKS_TYPE,   // The cause is the type.
  LACKS_OP,     // The cause is such as "'math.tan' on f32".
  RUNS_ON_HOST, // The cause is a sentence about "it".
} MisfitKind;

typedef struct {
  MlirLocation location;
  MisfitKind kind;
  const char *cause;
} Misfit;

typedef VEC(Misfit) Misfits;

// Each cause once for each location. Work on scalars is the host's, and no misfit.
Misfits find_misfits(Job *job, const Step *step);
// Whether an op with no loop works on its operands' elements.
bool computes(MlirOperation op);
// For an npu.call, the name of what it calls.
const char *work_name(MlirOperation op);

#endif
