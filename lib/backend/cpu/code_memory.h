// Memory for kernels' machine code, in a number of mappings that does not grow with each kernel.
#ifndef NPU_BACKEND_CPU_CODE_MEMORY_H
#define NPU_BACKEND_CPU_CODE_MEMORY_H

#include "llvm-c/Orc.h"

#include <stdbool.h>

// For LLVMOrcLLJITBuilderSetObjectLinkingLayerCreator. Objects must be linked one at a time.
LLVMOrcObjectLayerRef code_memory_layer(void *unused, LLVMOrcExecutionSessionRef session,
                                        const char *triple);
// Makes room for the next object. LLVM would abort if it found none.
bool code_memory_reserve(size_t object_bytes);

#endif
