#include "runtime/plan.h"

#include "backend/cpu/memory.h"
#include "backend/cpu/tensors.h"

#include <inttypes.h>
#include <stdlib.h>

// The analyzer cannot see that a plan fills each slot before it reads it.
// NOLINTBEGIN(clang-analyzer-core.uninitialized.*,clang-analyzer-unix.Malloc)

enum { SLOTS_ON_STACK = 48 };

typedef struct {
  NpuTensor tensor;
  Bits scalar; // What `tensor` points at, if the plan computed it.
  bool owns;
} Slot;

typedef struct {
  Slot *slots;
  const NpuDevice *device;
  const char *where;
  char **message;
} Frame;

static bool stop_with(Frame *frame, char *message) {
  *frame->message = message;
  return false;
}
#define STOP(frame, ...) stop_with(frame, error_message((frame)->where, __VA_ARGS__))

static NpuTensor *tensor_in(const Frame *frame, const Instruction *instruction, int operand) {
  return &frame->slots[instruction->operands.items[operand]].tensor;
}

static Bits scalar_in(const Frame *frame, const Instruction *instruction, int operand) {
  const NpuTensor *tensor = tensor_in(frame, instruction, operand);
  return TYPES[tensor->type].bytes == sizeof(Bits) ? *(const Bits *)tensor->data
                                                   : bits_load(tensor->type, tensor->data);
}

static bool set_scalar(Slot *slot, NpuType type, Bits bits) {
  slot->scalar = bits;
  slot->tensor.data = &slot->scalar;
  slot->tensor.owner = NULL;
  slot->tensor.type = type;
  slot->tensor.rank = 0;
  return true;
}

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

static bool allocate(Frame *frame, NpuTensor *tensor, const int *order, bool on_host) {
  int64_t bytes = tensor_lay_out(tensor, order);
  if (bytes < 0)
    return STOP(frame, "cannot allocate a tensor: a size is negative, or their product overflows");
  const NpuDevice *device = frame->device;
  if (!device->allocate && (tensor->data = tensor->owner = memory_allocate((size_t)bytes)))
    return true;
  if (device->allocate && device->allocate(device->self, tensor, on_host)) {
    if (on_host || !device->launch)
      memory_advise_huge(tensor->data, (size_t)bytes);
    return true;
  }
  return STOP(frame, "out of memory for a tensor of %" PRId64 " bytes", bytes);
}

static void release(const Frame *frame, void *owner) {
  if (frame->device->release)
    frame->device->release(frame->device->self, owner);
  else
    npuRelease(owner);
}

static void release_slot(const Frame *frame, Slot *slot) {
  if (slot->owns)
    release(frame, slot->tensor.owner);
  slot->owns = false;
}

static void fill_sizes(const Frame *frame, const Instruction *instruction, int next, int rank,
                       const int64_t *known, int64_t *sizes) {
  for (int dim = 0; dim < rank; dim++)
    sizes[dim] =
        known[dim] == DYNAMIC ? (int64_t)scalar_in(frame, instruction, next++) : known[dim];
}

// `to` has its sizes. Fails if those of a run do not multiply to the size that they split.
static bool expand(NpuTensor *to, const NpuTensor *from, const Runs *runs) {
  memcpy(to, from, offsetof(NpuTensor, rank));
  for (int dim = 0; !runs->rank && dim < to->rank; dim++)
    to->strides[dim] = 1;
  for (int run = 0; run < runs->rank; run++) {
    int64_t count = 1;
    for (int dim = runs->ends[run]; dim-- > (run ? runs->ends[run - 1] : 0);) {
      to->strides[dim] = from->strides[run] * count;
      if (to->sizes[dim] < 0 || __builtin_mul_overflow(count, to->sizes[dim], &count))
        return false;
    }
    if (count != from->sizes[run])
      return false;
  }
  return true;
}

// Sets the sizes, which are -1 where they overflow. Fails if no strides can describe the result.
static bool collapse(NpuTensor *to, const NpuTensor *from, const Runs *runs) {
  bool is_view = true, is_empty = false;
  memcpy(to, from, offsetof(NpuTensor, rank));
  to->rank = runs->rank;
  for (int run = 0; run < runs->rank; run++) {
    int64_t count = 1, stride = 1;
    for (int dim = runs->ends[run]; count >= 0 && dim-- > (run ? runs->ends[run - 1] : 0);) {
      stride = count == 1 ? from->strides[dim] : stride;
      is_view &= from->sizes[dim] == 1 || from->strides[dim] == stride * count;
      if (from->sizes[dim] < 0 || __builtin_mul_overflow(count, from->sizes[dim], &count))
        count = -1;
    }
    to->sizes[run] = count;
    to->strides[run] = stride;
    is_empty |= count == 0;
  }
  return is_view || is_empty;
}

static bool run_allocate(Frame *frame, const Instruction *instruction, Slot *slot) {
  NpuTensor *tensor = &slot->tensor, joined;
  const Runs *layout = instruction->runs;
  tensor->type = instruction->tensor->type;
  tensor->rank = instruction->tensor->rank;
  fill_sizes(frame, instruction, 0, tensor->rank, instruction->tensor->sizes, tensor->sizes);
  if (!layout || layout->rank == tensor->rank)
    return slot->owns =
               allocate(frame, tensor, layout ? layout->order : NULL, instruction->on_host);
  memset(tensor->strides, 0, sizeof tensor->strides);
  collapse(&joined, tensor, layout);
  slot->owns = allocate(frame, &joined, layout->order, instruction->on_host);
  return slot->owns && expand(tensor, &joined, layout);
}

