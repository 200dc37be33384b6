// Winograd's F(2x2, 3x3). Each square of 2 by 2 results comes from a patch of 4 by 4 pixels. Sums
// and differences turn the patches, and the filters, into 16 matrices each; those are multiplied in
// pairs; and more sums give the squares. The only factors are 1 and 1/2, so unlike its larger
// relatives it is as exact as a plain sum.
#ifdef __x86_64__
#include "backend/cpu/products/winograd.h"

#include "backend/cpu/products/images.h"
#include "backend/cpu/products/shares.h"

#include <stdatomic.h>

enum { SIDE = 4, POINTS = SIDE * SIDE, TAPS = 9, FETCH_AHEAD = 4 };
enum { MOST_SQUARES = 18 * TILE_ROWS, CHANNELS_AT_ONCE = 64 };

typedef struct {
  const NpuConvolution *given;
  int64_t down, across; // Squares of one image.
  atomic_bool *is_finite;
} Squares;

// What follows a thread's Scratch. The spare vectors keep the points out of one cache set.
typedef struct {
  Vector filters[POINTS][CHANNELS_AT_ONCE * PANEL_VECTORS + 1];
  Vector products[POINTS][MOST_SQUARES * PANEL_VECTORS + 1];
  // For each CHANNELS_AT_ONCE channels.
  Vector patches[][POINTS][MOST_SQUARES * CHANNELS_AT_ONCE / LANES + 1];
} Matrices;

typedef struct {
  int64_t item, y, x;
} Corner;

static Corner corner_of(const Squares *squares, int64_t square) {
  int64_t line = square / squares->across;
  return (Corner){line / squares->down, line % squares->down * 2, square % squares->across * 2};
}

SPECIALIZED void spread_pixels(Vector *v, int64_t step) {
  Vector a = v[0], b = v[step], c = v[2 * step], d = v[3 * step];
  v[0] = a - c;
  v[step] = b + c;
  v[2 * step] = c - b;
  v[3 * step] = b - d;
}

SPECIALIZED void spread_taps(Vector *v, int64_t step) {
  Vector a = v[0], b = v[step], c = v[2 * step];
  v[step] = (a + c + b) * 0.5F;
  v[2 * step] = (a + c - b) * 0.5F;
  v[3 * step] = c;
}

SPECIALIZED void collect(Vector *v, int64_t step) {
  Vector b = v[step], c = v[2 * step];
  v[0] += b + c;
  v[step] = b - c - v[3 * step];
}

AVX512 static void transform_patch(const NpuConvolution *given, Corner at, int64_t row,
                                   Matrices *matrices) {
  const NpuTensor *image = given->image;
  int64_t top = at.y - given->padding[0], left = at.x - given->padding[1];
  int64_t y_step = image->strides[Y], x_step = image->strides[X], depth = image->sizes[CHANNEL];
  const float *corner = (const float *)pixel_at(image, at.item, top, left);
  bool has_row[SIDE], has_column[SIDE];
  FOR_UNROLLED (i, SIDE) {
    has_row[i] = top + i >= 0 && top + i < image->sizes[Y];
    has_column[i] = left + i >= 0 && left + i < image->sizes[X];
  }
  for (int64_t channel = 0; channel < depth; channel += LANES) {
    __mmask16 lanes = (__mmask16)first_lanes(depth - channel);
    Vector v[POINTS];
    FOR_UNROLLED (i, POINTS) {
      const float *pixel = corner + i / SIDE * y_step + i % SIDE * x_step + channel;
      if (i / SIDE >= 2 && i % SIDE >= 2) // No patch before it has these pixels.
        _mm_prefetch(pixel + FETCH_AHEAD * x_step, _MM_HINT_T0);
      v[i] = has_row[i / SIDE] && has_column[i % SIDE] ? _mm512_maskz_loadu_ps(lanes, pixel)
                                                       : _mm512_setzero_ps();
    }
    FOR_UNROLLED (i, SIDE)
      spread_pixels(v + i, SIDE);
    FOR_UNROLLED (i, SIDE)
      spread_pixels(v + i * SIDE, 1);
    int64_t place = (row * CHANNELS_AT_ONCE + channel % CHANNELS_AT_ONCE) / LANES;
    FOR_UNROLLED (i, POINTS)
      matrices->patches[channel / CHANNELS_AT_ONCE][i][place] = v[i];
  }
}

