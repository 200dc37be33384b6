#include "backend/cpu/tensors.h"
#include "runtime/frame.h"
#include "runtime/strides.h"

#include <inttypes.h>
#include <stdlib.h>

// The analyzer cannot see that a plan fills each slot before it reads it.
// NOLINTBEGIN(clang-analyzer-core.uninitialized.*,clang-analyzer-unix.Malloc)

enum {
  SLOTS_ON_STACK = 48,
  LEAST_DONATED_BYTES = 1 << 14, // Below this, new memory is as likely to be in the cache.
  LEAST_ELEMENTS_OF_LONG_WORK = 1 << 15,
};

static bool compute(Frame *frame, const Instruction *instruction, Slot *result) {
  Bits operands[3] = {0}, answer;
  for (int i = 0; i < instruction->operands.count; i++)
    operands[i] = scalar_in(frame, instruction, i);
  return evaluate(instruction->operation, operands, &answer)
             ? set_scalar(result, instruction->operation.type, answer)
             : STOP(frame, DIVISION_BY_ZERO);
}

static bool check(Frame *frame, const Instruction *instruction) {
  if (scalar_in(frame, instruction, 0))
    return true;
  if (instruction->operands.count == 1)
    return STOP(frame, "%s", instruction->message);
  return STOP(frame, "%s: %" PRId64 " and %" PRId64, instruction->message,
              (int64_t)scalar_in(frame, instruction, 1), (int64_t)scalar_in(frame, instruction, 2));
}

static void fill_sizes(const Frame *frame, const Instruction *instruction, int next, int rank,
                       const int64_t *known, int64_t *sizes) {
  for (int dim = 0; dim < rank; dim++)
    sizes[dim] =
        known[dim] == DYNAMIC ? (int64_t)scalar_in(frame, instruction, next++) : known[dim];
}

// `tensor` has the layout that is wanted.
static bool take_over(Frame *frame, const Allocation *allocation, NpuTensor *tensor) {
  const NpuTensor *donor = &frame->slots[allocation->donor].tensor;
  Slot *owner = &frame->slots[allocation->donor_owner];
  int64_t elements = tensor_elements(tensor);
  if (!owner->owns || owner->tensor.owner != donor->owner || !have_same_layout(donor, tensor) ||
      elements != tensor_elements(&owner->tensor) ||
      elements * TYPES[tensor->type].bytes < LEAST_DONATED_BYTES ||
      (allocation->donor_is_foreign &&
       !frame->device->host->isSole(frame->device->self, donor->owner)))
    return false;
  tensor->data = donor->data;
  tensor->owner = donor->owner;
  owner->owns = false;
  return true;
}

static bool follow_pattern(const Frame *frame, const Allocation *allocation, NpuTensor *tensor,
                           int *order) {
  NpuTensor joined;
  return order_by_strides(&frame->slots[allocation->pattern].tensor, order) &&
         tensor_lay_out(tensor, order) > 0 &&
         (!allocation->joined || join_runs(&joined, tensor, allocation->joined));
}

static bool run_allocate(Frame *frame, const Instruction *instruction, Slot *slot) {
  const Allocation *allocation = &instruction->allocation;
  const Runs *layout = allocation->layout;
  const int *order = layout ? layout->order : NULL;
  NpuTensor *tensor = &slot->tensor, joined, *whole = tensor;
  tensor->type = allocation->shape->type;
  tensor->rank = allocation->shape->rank;
  fill_sizes(frame, instruction, 0, tensor->rank, allocation->shape->sizes, tensor->sizes);
  int followed[NPU_MAX_RANK];
  if (!layout && allocation->pattern != NO_SLOT &&
      follow_pattern(frame, allocation, tensor, followed))
    order = followed;
  if (layout && layout->rank != tensor->rank) {
    memset(tensor->strides, 0, sizeof tensor->strides);
    join_runs(whole = &joined, tensor, layout);
  }
  if (allocation->donor != NO_SLOT && tensor_lay_out(whole, order) > 0 &&
      (whole == tensor || split_runs(tensor, whole, layout)) &&
      take_over(frame, allocation, tensor))
    return slot->owns = true;
  slot->owns = frame_allocate(frame, whole, order, instruction->on_host, allocation->is_kept);
  return slot->owns && (whole == tensor || split_runs(tensor, whole, layout));
}

static bool run_expand(Frame *frame, const Instruction *instruction, NpuTensor *to) {
  const Reshape *reshape = &instruction->reshape;
  to->rank = reshape->shape->rank;
  fill_sizes(frame, instruction, 1, to->rank, reshape->shape->sizes, to->sizes);
  return split_runs(to, tensor_in(frame, instruction, 0), reshape->runs) ||
         STOP(frame, "the reshape changes the number of elements");
}

