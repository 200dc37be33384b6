// The state of plan_build, and the steps that its parts share.
#ifndef NPU_RUNTIME_PLANNER_H
#define NPU_RUNTIME_PLANNER_H

#include "analysis/placement.h"
#include "kernel/kernels.h"
#include "runtime/plan.h"

// Memory that the plan allocates, or that a call has made.
typedef struct {
  int slot;
  int allocation;  // Its instruction; -1 if a call has made it.
  int version;     // How often it has been written.
  int lent_at;     // The instruction that gave it to a buffer that is written, or 0.
  bool has_layout; // A result or an npu.buffer has chosen it.
  bool is_spare;   // A kernel may write over it once it is dead.
} Buffer;

// The slots that a value's memory may belong to, and that must live as long as it does.
typedef struct Keeper {
  int slot;
  const struct Keeper *next;
} Keeper;

// A tensor is a buffer as it was at one time. The plan writes in place, so a function that reads a
// tensor after its buffer has changed is left to bufferization.
typedef struct {
  int slot, version;
  Buffer *buffer; // NULL for memory that the function does not own.
  const Keeper *keepers;
  bool is_whole;          // It has the shape of the allocation,
  MlirOperation collapse; // or of this reshape of it.
  bool is_settled;        // Its elements are as they were when the call began.
  bool is_memory;         // It is a memref, or is read from one.
  int object;             // The slot of the host's object that it is; NO_SLOT if there is none.
  CallResult *origin;     // If it is the result of a call.
} Binding;

typedef struct {
  int launch, allocation; // Instructions.
  int slot;
  const Buffer *from;
} Donation;

typedef struct {
  Arena *arena, scratch;
  Plan *plan;
  Sizes sizes;
  Kernels kernels;
  Placement placement;
  Map bindings, cpu_kernels, kernel_numbers;
  Ints last_uses; // For each slot.
  VEC(Donation) donations;
  bool is_stuck, has_written;
  MlirOperation op;
} Planner;

int new_slot(Planner *planner);
// Notes that the slot may own memory or an object. Returns it, and then `others`.
const Keeper *add_owner(Planner *planner, int slot, const Keeper *others);
static inline Binding binding_at(int slot) { return (Binding){.slot = slot, .object = NO_SLOT}; }
Binding *bind_value(Planner *planner, MlirValue value, Binding binding);
Binding *binding_of(const Planner *planner, MlirValue value);
// Keeps the value alive up to the next instruction.
Binding *keep(Planner *planner, MlirValue value);
// The slot that describes the value.
int slot_of(Planner *planner, MlirValue value);
// Both.
int use(Planner *planner, MlirValue value);

// The value is the next version of the destination's buffer.
void bind_written(Planner *planner, MlirValue value, Binding destination);

// For the current op, on its operands from `first` to `end`.
Instruction instruction_on(Planner *planner, Action action, int first, int end);
// Returns the slot of the result, if it is to have one.
int emit(Planner *planner, Instruction instruction, bool has_result);
// The instruction gives a view of the op's first operand, or a copy where no view will do.
Binding *add_view(Planner *planner, Instruction instruction, bool may_copy);

NpuTensor *shape_of_slot(Planner *planner, MlirValue value);
// `order` may be null.
Runs *runs_in_order(Planner *planner, int rank, MlirAttribute order);
// Has the value's buffer allocated in this layout. Fails unless it is all of a buffer that has
// none.
bool claim_buffer(Planner *planner, const Binding *binding, const Runs *layout, bool is_kept);

// plan_calls.c: each returns false if the op cannot be planned.
bool add_call(Planner *planner, MlirOperation op);
bool add_memory_view(Planner *planner, MlirOperation op);
bool add_buffer(Planner *planner, MlirOperation op);
bool add_read(Planner *planner, MlirOperation op);
// The slot of an object for the value, which is made if there is none.
int object_of(Planner *planner, MlirValue value, bool is_tracked);

// plan_launches.c:
bool add_launch(Planner *planner, MlirOperation op);
bool add_host_loop(Planner *planner, MlirOperation op);
// Once all uses are known.
void accept_donations(Planner *planner);

// plan_schedule.c: the last step.
void plan_schedule(Planner *planner);

#endif