// Each tap of one channel, for the filters from `first` on.
SPECIALIZED void load_taps(const NpuTensor *weight, int64_t first, int64_t channel,
                           Vector taps[LANES]) {
  const float *at =
      (const float *)pixel_at(weight, first, 0, 0) + channel * weight->strides[CHANNEL];
  int64_t count = weight->sizes[ITEM] - first, step = weight->strides[ITEM], x = weight->strides[X];
  if (count < LANES || (x != 1 && x != -1) || weight->strides[Y] != 3 * x) {
    for (int64_t tap = 0; tap < TAPS; tap++)
      for (int64_t lane = 0; lane < LANES; lane++)
        taps[tap][lane] =
            lane < count ? at[lane * step + tap / 3 * weight->strides[Y] + tap % 3 * x] : 0;
    return;
  }
  Vector v[LANES];
  FOR_UNROLLED (i, LANES)
    v[i] = _mm512_maskz_loadu_ps((1 << TAPS) - 1, at + i * step - (x < 0 ? TAPS - 1 : 0));
  transpose_words(v);
  FOR_UNROLLED (tap, TAPS)
    taps[tap] = x < 0 ? v[TAPS - 1 - tap] : v[tap];
}

// Fetches as much as one load_taps reads, some calls ahead. The weight's memory runs either along
// its channels or, for a gradient, along its filters.
SPECIALIZED void fetch_taps(const NpuTensor *weight, int64_t first, int64_t channel, int64_t c) {
  enum { RUNS = CHANNELS_AT_ONCE / LANES };
  bool by_channels = weight->strides[CHANNEL] < weight->strides[ITEM];
  int64_t filter = by_channels ? first + LANES + c / RUNS : first;
  channel += by_channels ? c % RUNS * LANES : c + 2 * (int64_t)FETCH_AHEAD;
  const float *run = (const float *)weight->data + filter * weight->strides[ITEM] +
                     channel * weight->strides[CHANNEL];
  FOR_UNROLLED (i, TAPS)
    _mm_prefetch(run + i * LANES, _MM_HINT_T1);
}

AVX512 static void transform_filters(const NpuTensor *weight, int64_t first, int64_t channel,
                                     int64_t channels, Matrices *matrices) {
  for (int64_t part = 0; part < PANEL_VECTORS && first + part * LANES < weight->sizes[ITEM]; part++)
    for (int64_t c = 0; c < channels; c++) {
      Vector taps[LANES], v[POINTS];
      fetch_taps(weight, first + part * LANES, channel, c);
      load_taps(weight, first + part * LANES, channel + c, taps);
      FOR_UNROLLED (tap, TAPS)
        v[tap / 3 * SIDE + tap % 3] = taps[tap];
      FOR_UNROLLED (i, 3)
        spread_taps(v + i, SIDE);
      FOR_UNROLLED (i, SIDE)
        spread_taps(v + i * SIDE, 1);
      FOR_UNROLLED (i, POINTS)
        matrices->filters[i][c * PANEL_VECTORS + part] = v[i];
    }
}

// Returns whether all that it wrote is finite.
AVX512 static bool write_square(const NpuConvolution *given, Corner at, int64_t row, int64_t first,
                                const Matrices *matrices) {
  enum { NAN_OR_INFINITY = 0x99 };
  const NpuTensor *result = given->result;
  float *corner = (float *)pixel_at(result, at.item, at.y, at.x);
  int64_t y_step = result->strides[Y], x_step = result->strides[X];
  int64_t rows = result->sizes[Y] - at.y, columns = result->sizes[X] - at.x;
  __mmask16 is_special = 0;
  for (int64_t part = 0; part < PANEL_VECTORS; part++, first += LANES) {
    __mmask16 lanes = (__mmask16)first_lanes(result->sizes[CHANNEL] - first);
    if (!lanes)
      break;
    Vector v[POINTS], bias = _mm512_setzero_ps();
    if (given->bias)
      bias = _mm512_maskz_loadu_ps(lanes, (const float *)given->bias->data + first);
    FOR_UNROLLED (i, POINTS)
      v[i] = matrices->products[i][row * PANEL_VECTORS + part];
    FOR_UNROLLED (i, SIDE)
      collect(v + i, SIDE);
    FOR_UNROLLED (y, 2) {
      collect(v + y * SIDE, 1);
      FOR_UNROLLED (x, 2) {
        if (y >= rows || x >= columns)
          continue;
        is_special |= _mm512_mask_fpclass_ps_mask(lanes, v[y * SIDE + x], NAN_OR_INFINITY);
        float *pixel = corner + y * y_step + x * x_step + first;
        _mm_prefetch(pixel + FETCH_AHEAD * x_step, _MM_HINT_T0);
        _mm512_mask_storeu_ps(pixel, lanes, v[y * SIDE + x] + bias);
      }
    }
  }
  return !is_special;
}