static bool run_collapse(Frame *frame, const Instruction *instruction, Slot *slot) {
  if (join_runs(&slot->tensor, tensor_in(frame, instruction, 0), instruction->reshape.runs))
    return true;
  if (!frame_clone(frame, slot, tensor_in(frame, instruction, 0), NULL, instruction->on_host))
    return false;
  NpuTensor dense = slot->tensor;
  return join_runs(&slot->tensor, &dense, instruction->reshape.runs);
}

static bool run_slice(Frame *frame, const Instruction *instruction, NpuTensor *to) {
  const NpuTensor *from = tensor_in(frame, instruction, 0);
  const Window *window = instruction->slice.window;
  int64_t sizes[NPU_MAX_RANK], offset = 0;
  fill_sizes(frame, instruction, 1, window->rank, window->sizes, sizes);
  memcpy(to, from, offsetof(NpuTensor, rank));
  to->rank = 0;
  for (int dim = 0; dim < window->rank; dim++) {
    int64_t first = window->offsets[dim], last = first + (sizes[dim] - 1) * window->strides[dim];
    if (sizes[dim] < 0 ||
        (sizes[dim] && (min64(first, last) < 0 || max64(first, last) >= from->sizes[dim])))
      return STOP(frame, "the slice leaves dimension %d, of size %" PRId64, dim, from->sizes[dim]);
    offset += first * from->strides[dim];
    if (instruction->slice.kept_dims & 1U << dim) {
      to->sizes[to->rank] = sizes[dim];
      to->strides[to->rank++] = from->strides[dim] * window->strides[dim];
    }
  }
  if (tensor_elements(to))
    to->data = (char *)to->data + offset * TYPES[to->type].bytes;
  return true;
}

static bool is_long_work(const NpuTensor *const *tensors, int count) {
  int64_t elements = 0;
  for (int i = 0; i < count; i++)
    elements += min64(tensor_elements(tensors[i]), LEAST_ELEMENTS_OF_LONG_WORK);
  return elements >= LEAST_ELEMENTS_OF_LONG_WORK;
}

// The destinations are the last arguments.
static bool writes_nothing(const Launch *launch, const NpuTensor *const *arguments) {
  for (int i = 1; i <= launch->kernel->loop->outputs.count; i++)
    if (tensor_elements(arguments[launch->arguments.count - i]))
      return false;
  return true;
}

static bool announce_stores(Frame *frame, const Instruction *instruction) {
  const NpuDevice *device = frame->device;
  for (int i = 0; device->host && i < instruction->stored.count; i++) {
    void *owner = frame->slots[instruction->stored.items[i]].tensor.owner;
    if (!device->host->willWrite(device->self, owner))
      return STOP(frame, "the host refuses a store");
  }
  return true;
}

static bool run_launch(Frame *frame, const Instruction *instruction) {
  const NpuDevice *device = frame->device;
  const Launch *launch = &instruction->launch;
  bool on_device = device->launch && launch->number >= 0;
  const Ints *slots = on_device ? &launch->arguments : &instruction->operands;
  const NpuTensor *tensors[slots->count + 1];
  for (int i = 0; i < slots->count; i++)
    tensors[i] = &frame->slots[slots->items[i]].tensor;
  if (on_device)
    return writes_nothing(launch, tensors) ||
           device->launch(device->self, launch->number, tensors, slots->count) ||
           STOP(frame, "the device could not launch a kernel");
  if (device->host && is_long_work(tensors, slots->count))
    device->host->willWork(device->self);
  const char *error = cpu_launch(launch->kernel, tensors, launch->may_overlap);
  return !error || STOP(frame, "%s", error);
}

static bool run_watched_launch(Frame *frame, const Instruction *instruction) {
  const NpuDevice *device = frame->device;
  const Ints *slots = &instruction->launch.arguments;
  const NpuTensor *tensors[slots->count + 1];
  for (int i = 0; i < slots->count; i++)
    tensors[i] = &frame->slots[slots->items[i]].tensor;
  bool skips = false;
  if (!device->willLaunch(device->self, instruction->launch.number, tensors, slots->count, &skips))
    return STOP(frame, "the device stopped a launch");
  return skips || (run_launch(frame, instruction) &&
                   (device->didLaunch(device->self) || STOP(frame, "the device stopped the run")));
}

static bool run_product(Frame *frame, const Instruction *instruction) {
  const NpuTensor *tensors[PRODUCT_OPERANDS];
  for (int i = 0; i < PRODUCT_OPERANDS; i++)
    tensors[i] = tensor_in(frame, instruction, i);
  const char *error = product_run(instruction->product, tensors);
  return !error || STOP(frame, "%s", error);
}

