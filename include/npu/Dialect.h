// Adds the npu dialect and passes to a program that uses MLIR's C API.
#ifndef NPU_DIALECT_H
#define NPU_DIALECT_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

// Declares mlirGetDialectHandle__npu__().
MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(NPU, npu);

// Makes the passes and npu-pipeline known to mlirParsePassPipeline.
MLIR_CAPI_EXPORTED void npuRegisterPasses(void);

#ifdef __cplusplus
}
#endif

#endif
