// The main function of each command-line tool.
#ifndef NPU_TOOLS_H
#define NPU_TOOLS_H

#include "npu/Tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

NPU_API int npuOptMain(int argc, char **argv);
NPU_API int npuRunMain(int argc, char **argv);
NPU_API int npuTranslateMain(int argc, char **argv);
NPU_API int npuLspServerMain(int argc, char **argv);

#ifdef __cplusplus
}
#endif

#endif
