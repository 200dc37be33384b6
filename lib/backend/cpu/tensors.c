#include "backend/cpu/tensors.h"

#include "backend/cpu/block_copy.h"
#include "backend/cpu/memory.h"

#include <string.h>

void tensor_assign(NpuTensor *to, const NpuTensor *from) {
  memmove(to, from, offsetof(NpuTensor, sizes));
  for (int dim = 0; dim < from->rank; dim++) {
    to->sizes[dim] = from->sizes[dim];
    to->strides[dim] = from->strides[dim];
  }
}

int64_t tensor_lay_out(NpuTensor *tensor, const int *order) {
  int64_t stride = 1, bytes = TYPES[tensor->type].bytes;
  bool is_empty = false;
  for (int i = tensor->rank; i-- > 0;) {
    int dim = order ? order[i] : i;
    int64_t size = tensor->sizes[dim];
    tensor->strides[dim] = stride;
    is_empty |= size == 0;
    if (size < 0 || __builtin_mul_overflow(bytes, max64(size, 1), &bytes))
      return -1;
    stride *= max64(size, 1);
  }
  return is_empty ? 0 : bytes;
}

bool tensor_is_dense(const NpuTensor *tensor) {
  int64_t stride = 1;
  for (int dim = tensor->rank; dim-- > 0; stride *= tensor->sizes[dim])
    if (tensor->sizes[dim] != 1 && tensor->strides[dim] != stride)
      return tensor_elements(tensor) == 0;
  return true;
}

bool tensor_allocate(NpuTensor *tensor) {
  int64_t bytes = tensor_lay_out(tensor, NULL);
  tensor->data = tensor->owner = bytes < 0 ? NULL : memory_allocate((size_t)bytes);
  return tensor->data != NULL;
}

Span tensor_span(const NpuTensor *tensor) {
  int64_t bytes = TYPES[tensor->type].bytes, below = 0, above = bytes;
  for (int dim = 0; dim < tensor->rank; dim++) {
    if (tensor->sizes[dim] == 0)
      return (Span){NULL, NULL};
    int64_t reach = (tensor->sizes[dim] - 1) * tensor->strides[dim] * bytes;
    *(reach < 0 ? &below : &above) += reach;
  }
  return (Span){(const char *)tensor->data + below, (const char *)tensor->data + above};
}

static void copy_dims(const NpuTensor *to, const NpuTensor *from, int dim, char *to_data,
                      char *from_data) {
  int bytes = TYPES[to->type].bytes, left = to->rank - dim, last = to->rank - 1;
  if (left <= 2) {
    block_copy((Block){to_data, left == 2 ? to->strides[dim] * bytes : 0,
                       left ? to->strides[last] * bytes : 0},
               (Block){from_data, left == 2 ? from->strides[dim] * bytes : 0,
                       left ? from->strides[last] * bytes : 0},
               left == 2 ? to->sizes[dim] : 1, left ? to->sizes[last] : 1, bytes);
    return;
  }
  for (int64_t i = 0; i < to->sizes[dim]; i++)
    copy_dims(to, from, dim + 1, to_data + i * to->strides[dim] * bytes,
              from_data + i * from->strides[dim] * bytes);
}

void tensor_copy(const NpuTensor *to, const NpuTensor *from) {
  if (!tensor_elements(to))
    return;
  if (tensor_is_dense(to) && tensor_is_dense(from))
    memcpy(to->data, from->data, (size_t)(tensor_elements(to) * TYPES[to->type].bytes));
  else
    copy_dims(to, from, 0, to->data, from->data);
}