static bool execute(Frame *frame, const Instruction *instruction) {
  Slot *slot = &frame->slots[max64(instruction->result, 0)];
  frame->where = instruction->where;
  switch (instruction->action) {
  case DO_CONSTANT:
    tensor_assign(&slot->tensor, instruction->constant);
    return true;
  case DO_COMPUTE:
    return compute(frame, instruction, slot);
  case DO_SIZE:
    return set_scalar(slot, NPU_INDEX,
                      (Bits)tensor_in(frame, instruction, 0)->sizes[instruction->dim]);
  case DO_ITEM:
    return set_scalar(slot, tensor_in(frame, instruction, 0)->type,
                      scalar_in(frame, instruction, 0));
  case DO_ASSERT:
    return check(frame, instruction);
  case DO_ALLOCATE:
    return run_allocate(frame, instruction, slot);
  case DO_EXPAND:
    return run_expand(frame, instruction, &slot->tensor);
  case DO_COLLAPSE:
    return run_collapse(frame, instruction, slot);
  case DO_SLICE:
    return run_slice(frame, instruction, &slot->tensor);
  case DO_VIEW:
    return run_view(frame, instruction, slot);
  case DO_COPY:
    return announce_stores(frame, instruction) &&
           frame_copy(frame, tensor_in(frame, instruction, 1), tensor_in(frame, instruction, 0));
  case DO_TRANSFER:
    if (frame->device->launch)
      return frame_clone(frame, slot, tensor_in(frame, instruction, 0), NULL, instruction->on_host);
    tensor_assign(&slot->tensor, tensor_in(frame, instruction, 0));
    return true;
  case DO_LEND:
    return run_lend(frame, instruction, slot);
  case DO_OBJECT:
    return run_object(frame, instruction, slot);
  case DO_LAUNCH:
    return announce_stores(frame, instruction) &&
           (frame->device->willLaunch ? run_watched_launch : run_launch)(frame, instruction);
  case DO_PRODUCT:
    return run_product(frame, instruction);
  case DO_CALL:
    return run_call(frame, instruction);
  default:
    release_slot(frame, slot);
    return true;
  }
}

static bool give_result(Frame *frame, const PlanResult *planned, NpuTensor *result) {
  const NpuTensor *value = &frame->slots[planned->slot].tensor;
  if (planned->is_object && frame->device->host) {
    frame->device->host->retain(frame->device->self, value->owner);
    tensor_assign(result, value);
    return true;
  }
  Slot *buffer = planned->buffer == NO_SLOT ? NULL : &frame->slots[planned->buffer], copied;
  if (buffer && buffer->owns && buffer->tensor.owner == value->owner) {
    tensor_assign(result, value);
    buffer->owns = false;
    return true;
  }
  bool ok = frame_clone(frame, &copied, value, planned->layout.order, planned->on_host);
  if (ok)
    tensor_assign(result, &copied.tensor);
  else
    release_slot(frame, &copied);
  return ok;
}

bool plan_run(const Plan *plan, const NpuTensor *arguments, int count, NpuTensor *results,
              const NpuDevice *device, char **message) {
  static const NpuDevice cpu = {0};
  Slot local[SLOTS_ON_STACK];
  Frame frame = {
      plan->slot_count <= SLOTS_ON_STACK ? local : malloc(sizeof(Slot) * (size_t)plan->slot_count),
      device ? device : &cpu, NULL, message};
  bool takes_arguments = frame.device->givesArguments;
  if (!frame.slots) {
    for (int i = 0; takes_arguments && i < count; i++)
      if (arguments[i].owner)
        frame_release(&frame, arguments[i].owner);
    return STOP(&frame, "out of memory");
  }
  FOR_EACH (slot, plan->owners)
    frame.slots[*slot].owns = false;
  for (int i = 0; i < count; i++) {
    tensor_assign(&frame.slots[i].tensor, &arguments[i]);
    frame.slots[i].owns = takes_arguments && arguments[i].owner;
  }
  bool ok = true;
  for (int i = 0; ok && i < plan->instructions.count; i++)
    ok = execute(&frame, &plan->instructions.items[i]);
  int given = 0;
  while (ok && given < plan->results.count &&
         (ok = give_result(&frame, &plan->results.items[given], &results[given])))
    given++;
  while (!ok && given)
    frame_release(&frame, results[--given].owner);
  FOR_EACH (slot, plan->owners)
    release_slot(&frame, &frame.slots[*slot]);
  if (frame.slots != local)
    free(frame.slots);
  return ok;
}

// NOLINTEND(clang-analyzer-core.uninitialized.*,clang-analyzer-unix.Malloc)
