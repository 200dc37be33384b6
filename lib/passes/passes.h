// The passes. dialect/Passes.td declares each to MLIR, and calls its function here. `target` is a
// name, a file or "". Each returns false after it has reported an error.
#ifndef NPU_PASSES_PASSES_H
#define NPU_PASSES_PASSES_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

bool run_forward_memory(MlirOperation root);
bool run_promote_types(MlirOperation root, const char *target);
bool run_legalize_scalars(MlirOperation root, const char *target);
bool run_fuse_pointwise(MlirOperation root, const char *target);
bool run_concretize_allocs(MlirOperation root, const char *target);
bool run_lower_to_kernels(MlirOperation module, const char *target);
bool run_verify_target(MlirOperation module, const char *target, bool is_strict);
bool run_lower_to_upstream(MlirOperation module);
// Writes the kernel report to a file: Graphviz if its name ends in .dot, standard error for "-".
bool run_report(MlirOperation module, const char *path);

#ifdef __cplusplus
}
#endif

#endif
