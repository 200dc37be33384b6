// The entry points that mlir-opt looks for in libNPUPlugin.so.
#include "Dialect.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

#include <mutex>

// Either flag alone gives the passes, and both together register them once.
static void registerPassesOnce() {
  static std::once_flag once;
  std::call_once(once, mlir::npu::registerPasses);
}

extern "C" LLVM_ATTRIBUTE_VISIBILITY_DEFAULT mlir::DialectPluginLibraryInfo
mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "npu", NPU_VERSION, [](mlir::DialectRegistry *registry) {
            registry->insert<mlir::npu::NPUDialect>();
            registerPassesOnce();
          }};
}

extern "C" LLVM_ATTRIBUTE_VISIBILITY_DEFAULT mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "npu", NPU_VERSION, registerPassesOnce};
}
