// A lane is a channel. A band of rows is first copied for one vector of channels, in f32 and with
// its padding, so that the loops over the taps need no conditions and stay in the nearest cache.
#ifdef __x86_64__
#include "backend/cpu/products/depthwise.h"

#include "backend/cpu/memory.h"
#include "backend/cpu/nest.h"
#include "backend/cpu/products/images.h"
#include "backend/cpu/products/words.h"

enum { RUN = 7, BAND_VECTORS = 640 }; // Most images are a multiple of 7 wide.

typedef struct {
  const NpuConvolution *given;
  int64_t rows, bands; // Of the result, in a band and in an image.
  int64_t width, taps;
} Plan;

typedef struct {
  int64_t item, y, rows, channel;
} Band;

static int64_t reach(const NpuConvolution *given, int axis, int64_t count) {
  return (count - 1) * given->stride[axis] +
         (given->weight->sizes[Y + axis] - 1) * given->dilation[axis] + 1;
}

static Plan plan_bands(const NpuConvolution *given) {
  const int64_t *sizes = given->result->sizes;
  int64_t width = reach(given, 1, ceil_div(sizes[X], RUN) * RUN);
  int64_t rows = max64((BAND_VECTORS / width - reach(given, 0, 1)) / given->stride[0] + 1, 4);
  rows = ceil_div(sizes[Y], ceil_div(sizes[Y], rows));
  return (Plan){given, rows, ceil_div(sizes[Y], rows), width,
                given->weight->sizes[Y] * given->weight->sizes[X]};
}

static Band band_at(const Plan *plan, int64_t number, int64_t channel) {
  int64_t y = number % plan->bands * plan->rows;
  return (Band){number / plan->bands, y, min64(plan->rows, plan->given->result->sizes[Y] - y),
                channel};
}

static int64_t band_vectors(const Plan *plan) {
  return reach(plan->given, 0, plan->rows) * plan->width;
}

// `rows` rows of `width` pixels from (top, left) on, with zeros outside the image.
AVX512 static void copy_band(const NpuTensor *image, Band band, int64_t top, int64_t left,
                             int64_t rows, int64_t width, Vector *to) {
  bool is_half = image->type == NPU_BF16;
  __mmask16 lanes = (__mmask16)first_lanes(image->sizes[CHANNEL] - band.channel);
  int64_t step = image_step(image, X), first = min64(max64(-left, 0), width);
  for (int64_t y = top; y < top + rows; y++, to += width) {
    int64_t end = y >= 0 && y < image->sizes[Y] ? min64(width, image->sizes[X] - left) : 0, x = 0;
    const char *row = pixel_at(image, band.item, y, left) + band.channel * element_bytes(is_half);
    for (; x < first; x++)
      to[x] = _mm512_setzero_ps();
    for (; x < end; x++) {
      _mm_prefetch(row + x * step + VECTOR_BYTES, _MM_HINT_T1);
      to[x] = load_numbers(row + x * step, lanes, is_half);
    }
    for (; x < width; x++)
      to[x] = _mm512_setzero_ps();
  }
}

static void copy_image(const Plan *plan, Band band, Vector *to) {
  const NpuConvolution *given = plan->given;
  copy_band(given->image, band, band.y * given->stride[0] - given->padding[0], -given->padding[1],
            reach(given, 0, band.rows), plan->width, to);
}

// `weights` is the weight as an image of one item.
SPECIALIZED void convolve_band(const Plan *plan, Band band, const NpuTensor *weights,
                               Vector *pixels, int64_t stride) {
  const NpuConvolution *given = plan->given;
  const NpuTensor *result = given->result;
  bool is_half = result->type == NPU_BF16;
  int64_t down = weights->sizes[Y], across = weights->sizes[X], width = result->sizes[X];
  int64_t offset = band.channel * element_bytes(is_half), step = image_step(result, X);
  int64_t tap_down = given->dilation[0] * plan->width, tap_across = given->dilation[1];
  Vector *taps = pixels + band_vectors(plan), bias = _mm512_setzero_ps();
  copy_image(plan, band, pixels);
  copy_band(weights, (Band){.channel = band.channel}, 0, 0, down, across, taps);
  __mmask16 lanes = (__mmask16)first_lanes(result->sizes[CHANNEL] - band.channel);
  if (given->bias)
    bias = load_numbers((const char *)given->bias->data + offset, lanes, is_half);
  for (int64_t y = 0; y < band.rows; y++) {
    char *row = pixel_at(result, band.item, band.y + y, 0) + offset;
    for (int64_t x = 0; x < width; x += RUN) {
      const Vector *corner = pixels + y * given->stride[0] * plan->width + x * stride, *tap = taps;
      Vector sums[RUN] = {0};
      for (int64_t i = 0; i < down; i++)
        for (int64_t j = 0; j < across; j++, tap++)
          FOR_UNROLLED (r, RUN)
            sums[r] =
                _mm512_fmadd_ps(*tap, corner[i * tap_down + j * tap_across + r * stride], sums[r]);
      FOR_UNROLLED (r, RUN)
        if (x + r < width)
          store_numbers(row + (x + r) * step, lanes, sums[r] + bias, is_half);
    }
  }
}