static void multiply_points(int64_t rows, int64_t columns, int64_t channel, int64_t channels,
                            Scratch *scratch) {
  Matrices *matrices = (Matrices *)(scratch + 1);
  int64_t panel_step = (int64_t)PANEL_COLUMNS * WORD_BYTES;
  for (int i = 0; i < POINTS; i++) {
    Multiplication work = {
        .right = {(char *)matrices->filters[i], columns, channels, WORD_BYTES, panel_step},
        .result = {(char *)matrices->products[i], rows, columns, panel_step, WORD_BYTES}};
    if (channel)
      work.addend = work.result;
    const float *patches = (const float *)matrices->patches[channel / CHANNELS_AT_ONCE][i];
    for (int64_t row = 0; row < rows; row++)
      scratch->rows[row] = (const char *)(patches + row * CHANNELS_AT_ONCE);
    multiply_part(&work, (Part){0, rows, 0, columns}, scratch);
  }
}

// A thread then transforms the filters only once, so its parts can be small enough for the cache.
static bool has_one_panel(const NpuTensor *weight) {
  return weight->sizes[ITEM] <= PANEL_COLUMNS && weight->sizes[CHANNEL] <= CHANNELS_AT_ONCE;
}

static void convolve_part(const void *context, int64_t item, Part part, Scratch *scratch) {
  (void)item;
  const Squares *squares = context;
  const NpuConvolution *given = squares->given;
  Matrices *matrices = (Matrices *)(scratch + 1);
  for (int64_t row = 0; row < part.rows; row++)
    transform_patch(given, corner_of(squares, part.row + row), row, matrices);
  int64_t depth = given->image->sizes[CHANNEL];
  for (int64_t first = part.column; first < part.end_column; first += PANEL_COLUMNS) {
    for (int64_t channel = 0; channel < depth; channel += CHANNELS_AT_ONCE) {
      int64_t channels = min64(CHANNELS_AT_ONCE, depth - channel);
      if (scratch->is_new || !has_one_panel(given->weight))
        transform_filters(given->weight, first, channel, channels, matrices);
      multiply_points(part.rows, min64(PANEL_COLUMNS, part.end_column - first), channel, channels,
                      scratch);
    }
    for (int64_t row = 0; row < part.rows; row++)
      if (!write_square(given, corner_of(squares, part.row + row), row, first, matrices))
        *squares->is_finite = false;
  }
}

static int64_t count_squares(const NpuTensor *result) {
  return result->sizes[ITEM] * ceil_div(result->sizes[Y], 2) * ceil_div(result->sizes[X], 2);
}

// The transforms cost more than they save where one side of the matrices is short.
bool winograd_pays(const NpuConvolution *given) {
  const NpuTensor *weight = given->weight;
  bool applies = weight->type == NPU_F32;
  for (int i = 0; i < 2; i++)
    applies &= weight->sizes[Y + i] == 3 && given->stride[i] == 1 && given->dilation[i] == 1;
  return applies && min64(weight->sizes[ITEM], weight->sizes[CHANNEL]) >= 2 * (int64_t)LANES &&
         count_squares(given->result) >= LANES;
}

bool winograd_convolve(const NpuConvolution *given) {
  atomic_bool is_finite = true;
  const int64_t *sizes = given->result->sizes, depth = given->image->sizes[CHANNEL];
  Squares squares = {given, ceil_div(sizes[Y], 2), ceil_div(sizes[X], 2), &is_finite};
  size_t patch_bytes =
      sizeof((Matrices *)NULL)->patches[0] * (size_t)ceil_div(depth, CHANNELS_AT_ONCE);
  Shares shares = {.batch = 1,
                   .rows = count_squares(given->result),
                   .columns = sizes[CHANNEL],
                   .depth = POINTS * depth,
                   .most_rows = has_one_panel(given->weight) ? 4 * TILE_ROWS : MOST_SQUARES,
                   .extra_bytes = sizeof(Matrices) + patch_bytes,
                   .context = &squares,
                   .run = convolve_part};
  return run_shares(&shares) && is_finite;
}
#endif
