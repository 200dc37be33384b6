// A lowered function with no control flow and no foreign op, as a list of instructions. Running
// it needs no code for the host, so LLVM compiles only the kernels.
#ifndef NPU_RUNTIME_PLAN_H
#define NPU_RUNTIME_PLAN_H

#include "analysis/calls.h"
#include "analysis/views.h"
#include "backend/cpu/launch.h"
#include "backend/cpu/product.h"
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
  DO_VIEW,     // The source, then the rule's numbers.
  DO_COPY,     // From the first operand to the second.
  DO_TRANSFER, // To the other side, if the device has memory of its own.
  DO_LEND,     // Gives a tensor's memory to an npu.buffer, or else copies it.
  DO_OBJECT,   // Asks the host for an object that is a view.
  DO_LAUNCH,
  DO_PRODUCT, // Adds to its third operand.
  DO_CALL,
  DO_RELEASE,
} Action;

enum { NO_SLOT = -1 };

// The dimensions that a reshape joins, and the order in which the joined ones lie in memory.
typedef struct {
  int rank;
  int ends[NPU_MAX_RANK], order[NPU_MAX_RANK];
} Runs;

typedef struct {
  const NpuTensor *shape; // A type, and sizes with `?`.
  const Runs *layout;     // NULL for its own order.
  // With no layout, it follows that of this input of the first launch to write here, unless the
  // dimensions that are `joined` later would then lie apart.
  int pattern;
  const Runs *joined;
  // An input that dies in the first launch to write here, and the slot that owns its memory.
  int donor, donor_owner;
  bool is_kept;          // It outlives the run, or a call does more than read it.
  bool donor_is_foreign; // A call made it.
} Allocation;

typedef struct {
  const NpuTensor *shape;
  const Runs *runs;
} Reshape;

typedef struct {
  const Window *window;
  unsigned kept_dims;
} Slice;

typedef struct {
  const ViewRule *rule;
  const NpuTensor *shape;
  unsigned dynamic_dims; // Of the source.
} View;

typedef struct {
  const Runs *layout;
  int allocation; // If the buffer must be an object of its own: the slot that could be that.
  bool must_copy;
} Lend;

typedef struct {
  CpuKernel *kernel;
  int number;     // Of the module's kernel; -1 for a host loop.
  Ints arguments; // In the kernel's order; the instruction's operands are in its loop's.
  bool may_overlap;
} Launch;

typedef struct {
  int object;
  int slot; // Where it is described; NO_SLOT if only calls and the return use it.
  const NpuTensor *shape;
  const Runs *layout; // NULL if none is expected.
  bool is_number;
} CallResult;

typedef struct {
  int number;
  VEC(CallResult) results;
  bool only_numbers;
  bool is_known; // If not, no layout that it leaves behind is taken on trust.
} Call;

typedef struct {
  Action action;
  int result; // Slots hold numbers, tensors and objects alike. The first are the arguments.
  Ints operands;
  Ints stored;     // The slots of memory that it writes, and that is not the plan's own.
  bool on_host;    // Where the memory is that it may allocate.
  bool is_settled; // A view that needs no element which the function may write.
  const char *where;
  union {
    const NpuTensor *constant;
    Operation operation;
    int dim;
    const char *message;
    Allocation allocation;
    Reshape reshape;
    Slice slice;
    View view;
    Lend lend;
    bool is_tracked;
    Launch launch;
    const Product *product;
    Call call;
  };
} Instruction;

typedef struct {
  int slot;
  int buffer; // The slot whose allocation the caller is given, or NO_SLOT if the result is copied.
  Runs layout;
  bool on_host;
  bool is_object; // A host gets the very object, and no copy.
} PlanResult;

typedef struct {
  int slot_count;
  VEC(Instruction) instructions;
  VEC(PlanResult) results;
  VEC(CpuKernel *) kernels;
  Ints owners;            // The slots that may hold memory or an object.
  const char *first_call; // Its name, or NULL if the plan needs no host.
  const char *where_called;
  bool has_products; // Only a CPU runs them.
} Plan;

// NULL if the function needs more than a plan can do. The plan outlives the IR.
Plan *plan_build(Arena *arena, MlirOperation function);
void plan_destroy(Plan *plan);

// On failure, sets `message` for the caller to free.
bool plan_run(const Plan *plan, const NpuTensor *arguments, int count, NpuTensor *results,
              const NpuDevice *device, char **message);

#define NEEDS_HOST "'%s' has no form that can run here; it needs the program that made this call"

#endif
