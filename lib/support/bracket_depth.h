// MLIR's parser recurses on each bracket, and would run out of stack with no message.
#ifndef NPU_SUPPORT_BRACKET_DEPTH_H
#define NPU_SUPPORT_BRACKET_DEPTH_H

#include "mlir-c/Support.h"

// An error for text that nests too deep, for the caller to free; or NULL, as for all bytecode.
char *bracket_depth_error(MlirStringRef source, const char *name);

bool is_bytecode(MlirStringRef source);

#endif