static bool copy(Frame *frame, const NpuTensor *to, const NpuTensor *from) {
  if (memcmp(to->sizes, from->sizes, sizeof(int64_t) * (size_t)to->rank) != 0)
    return STOP(frame, "the tensor and its destination differ in size");
  if (frame->device->copy && to->owner)
    return frame->device->copy(frame->device->self, to, from) ||
           STOP(frame, "the device could not copy a tensor");
  NpuTensor between = {0};
  if (spans_overlap(tensor_span(to), tensor_span(from))) {
    tensor_assign(&between, from);
    if (!tensor_allocate(&between))
      return STOP(frame, "out of memory");
    tensor_copy(&between, from);
    from = &between;
  }
  tensor_copy(to, from);
  npuRelease(between.owner);
  return true;
}

static bool clone(Frame *frame, Slot *to, const NpuTensor *from, const int *order, bool on_host) {
  tensor_assign(&to->tensor, from);
  return (to->owns = allocate(frame, &to->tensor, order, on_host)) &&
         copy(frame, &to->tensor, from);
}

static bool run_collapse(Frame *frame, const Instruction *instruction, Slot *slot) {
  if (collapse(&slot->tensor, tensor_in(frame, instruction, 0), instruction->runs))
    return true;
  if (!clone(frame, slot, tensor_in(frame, instruction, 0), NULL, instruction->on_host))
    return false;
  NpuTensor dense = slot->tensor;
  return collapse(&slot->tensor, &dense, instruction->runs);
}

static bool run_slice(Frame *frame, const Instruction *instruction, NpuTensor *to) {
  const NpuTensor *from = tensor_in(frame, instruction, 0);
  const Window *window = instruction->window;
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
    if (instruction->kept_dims & 1U << dim) {
      to->sizes[to->rank] = sizes[dim];
      to->strides[to->rank++] = from->strides[dim] * window->strides[dim];
    }
  }
  if (tensor_elements(to))
    to->data = (char *)to->data + offset * TYPES[to->type].bytes;
  return true;
}

static bool launch(Frame *frame, const Instruction *instruction) {
  bool on_device = frame->device->launch && instruction->kernel_number >= 0;
  const Ints *slots = on_device ? &instruction->arguments : &instruction->operands;
  const NpuTensor *tensors[slots->count];
  for (int i = 0; i < slots->count; i++)
    tensors[i] = &frame->slots[slots->items[i]].tensor;
  if (on_device)
    return !tensor_elements(tensors[slots->count - 1]) ||
           frame->device->launch(frame->device->self, instruction->kernel_number, tensors,
                                 slots->count) ||
           STOP(frame, "the device could not launch a kernel");
  const char *error = cpu_launch(instruction->kernel, tensors, instruction->may_overlap);
  return !error || STOP(frame, "%s", error);
}

static bool execute(Frame *frame, const Instruction *instruction) {
  Slot *slot = &frame->slots[max64(instruction->result, 0)];
  frame->where = instruction->where;
  switch (instruction->action) {
  case DO_CONSTANT:
    tensor_assign(&slot->tensor, instruction->tensor);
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
    slot->tensor.rank = instruction->tensor->rank;
    fill_sizes(frame, instruction, 1, slot->tensor.rank, instruction->tensor->sizes,
               slot->tensor.sizes);
    return expand(&slot->tensor, tensor_in(frame, instruction, 0), instruction->runs) ||
           STOP(frame, "the reshape changes the number of elements");
  case DO_COLLAPSE:
    return run_collapse(frame, instruction, slot);
  case DO_SLICE:
    return run_slice(frame, instruction, &slot->tensor);
  case DO_COPY:
    return copy(frame, tensor_in(frame, instruction, 1), tensor_in(frame, instruction, 0));
  case DO_TRANSFER:
    if (frame->device->launch)
      return clone(frame, slot, tensor_in(frame, instruction, 0), NULL, instruction->on_host);
    tensor_assign(&slot->tensor, tensor_in(frame, instruction, 0));
    return true;
  case DO_LAUNCH:
    return launch(frame, instruction);
  default:
    release_slot(frame, slot);
    return true;
  }
}

static bool give_result(Frame *frame, const PlanResult *planned, NpuTensor *result) {
  const NpuTensor *value = &frame->slots[planned->slot].tensor;
  Slot *buffer = planned->buffer < 0 ? NULL : &frame->slots[planned->buffer], copied;
  if (buffer && buffer->owns && buffer->tensor.owner == value->owner) {
    tensor_assign(result, value);
    buffer->owns = false;
    return true;
  }
  bool ok = clone(frame, &copied, value, planned->layout.order, planned->on_host);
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
  if (!frame.slots)
    return STOP(&frame, "out of memory");
  for (int i = 0; i < count; i++)
    tensor_assign(&frame.slots[i].tensor, &arguments[i]);
  FOR_EACH (slot, plan->owners)
    frame.slots[*slot].owns = false;

  bool ok = true;
  for (int i = 0; ok && i < plan->instructions.count; i++)
    ok = execute(&frame, &plan->instructions.items[i]);
  int given = 0;
  while (ok && given < plan->results.count &&
         (ok = give_result(&frame, &plan->results.items[given], &results[given])))
    given++;
  while (!ok && given)
    release(&frame, results[--given].owner);
  FOR_EACH (slot, plan->owners)
    release_slot(&frame, &frame.slots[*slot]);
  if (frame.slots != local)
    free(frame.slots);
  return ok;
}

// NOLINTEND(clang-analyzer-core.uninitialized.*,clang-analyzer-unix.Malloc)
