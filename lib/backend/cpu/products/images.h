// Images and filters, which are tensors of [item, channel, y, x], with the channels innermost.
#ifndef NPU_BACKEND_CPU_PRODUCTS_IMAGES_H
#define NPU_BACKEND_CPU_PRODUCTS_IMAGES_H

#include "backend/cpu/tensors.h"

enum { ITEM, CHANNEL, Y, X, IMAGE_RANK };

static inline int64_t image_step(const NpuTensor *image, int dim) {
  return image->strides[dim] * TYPES[image->type].bytes;
}
static inline char *pixel_at(const NpuTensor *image, int64_t item, int64_t y, int64_t x) {
  return (char *)image->data + item * image_step(image, ITEM) + y * image_step(image, Y) +
         x * image_step(image, X);
}
static inline int64_t pixel_count(const NpuTensor *image) {
  return image->sizes[ITEM] * image->sizes[Y] * image->sizes[X];
}

// Whether it is dense, with the channels innermost.
bool is_channels_last(const NpuTensor *image);

// Each gives the image itself if that serves, with no owner, and else new memory to release. The
// data is NULL if memory runs out.
//
// A place to compute the image in, from which image_deliver takes it.
NpuTensor image_place(const NpuTensor *image);
// Its contents, with `padding` zeros on each side, and zeros up to a multiple of `unit` channels.
NpuTensor image_gather(const NpuTensor *image, const int64_t padding[2], int64_t unit);

// Releases the place.
void image_deliver(const NpuTensor *image, const NpuTensor *place);

#endif
