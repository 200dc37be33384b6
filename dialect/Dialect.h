#ifndef NPU_DIALECT_DIALECT_H
#define NPU_DIALECT_DIALECT_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "NPUOpsDialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "NPUTypes.h.inc"
#define GET_OP_CLASSES
#include "NPUOps.h.inc"

namespace mlir::npu {

void addGraphOps(Dialect &dialect);
void attachBufferization(MLIRContext &context);
void registerPasses();

} // namespace mlir::npu

#endif
