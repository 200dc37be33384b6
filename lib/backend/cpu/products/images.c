#include "backend/cpu/products/images.h"

#include "backend/cpu/block_copy.h"
#include "backend/cpu/memory.h"
#include "backend/cpu/nest.h"

#include <string.h>

static const int CHANNELS_LAST[] = {ITEM, Y, X, CHANNEL};

bool is_channels_last(const NpuTensor *image) {
  int64_t expected = 1;
  for (int i = IMAGE_RANK; i-- > 0; expected *= image->sizes[CHANNELS_LAST[i]])
    if (image->sizes[CHANNELS_LAST[i]] > 1 && image->strides[CHANNELS_LAST[i]] != expected)
      return false;
  return true;
}

static NpuTensor laid_out(NpuTensor image, bool allocates) {
  int64_t bytes = tensor_lay_out(&image, CHANNELS_LAST);
  image.owner = NULL;
  if (allocates)
    image.data = image.owner = bytes < 0 ? NULL : memory_allocate_plainly((size_t)bytes);
  return image;
}

static bool has_even_pixels(const NpuTensor *image) {
  return image->strides[Y] == image->sizes[X] * image->strides[X];
}

static Block pixels_from(const NpuTensor *image, int64_t item, int64_t pixel) {
  int64_t width = image->sizes[X];
  return (Block){pixel_at(image, item, pixel / width, pixel % width), image_step(image, X),
                 image_step(image, CHANNEL)};
}

static Block reversed(Block block, int64_t rows) {
  return (Block){block.data + (rows - 1) * block.row_step, -block.row_step, block.column_step};
}

// A mirrored source is read forwards, since only that can be transposed in vectors.
static void copy_run(Block to, Block from, int64_t pixels, const NpuTensor *source) {
  bool is_mirrored = from.row_step < 0;
  block_copy(is_mirrored ? reversed(to, pixels) : to, is_mirrored ? reversed(from, pixels) : from,
             pixels, source->sizes[CHANNEL], TYPES[source->type].bytes);
}

// The sizes are those of `from`.
static void copy_pixels(const NpuTensor *to, const NpuTensor *from) {
  enum { MOST_AT_ONCE = 256 };
  int64_t pixels = from->sizes[Y] * from->sizes[X];
  int64_t run = has_even_pixels(to) && has_even_pixels(from) ? MOST_AT_ONCE : from->sizes[X];
#pragma omp parallel for collapse(2) if (threads_for(tensor_elements(from), 8) > 1)
  for (int64_t item = 0; item < from->sizes[ITEM]; item++)
    for (int64_t pixel = 0; pixel < pixels; pixel += run)
      copy_run(pixels_from(to, item, pixel), pixels_from(from, item, pixel),
               min64(run, pixels - pixel), from);
}

static void clear_borders(const NpuTensor *image, const int64_t padding[2], bool clears_all) {
  size_t row = (size_t)image_step(image, Y), side = (size_t)(padding[1] * image_step(image, X));
  for (int64_t item = 0; item < image->sizes[ITEM]; item++)
    for (int64_t y = 0; y < image->sizes[Y]; y++) {
      char *start = pixel_at(image, item, y, 0);
      bool is_border = clears_all || y < padding[0] || y >= image->sizes[Y] - padding[0];
      memset(start, 0, is_border ? row : side);
      memset(start + row - side, 0, side);
    }
}

NpuTensor image_place(const NpuTensor *image) { return laid_out(*image, !is_channels_last(image)); }

NpuTensor image_gather(const NpuTensor *image, const int64_t padding[2], int64_t unit) {
  NpuTensor whole = *image;
  whole.sizes[CHANNEL] = ceil_div(image->sizes[CHANNEL], unit) * unit;
  whole.sizes[Y] += 2 * padding[0];
  whole.sizes[X] += 2 * padding[1];
  whole =
      laid_out(whole, tensor_elements(&whole) > tensor_elements(image) || !is_channels_last(image));
  if (!whole.owner)
    return whole;
  clear_borders(&whole, padding, whole.sizes[CHANNEL] > image->sizes[CHANNEL]);
  NpuTensor inside = whole;
  inside.data = pixel_at(&whole, 0, padding[0], padding[1]);
  inside.sizes[X] = image->sizes[X];
  copy_pixels(&inside, image);
  return whole;
}

void image_deliver(const NpuTensor *image, const NpuTensor *place) {
  if (place->owner)
    copy_pixels(image, place);
  npuRelease(place->owner);
}
