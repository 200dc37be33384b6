// Runs a function through stock MLIR's lowering and LLVM. Launches, host loops and products call
// back into the CPU back end.
#ifndef NPU_REFERENCE_STOCK_H
#define NPU_REFERENCE_STOCK_H

#include "backend/cpu/launch.h"
#include "backend/cpu/product.h"
#include "kernel/kernels.h"
#include "mlir-c/ExecutionEngine.h"
#include "npu/Program.h"

#define ENTRY_NAME "npu.runtime.entry"
#define LAUNCH_CALLBACK "npu.runtime.launch"
#define CHECK_CALLBACK "npu.runtime.check"
#define PERTURB_CALLBACK "npu.runtime.perturb"
#define STACK_CALLBACK "npu.runtime.stack"

// A place where the compiled code calls back: a launch, a product, or a check with its message.
typedef struct {
  const char *where, *message;
  CpuKernel *kernel;
  Ints ranks; // Of the kernel's operands.
  const Product *product;
} Site;

typedef struct {
  const char *symbol;
  void *data;
} Constant;

typedef struct {
  MlirExecutionEngine engine;
  void (*entry)(void **);
  VEC(Site) sites;
  VEC(Constant) constants;
  bool uses_pool; // Stock lowering alone gets malloc, as it does elsewhere.
} StockProgram;

// Rewrites the module. NULL after an error.
StockProgram *stock_compile(Arena *arena, MlirModule module, MlirOperation function,
                            NpuLowering lowering);
void stock_destroy(StockProgram *program);

// The steps of stock_compile. With `takes_loops`, the CPU back end runs the host loops too.
void add_perturbations(MlirOperation module);
void guard_folds(MlirOperation module);
bool add_runtime_checks(MlirOperation module, bool takes_loops);
bool add_callbacks(Arena *arena, StockProgram *program, MlirOperation module, Kernels *kernels,
                   bool takes_loops);
void add_stack_checks(Arena *arena, StockProgram *program, MlirOperation module);
void detach_constants(Arena *arena, StockProgram *program, MlirOperation module);
void outline_structured_ops(MlirOperation module);
void define_values(MlirOperation module);
void keep_values(MlirOperation module);
void stock_register_callbacks(MlirExecutionEngine engine);

bool stack_has_room(void);
// Chooses how this thread's next run of an NPU_STOCK_PERTURBED program errs. Runs count from 0.
void perturbation_begin(int run);
double perturb(double value, double relative, double smallest_normal, double drift);

bool stock_run(const StockProgram *program, const NpuSignature *signature,
               const NpuTensor *arguments, NpuTensor *results, char **message);

#endif
