// The checks behind the dialect's verifiers. Each reports a located error when it fails.
#ifndef NPU_ANALYSIS_VERIFY_H
#define NPU_ANALYSIS_VERIFY_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

bool verify_graph_op(MlirOperation op);
bool verify_alloc(MlirOperation op);
bool verify_stages(MlirOperation op);
bool verify_kernel(MlirOperation op);
bool verify_launch(MlirOperation op);
// `kernel` is the op that the launch names, or null.
bool verify_launch_target(MlirOperation launch, MlirOperation kernel);
// For an attribute of our dialect on any op, or on a function's argument or result of that `type`.
bool verify_attribute(MlirOperation op, MlirNamedAttribute named, MlirType type);

#ifdef __cplusplus
}
#endif

#endif
