// Checks the arguments of a call before anything runs.
#ifndef NPU_RUNTIME_ARGUMENTS_H
#define NPU_RUNTIME_ARGUMENTS_H

#include "npu/Program.h"

// Sets `message` to an error at `where`, or to NULL with NPU_OK.
NpuStatus check_arguments(const NpuSignature *signature, const NpuTensor *arguments,
                          const char *where, char **message);

#endif
