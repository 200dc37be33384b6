// A lowered function with no control flow and no foreign op, as a list of instructions. Running
// it needs no code for the host, so LLVM compiles only the kernels.
#ifndef NPU_RUNTIME_PLAN_H
#define NPU_RUNTIME_PLAN_H

#include "analysis/views.h"
#include "backend/cpu/launch.h"
#include "npu/Program.h"

typedef enum {
  DO_CONSTANT,
  DO_COMPUTE, // A scalar op.
  DO_SIZE,    // Reads a size.
  DO_ITEM,    // Reads a 0-D tensor.
  DO_ASSERT,
  DO_ALLOCATE, // Its operands are the `?` sizes.
  DO_EXPAND,   // The source, then the `?` sizes.
  DO_COLLAPSE,
  DO_SLICE,    // The source, then the `?` sizes.
  DO_COPY,     // From the first operand to the second.
  DO_TRANSFER, // To the other side, if the device has memory of its own.
  DO_LAUNCH,
  DO_RELEASE,
} Action;

// The dimensions that a reshape joins, and the order in which a result's lie in memory.
typedef struct {
  int rank;
  int ends[NPU_MAX_RANK], order[NPU_MAX_RANK];
} Runs;

typedef struct {
  Action action;
  int result; // Slots hold scalars and tensors alike. The first are the function's arguments.
  Ints operands;
  bool on_host;
  bool is_settled; // A view of elements that are as they were when the call began.
  const char *where, *message;
  Operation operation;
  int dim;
  const NpuTensor *tensor; // A constant; or the result's type and sizes, with `?`.
  const Runs *runs;
  const Window *window;
  unsigned kept_dims;
  CpuKernel *kernel;
  bool may_overlap;
  int kernel_number; // -1 for a host loop.
  Ints arguments;    // In the kernel's order; `operands` are in its loop's.
} Instruction;

typedef struct {
  int slot;
  int buffer; // The slot whose allocation the caller is given, or -1 if the result is copied.
  Runs layout;
  bool on_host;
} PlanResult;

typedef struct {
  int slot_count;
  VEC(Instruction) instructions;
  VEC(PlanResult) results;
  VEC(CpuKernel *) kernels;
  Ints owners; // The slots that may hold an allocation.
} Plan;

// NULL if the function needs more than a plan can do. The plan outlives the IR.
Plan *plan_build(Arena *arena, MlirOperation function);
static inline bool writes_arguments(const Instruction *instruction) {
  return instruction->action == DO_COPY ||
         (instruction->action == DO_LAUNCH && instruction->may_overlap);
}
// The last step of plan_build. `last_uses` has an instruction for each slot.
void plan_schedule(Arena *arena, Plan *plan, const int *last_uses, bool stores);
void plan_destroy(Plan *plan);
// On failure, sets `message` for the caller to free.
bool plan_run(const Plan *plan, const NpuTensor *arguments, int count, NpuTensor *results,
              const NpuDevice *device, char **message);

#endif
