#include "runtime/frame.h"

#include "backend/cpu/memory.h"
#include "backend/cpu/tensors.h"

#include <inttypes.h>

bool frame_allocate(Frame *frame, NpuTensor *tensor, const int *order, bool on_host, bool is_kept) {
  int64_t bytes = tensor_lay_out(tensor, order);
  if (bytes < 0)
    return STOP(frame, "cannot allocate a tensor: a size is negative, or their product overflows");
  const NpuDevice *device = frame->device;
  if (!device->allocate && (tensor->data = tensor->owner = memory_allocate((size_t)bytes)))
    return true;
  bool (*allocate)(void *, NpuTensor *, bool) =
      device->host && !is_kept ? device->host->allocateTemporary : device->allocate;
  if (allocate && allocate(device->self, tensor, on_host)) {
    if (on_host || !device->launch)
      memory_advise_huge(tensor->data, (size_t)bytes);
    return true;
  }
  return STOP(frame, "out of memory for a tensor of %" PRId64 " bytes", bytes);
}

void frame_release(const Frame *frame, void *owner) {
  if (frame->device->release)
    frame->device->release(frame->device->self, owner);
  else
    npuRelease(owner);
}

bool frame_copy(Frame *frame, const NpuTensor *to, const NpuTensor *from) {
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

bool frame_clone(Frame *frame, Slot *to, const NpuTensor *from, const int *order, bool on_host) {
  tensor_assign(&to->tensor, from);
  return (to->owns = frame_allocate(frame, &to->tensor, order, on_host, true)) &&
         frame_copy(frame, &to->tensor, from);
}
