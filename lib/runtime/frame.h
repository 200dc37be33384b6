// The state of one run of a plan, and the memory that its slots own.
#ifndef NPU_RUNTIME_FRAME_H
#define NPU_RUNTIME_FRAME_H

#include "runtime/plan.h"

typedef struct {
  bool owns;
  Bits scalar; // What `tensor` points at, if the plan computed it.
  NpuTensor tensor;
} Slot;

typedef struct {
  Slot *slots;
  const NpuDevice *device;
  const char *where;
  char **message;
} Frame;

// The analyzer cannot see that a plan fills each slot before it reads it.
// NOLINTBEGIN(clang-analyzer-core.uninitialized.*)

// Ends the run with a message.
#define STOP(frame, ...) (*(frame)->message = error_message((frame)->where, __VA_ARGS__), false)

static inline NpuTensor *tensor_in(const Frame *frame, const Instruction *instruction,
                                   int operand) {
  return &frame->slots[instruction->operands.items[operand]].tensor;
}

static inline Bits scalar_in(const Frame *frame, const Instruction *instruction, int operand) {
  const NpuTensor *tensor = tensor_in(frame, instruction, operand);
  return TYPES[tensor->type].bytes == sizeof(Bits) ? *(const Bits *)tensor->data
                                                   : bits_load(tensor->type, tensor->data);
}

static inline bool set_scalar(Slot *slot, NpuType type, Bits bits) {
  slot->scalar = bits;
  slot->tensor.data = &slot->scalar;
  slot->tensor.owner = NULL;
  slot->tensor.type = type;
  slot->tensor.rank = 0;
  return true;
}

// Dense memory for a tensor that has its type and sizes. `order` may be NULL.
bool frame_allocate(Frame *frame, NpuTensor *tensor, const int *order, bool on_host, bool is_kept);
void frame_release(const Frame *frame, void *owner);
static inline void release_slot(const Frame *frame, Slot *slot) {
  if (slot->owns)
    frame_release(frame, slot->tensor.owner);
  slot->owns = false;
}
// NOLINTEND(clang-analyzer-core.uninitialized.*)
bool frame_copy(Frame *frame, const NpuTensor *to, const NpuTensor *from);
bool frame_clone(Frame *frame, Slot *to, const NpuTensor *from, const int *order, bool on_host);

// run_calls.c: the instructions of plan_calls.c.
bool run_call(Frame *frame, const Instruction *instruction);
bool run_view(Frame *frame, const Instruction *instruction, Slot *slot);
bool run_lend(Frame *frame, const Instruction *instruction, Slot *slot);
bool run_object(Frame *frame, const Instruction *instruction, Slot *slot);

#endif
