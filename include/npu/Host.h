// A host, such as PyTorch, runs the npu.call ops of a function, and its objects own the memory.
#ifndef NPU_HOST_H
#define NPU_HOST_H

#include "npu/Tensor.h"

// Each function gets the `self` of the NpuDevice, whose `release` drops a reference to an object.
// One that returns false or NULL ends the run.
typedef struct {
  // Runs the call that has this `number`, and sets `results` to new references. An operand is its
  // `owner`, or else a number. With `mayStop`, all the stores before the call have been made.
  bool (*call)(void *self, int number, const NpuTensor *const *operands, int count, void **results,
               int resultCount, bool mayStop);
  // Describes the tensor that is `tensor->owner`. Unlike the rest, these two may fail and go on.
  bool (*describe)(void *self, NpuTensor *tensor);
  bool (*readNumber)(void *self, void *object, NpuType type, int64_t *bits);
  // A result of the last call is not of its declared type. Gives one that is.
  void *(*replaceResult)(void *self, int number, int position, void *object);
  // A result of the last call is not in its declared order. Kernels take it as it is. The position
  // -1 - n says that a call with unknown effects has given its operand n other strides.
  bool (*noteLayout)(void *self, int number, int position, const NpuTensor *tensor);
  // An object for a view of `tensor->owner`. If `isTracked`, it may be written or kept, so the host
  // must know it for a view.
  void *(*view)(void *self, const NpuTensor *tensor, bool isTracked);
  void (*retain)(void *self, void *object);
  // Whether nothing else refers to the object's memory, which a kernel may then write over.
  bool (*isSole)(void *self, void *object);
  bool (*willWrite)(void *self, void *object);
  // As the device's `allocate`, for memory that only kernels write and no call keeps.
  bool (*allocateTemporary)(void *self, NpuTensor *tensor, bool onHost);
  // The CPU is about to work for a while without the host.
  void (*willWork)(void *self);
} NpuHost;

#endif
