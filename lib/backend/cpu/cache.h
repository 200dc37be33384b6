// Compiled kernels on disk, in $XDG_CACHE_HOME/npu-mlir. Any failure only costs a compilation.
#ifndef NPU_BACKEND_CPU_CACHE_H
#define NPU_BACKEND_CPU_CACHE_H

#include "support/text.h"

// The entry's contents, or no data if it is absent or damaged.
MlirStringRef cache_load(Arena *arena, MlirStringRef key);
void cache_store(MlirStringRef key, MlirStringRef contents);

#endif
