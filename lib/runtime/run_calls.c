// Runs the instructions that deal with the host's calls and objects.
#include "backend/cpu/tensors.h"
#include "runtime/frame.h"
#include "runtime/strides.h"

static bool describe_result(const Frame *frame, const CallResult *planned) {
  const NpuDevice *device = frame->device;
  Slot *slot = &frame->slots[planned->slot];
  if (!planned->is_number)
    return device->host->describe(device->self, &slot->tensor) &&
           has_shape(&slot->tensor, planned->shape);
  int64_t bits;
  return device->host->readNumber(device->self, frame->slots[planned->object].tensor.owner,
                                  planned->shape->type, &bits) &&
         set_scalar(slot, planned->shape->type, (Bits)bits);
}

static bool note_layout(Frame *frame, const Call *call, int position, const NpuTensor *tensor) {
  return frame->device->host->noteLayout(frame->device->self, call->number, position, tensor) ||
         STOP(frame, "the call failed");
}

// What a call really gives wins over its declared type.
static bool take_result(Frame *frame, const Call *call, int position) {
  const NpuDevice *device = frame->device;
  const CallResult *planned = &call->results.items[position];
  NpuTensor *tensor = &frame->slots[planned->object].tensor;
  if (!describe_result(frame, planned)) {
    void *other = device->host->replaceResult(device->self, call->number, position, tensor->owner);
    if (other) {
      frame_release(frame, tensor->owner);
      tensor->owner = other;
    }
    if (!other || !describe_result(frame, planned))
      return STOP(frame, "result %d of the call is not of its declared type", position);
  }
  return !planned->layout || lies_in_order(tensor, planned->layout->order) ||
         note_layout(frame, call, position, tensor);
}

// A tensor that no kernel reads may still decide the layout of a result, as in `zeros_like`.
static bool check_unread_result(Frame *frame, const Call *call, int position) {
  const CallResult *planned = &call->results.items[position];
  NpuTensor now = {.owner = frame->slots[planned->object].tensor.owner};
  return !planned->layout || !frame->device->host->describe(frame->device->self, &now) ||
         !has_shape(&now, planned->shape) || lies_in_order(&now, planned->layout->order) ||
         note_layout(frame, call, position, &now);
}

static bool check_operand(Frame *frame, const Call *call, int position, const NpuTensor *before) {
  NpuTensor now = {.owner = before->owner};
  return before->rank < 2 || !frame->device->host->describe(frame->device->self, &now) ||
         !has_shape(&now, before) || have_same_layout(&now, before) ||
         note_layout(frame, call, -1 - position, &now);
}

bool run_call(Frame *frame, const Instruction *instruction) {
  const Call *call = &instruction->call;
  const NpuTensor *operands[instruction->operands.count + 1];
  void *results[call->results.count + 1];
  for (int i = 0; i < instruction->operands.count; i++)
    operands[i] = tensor_in(frame, instruction, i);
  if (!frame->device->host->call(frame->device->self, call->number, operands,
                                 instruction->operands.count, results, call->results.count,
                                 !call->only_numbers))
    return STOP(frame, "the call failed");
  for (int i = 0; i < call->results.count; i++) {
    Slot *slot = &frame->slots[call->results.items[i].object];
    slot->tensor.owner = results[i];
    slot->tensor.rank = 0;
    slot->owns = true;
  }
  for (int i = 0; i < call->results.count; i++)
    if (call->results.items[i].slot != NO_SLOT
            ? !take_result(frame, call, i)
            : !call->is_known && !check_unread_result(frame, call, i))
      return false;
  for (int i = 0; !call->is_known && i < instruction->operands.count; i++)
    if (!check_operand(frame, call, i, operands[i]))
      return false;
  return true;
}

static bool look_up(Frame *frame, const Instruction *instruction, NpuTensor *to) {
  const NpuDevice *device = frame->device;
  tensor_assign(to, tensor_in(frame, instruction, 0));
  return !device->host ||
         (device->host->describe(device->self, to) && has_shape(to, instruction->view.shape)) ||
         STOP(frame,
              "a call has changed the type or the shape of a tensor, and did not declare it");
}

bool run_view(Frame *frame, const Instruction *instruction, Slot *slot) {
  const View *view = &instruction->view;
  if (view->rule->kind == VIEW_CURRENT)
    return look_up(frame, instruction, &slot->tensor);
  const ViewRule *rule = view->rule;
  ViewRule filled;
  if (instruction->operands.count > 1) {
    filled = *rule;
    rule = &filled;
    bool has_sizes = rule->kind == VIEW_RESHAPE || rule->kind == VIEW_EXPAND;
    for (int i = 0, next = 1; i < filled.count; i++) {
      if (filled.entries[i] != DYNAMIC)
        continue;
      filled.entries[i] = (int64_t)scalar_in(frame, instruction, next++);
      if (has_sizes && filled.entries[i] < 0)
        return STOP(frame, "a size of the view is negative");
    }
  }
  const NpuTensor *from = tensor_in(frame, instruction, 0);
  ViewOutcome outcome = take_view(&slot->tensor, from, rule, view->dynamic_dims);
  if (outcome == VIEW_NEEDS_COPY) {
    if (!frame_clone(frame, slot, from, NULL, instruction->on_host))
      return false;
    NpuTensor dense = slot->tensor;
    outcome = take_view(&slot->tensor, &dense, rule, view->dynamic_dims);
  }
  if (outcome == VIEW_TAKEN && has_shape(&slot->tensor, view->shape))
    return true;
  return rule->kind == VIEW_SELECT ? STOP(frame, "index out of range")
                                   : STOP(frame, "the view does not fit the sizes of its source");
}

bool run_lend(Frame *frame, const Instruction *instruction, Slot *slot) {
  const Lend *lend = &instruction->lend;
  const NpuTensor *from = tensor_in(frame, instruction, 0);
  bool shares =
      !lend->must_copy && from->owner && lies_in_order(from, lend->layout->order) &&
      (lend->allocation == NO_SLOT || frame->slots[lend->allocation].tensor.owner == from->owner);
  if (!shares)
    return frame_clone(frame, slot, from, lend->layout->order, instruction->on_host);
  tensor_assign(&slot->tensor, from);
  return true;
}

bool run_object(Frame *frame, const Instruction *instruction, Slot *slot) {
  const NpuDevice *device = frame->device;
  tensor_assign(&slot->tensor, tensor_in(frame, instruction, 0));
  if (!device->host)
    return true;
  slot->tensor.owner = device->host->view(device->self, &slot->tensor, instruction->is_tracked);
  return (slot->owns = slot->tensor.owner != NULL) || STOP(frame, "the host could not make a view");
}
