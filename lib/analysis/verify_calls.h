// The checks behind the verifiers of the ops in calls.h. Each reports a located error when it
// fails.
#ifndef NPU_ANALYSIS_VERIFY_CALLS_H
#define NPU_ANALYSIS_VERIFY_CALLS_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

bool verify_call(MlirOperation op);
bool verify_view(MlirOperation op);
bool verify_buffer(MlirOperation op);
bool verify_read(MlirOperation op);
// For MLIR's own analyses: whether the call may do more than give its results.
bool call_has_effects(MlirOperation op);

#ifdef __cplusplus
}
#endif

#endif
