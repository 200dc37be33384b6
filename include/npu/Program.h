// Compiles MLIR and runs it. Every function may be called from any thread.
//
// Where a function takes `char **messages`, it sets that to its errors, warnings and remarks, a
// line each, or to NULL if there are none. Free them, and any returned text, with free().
#ifndef NPU_PROGRAM_H
#define NPU_PROGRAM_H

#include "npu/Host.h"
#include "npu/Tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const char *data; // MLIR text or bytecode. Text that ends with a zero byte is not copied.
  size_t length;
  const char *name;   // For messages; may be NULL.
  const char *entry;  // NULL for the only public function.
  const char *target; // NULL for the module's own, or else the default.
} NpuSource;

typedef enum {
  NPU_KERNELS,         // Through --npu-pipeline.
  NPU_STOCK,           // Stock MLIR's lowering, an op at a time: the reference for checks.
  NPU_STOCK_FUSED,     // The same after upstream's fusion: the peer in benchmarks.
  NPU_STOCK_PERTURBED, // The reference with each inexact step moved by its bound, for --check.
} NpuLowering;

typedef struct NpuProgram NpuProgram;

// NULL after an error.
NPU_API NpuProgram *npuCompile(const NpuSource *source, NpuLowering lowering, char **messages);
NPU_API void npuProgramDestroy(NpuProgram *program);

typedef struct {
  NpuType type; // NPU_NO_TYPE for an object of the host, which is passed as a tensor's `owner`.
  int rank;     // -1 for a scalar.
  int64_t sizes[NPU_MAX_RANK]; // INT64_MIN for `?`.
  bool isMemRef;               // The function may write to it, unless it is read-only.
  bool onHost;
  bool isStrided; // A memref with a strided layout, which has these or INT64_MIN:
  int64_t offset, strides[NPU_MAX_RANK];
  bool isReadOnly;
} NpuParameter;

typedef struct {
  int argumentCount, resultCount;
  const NpuParameter *arguments, *results;
  bool needsStockLowering; // It has control flow or ops that are not ours, so only a CPU runs it.
} NpuSignature;

NPU_API const NpuSignature *npuSignature(const NpuProgram *program);

// Where tensors live and kernels run. A function that is NULL means the CPU's own.
typedef struct {
  void *self;
  // Sets `data` and `owner` for the type, sizes and strides that the tensor has.
  bool (*allocate)(void *self, NpuTensor *tensor, bool onHost);
  void (*release)(void *self, void *owner);
  // `kernel` counts the module's kernels; `arguments` are in the order of that kernel's.
  // Scalars and the program's constants have no `owner`, and are in host memory.
  bool (*launch)(void *self, int kernel, const NpuTensor *const *arguments, int count);
  bool (*copy)(void *self, const NpuTensor *to, const NpuTensor *from);
  const NpuHost *host; // NULL if the function has no npu.call.
  // The run releases each argument's `owner` after its last use, unless it refuses the arguments.
  bool givesArguments;
  // Both or neither. They are told of each launch, on any device, and may stop the run with false.
  // A loop of the host has the kernel -1, and no arguments. If the first sets `skips`, it has
  // written the kernel's results itself.
  bool (*willLaunch)(void *self, int kernel, const NpuTensor *const *arguments, int count,
                     bool *skips);
  bool (*didLaunch)(void *self);
} NpuDevice;

typedef enum {
  NPU_OK,
  NPU_BAD_ARGUMENT,
  NPU_OVERLAP, // A memref argument overlaps another argument; nothing has run.
  NPU_FAILED,
} NpuStatus;

// `device` may be NULL. Each result is new memory for the caller: give its `owner` to the device's
// `release`, or to npuRelease if there is none. Only memref arguments are written to.
NPU_API NpuStatus npuRun(const NpuProgram *program, const NpuTensor *arguments, NpuTensor *results,
                         const NpuDevice *device, char **messages);
// Only the checks that npuRun makes of its arguments.
NPU_API NpuStatus npuCheck(const NpuProgram *program, const NpuTensor *arguments, char **messages);
// Memory of the CPU, from the pool that runs use. NULL if there is not enough.
NPU_API void *npuAllocate(size_t bytes);
NPU_API void npuRelease(void *owner);

typedef enum {
  NPU_EMIT_MLIR,          // The lowered module.
  NPU_EMIT_REPORT,        // As --npu-report.
  NPU_EMIT_ASCEND,        // HFusion IR for bishengir-compile.
  NPU_EMIT_TRITON,        // A Python module.
  NPU_EMIT_MANIFEST,      // JSON.
  NPU_EMIT_VALUES,        // The module after --npu-forward-memory alone.
  NPU_EMIT_GRAPH,         // The report, for Graphviz.
  NPU_EMIT_FACTS,         // The report as JSON, with all that the target cannot take.
  NPU_EMIT_UNFUSED_FACTS, // The same before fusion.
} NpuEmission;

// With `lowers`, runs --npu-pipeline first. NULL after an error.
NPU_API char *npuTranslate(const NpuSource *source, bool lowers, NpuEmission emission,
                           char **messages);

enum { NPU_MAX_TARGET_NAME = 64 };

typedef struct {
  char name[NPU_MAX_TARGET_NAME + 1];
  int elementTypeCount;
  const char *elementTypes[NPU_NO_TYPE]; // As MLIR spells them.
  int64_t productRows, attentionKeys;
} NpuTarget;

// Reads a built-in target, a YAML file, or for NULL the default. Returns the whole profile, as the
// text of a module's `npu.target` attribute; NULL after an error.
NPU_API char *npuReadTarget(const char *request, NpuTarget *facts, char **messages);
// The built-in targets. NULL past the last.
NPU_API const char *npuTargetName(int index);

typedef struct {
  int64_t kernelsCompiled, kernelsLoaded; // By LLVM, and from the disk cache.
  int64_t allocations, peakBytes;         // By the CPU's allocator, since the last call.
} NpuStatistics;

NPU_API NpuStatistics npuStatistics(void);

// The graph ops, for front ends. `operands` has a letter for each: see docs/ops.md.
typedef struct {
  const char *name, *operands, *promotion, *takes, *formula;
} NpuGraphOp;

// False past the last.
NPU_API bool npuGraphOp(int index, NpuGraphOp *op);

#ifdef __cplusplus
}
#endif

#endif