AVX512 static void convolve_channels(const Plan *plan, int64_t number, const NpuTensor *weights,
                                     Vector *pixels) {
  for (int64_t channel = 0; channel < weights->sizes[CHANNEL]; channel += LANES)
    if (plan->given->stride[1] == 1)
      convolve_band(plan, band_at(plan, number, channel), weights, pixels, 1);
    else
      convolve_band(plan, band_at(plan, number, channel), weights, pixels, plan->given->stride[1]);
}

static NpuTensor as_one_item(NpuTensor weight) {
  weight.sizes[CHANNEL] = weight.sizes[ITEM];
  weight.strides[CHANNEL] = weight.strides[ITEM];
  weight.sizes[ITEM] = 1;
  return weight;
}

static bool is_shared(const Plan *plan) {
  return threads_for(tensor_elements(plan->given->result), plan->taps) > 1;
}

bool depthwise_convolve(const NpuConvolution *given) {
  Plan plan = plan_bands(given);
  NpuTensor own = as_one_item(*given->weight), weights = image_gather(&own, (int64_t[2]){0}, 1);
  bool ok = true;
#pragma omp parallel reduction(&& : ok) if (is_shared(&plan))
  {
    Vector *pixels =
        memory_allocate_plainly((size_t)(band_vectors(&plan) + plan.taps) * VECTOR_BYTES);
    ok = pixels && weights.data;
#pragma omp for nowait
    for (int64_t number = 0; number < given->result->sizes[ITEM] * plan.bands; number++)
      if (ok)
        convolve_channels(&plan, number, &weights, pixels);
    npuRelease(pixels);
  }
  npuRelease(weights.owner);
  return ok;
}

AVX512 static Vector correlate_tap(const Plan *plan, int64_t rows, const Vector *pixels,
                                   const Vector *gradients) {
  const NpuConvolution *given = plan->given;
  int64_t width = given->result->sizes[X], stride = given->stride[1];
  Vector sums[RUN] = {0}, total = _mm512_setzero_ps();
  for (int64_t y = 0; y < rows; y++, pixels += given->stride[0] * plan->width, gradients += width) {
    int64_t x = 0;
    for (; x + RUN <= width; x += RUN)
      FOR_UNROLLED (r, RUN)
        sums[r] = _mm512_fmadd_ps(gradients[x + r], pixels[(x + r) * stride], sums[r]);
    for (; x < width; x++)
      total = _mm512_fmadd_ps(gradients[x], pixels[x * stride], total);
  }
  FOR_UNROLLED (r, RUN)
    total += sums[r];
  return total;
}

// One thread has all the pixels of a channel, so that no sum is split.
AVX512 static void correlate_channels(const Plan *plan, int64_t channel, const NpuTensor *weights,
                                      Vector *pixels) {
  const NpuConvolution *given = plan->given;
  int64_t across = weights->sizes[X], width = given->result->sizes[X];
  Vector *totals = pixels + band_vectors(plan), *gradients = totals + plan->taps;
  memset(totals, 0, (size_t)plan->taps * VECTOR_BYTES);
  for (int64_t number = 0; number < given->result->sizes[ITEM] * plan->bands; number++) {
    Band band = band_at(plan, number, channel);
    copy_image(plan, band, pixels);
    copy_band(given->result, band, band.y, 0, band.rows, width, gradients);
    for (int64_t i = 0; i < weights->sizes[Y]; i++)
      for (int64_t j = 0; j < across; j++)
        totals[i * across + j] += correlate_tap(
            plan, band.rows, pixels + i * given->dilation[0] * plan->width + j * given->dilation[1],
            gradients);
  }
  bool is_half = weights->type == NPU_BF16;
  for (int64_t tap = 0; tap < plan->taps; tap++)
    store_numbers(pixel_at(weights, 0, tap / across, tap % across) +
                      channel * element_bytes(is_half),
                  (__mmask16)first_lanes(weights->sizes[CHANNEL] - channel), totals[tap], is_half);
}

bool depthwise_correlate(const NpuConvolution *given) {
  Plan plan = plan_bands(given);
  NpuTensor own = as_one_item(*given->weight), weights = image_place(&own);
  int64_t vectors = band_vectors(&plan) + plan.taps + plan.rows * given->result->sizes[X];
  bool ok = true;
#pragma omp parallel reduction(&& : ok) if (is_shared(&plan))
  {
    Vector *pixels = memory_allocate_plainly((size_t)vectors * VECTOR_BYTES);
    ok = pixels && weights.data;
#pragma omp for nowait
    for (int64_t channel = 0; channel < weights.sizes[CHANNEL]; channel += LANES)
      if (ok)
        correlate_channels(&plan, channel, &weights, pixels);
    npuRelease(pixels);
  }
  image_deliver(&own, &weights);
  return ok;
}
#endif
