// Runs a function through stock MLIR's lowering and LLVM. Launches and host loops call back into
// the CPU back end.
#ifndef NPU_RUNTIME_STOCK_H
#define NPU_RUNTIME_STOCK_H

#include "mlir-c/ExecutionEngine.h"
#include "npu/Program.h"
#include "runtime/cpu_launch.h"

#define ENTRY_NAME "npu_entry"
#define LAUNCH_CALLBACK "npu_runtime_launch"
#define CHECK_CALLBACK "npu_runtime_check"

// A place where the compiled code calls back: a launch, or a check with its message.
typedef struct {
  const char *where, *message;
  CpuKernel *kernel;
  Ints ranks; // Of the kernel's operands.
} Site;

typedef struct {
  MlirExecutionEngine engine;
  void (*entry)(void **);
  VEC(Site) sites;
  bool uses_pool; // Stock lowering alone gets malloc, as it does elsewhere.
} StockProgram;

// Rewrites the module. NULL after an error.
StockProgram *stock_compile(Arena *arena, MlirModule module, MlirOperation function,
                            NpuLowering lowering);
void stock_destroy(StockProgram *program);

// For stock_compile: the callbacks, and the rewrites that call them.
void stock_register_callbacks(MlirExecutionEngine engine);
bool add_runtime_checks(MlirOperation module, bool takes_loops);
bool add_callbacks(Arena *arena, StockProgram *program, MlirOperation module, bool takes_loops);
void keep_values(MlirOperation module);

bool stock_run(const StockProgram *program, const NpuSignature *signature,
               const NpuTensor *arguments, NpuTensor *results, char **message);

#endif
