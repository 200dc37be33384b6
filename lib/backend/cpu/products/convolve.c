// A convolution is a product whose left factor has a row for each pixel of the result: the window
// of the image that the pixel sees. The windows are read where they lie, through a table of
// offsets. The gradient of the weights is the same product with the roles of pixels and offsets
// exchanged.
#include "npu/Products.h"

#ifdef __x86_64__
#include "backend/cpu/memory.h"
#include "backend/cpu/products/depthwise.h"
#include "backend/cpu/products/images.h"
#include "backend/cpu/products/shares.h"
#include "backend/cpu/products/winograd.h"

static const int64_t NO_PADDING[2] = {0};

// The left factor's element (i, k) is `starts[i] + offsets[k]` bytes into the image.
typedef struct {
  Multiplication work;
  const int64_t *starts, *offsets;
} Windows;

static void multiply_windows(const void *context, int64_t item, Part part, Scratch *scratch) {
  (void)item;
  const Windows *windows = context;
  for (int64_t row = 0; row < part.rows; row++)
    scratch->rows[row] = windows->work.left.data + windows->starts[part.row + row];
  part.offsets = windows->offsets;
  multiply_part(&windows->work, part, scratch);
}

static bool run_windows(const Windows *windows) {
  return run_shares(&(Shares){.batch = 1,
                              .rows = windows->work.result.lines,
                              .columns = windows->work.right.lines,
                              .depth = windows->work.right.depth,
                              .most_rows = MOST_PART_ROWS,
                              .context = windows,
                              .run = multiply_windows});
}

// Every sum of a multiple of each step, with the last counting fastest. NULL if memory runs out.
static int64_t *list_offsets(const int64_t counts[3], const int64_t steps[3]) {
  int64_t *list =
      memory_allocate_plainly((size_t)(counts[0] * counts[1] * counts[2]) * sizeof *list);
  for (int64_t i = 0, *next = list; list && i < counts[0]; i++)
    for (int64_t j = 0; j < counts[1]; j++)
      for (int64_t k = 0; k < counts[2]; k++)
        *next++ = i * steps[0] + j * steps[1] + k * steps[2];
  return list;
}

static int64_t *list_pixels(const NpuConvolution *given, const NpuTensor *padded) {
  const int64_t *sizes = given->result->sizes;
  return list_offsets((int64_t[]){sizes[ITEM], sizes[Y], sizes[X]},
                      (int64_t[]){image_step(padded, ITEM),
                                  given->stride[0] * image_step(padded, Y),
                                  given->stride[1] * image_step(padded, X)});
}

// The words of a window, in the order of a filter that is channels-last or else contiguous.
static int64_t *list_words(const NpuConvolution *given, const NpuTensor *padded, bool is_last) {
  const int64_t *sizes = given->weight->sizes, words = image_step(padded, X) / WORD_BYTES;
  int64_t y = given->dilation[0] * image_step(padded, Y),
          x = given->dilation[1] * image_step(padded, X);
  return is_last
             ? list_offsets((int64_t[]){sizes[Y], sizes[X], words}, (int64_t[]){y, x, WORD_BYTES})
             : list_offsets((int64_t[]){words, sizes[Y], sizes[X]}, (int64_t[]){WORD_BYTES, y, x});
}

static int64_t filter_size(const NpuTensor *weight) {
  return tensor_elements(weight) / weight->sizes[ITEM];
}

static Lines dense_lines(const NpuTensor *x, int64_t lines) {
  int64_t depth = tensor_elements(x) / lines, bytes = TYPES[x->type].bytes;
  return (Lines){x->data, lines, depth, depth * bytes, bytes, x->type == NPU_BF16};
}

// The image is padded, and the result channels-last.
static bool convolve_directly(const NpuConvolution *given) {
  NpuTensor weight = *given->weight;
  weight.owner = NULL;
  bool is_last = weight.type != NPU_F32 || !tensor_is_dense(&weight);
  if (is_last)
    weight = image_gather(&weight, NO_PADDING, per_word(weight.type == NPU_BF16));
  int64_t *pixels = list_pixels(given, given->image),
          *words = list_words(given, given->image, is_last);
  Windows windows = {{.left = {given->image->data},
                      .right = dense_lines(&weight, weight.sizes[ITEM]),
                      .result = dense_lines(given->result, pixel_count(given->result)),
                      .addend = {given->bias ? given->bias->data : NULL}},
                     pixels,
                     words};
  bool ok = weight.data && pixels && words && run_windows(&windows);
  npuRelease(weight.owner);
  npuRelease(pixels);
  npuRelease(words);
  return ok;
}

static bool is_pointwise(const NpuConvolution *given) {
  bool is = true;
  for (int i = 0; i < 2; i++)
    is &= given->weight->sizes[Y + i] == 1 && given->stride[i] == 1 && given->padding[i] == 0;
  return is;
}

static NpuTensor matrix_of(const NpuTensor *x, int64_t rows, int64_t columns, int64_t row_stride,
                           int64_t column_stride) {
  return (NpuTensor){x->data, NULL, x->type, 2, {rows, columns}, {row_stride, column_stride}};
}

static NpuTensor pixel_rows(const NpuTensor *last) {
  return matrix_of(last, pixel_count(last), last->sizes[CHANNEL], last->sizes[CHANNEL], 1);
}

static NpuTensor turned(NpuTensor x) {
  return matrix_of(&x, x.sizes[1], x.sizes[0], x.strides[1], x.strides[0]);
}

static NpuTensor filter_rows(const NpuTensor *weight) {
  return matrix_of(weight, weight->sizes[ITEM], weight->sizes[CHANNEL], weight->strides[ITEM],
                   weight->strides[CHANNEL]);
}

static bool convolve_pointwise(const NpuConvolution *given) {
  NpuTensor result = pixel_rows(given->result), image = pixel_rows(given->image);
  NpuTensor weight = turned(filter_rows(given->weight));
  return npuMultiply(&result, &image, &weight, given->bias);
}

// A factor that is not finite spoils all the sums of a filter, so the first of each tells. Whether
// it makes NaN with the padding is then for the library to say.
static bool starts_finite(const NpuTensor *x, int filters) {
  enum { EXPONENT = 0x7f80 }; // In the upper half of an f32, which is a bf16.
  const char *upper = (const char *)x->data + TYPES[x->type].bytes - sizeof(uint16_t);
  bool is_finite = true;
  for (int64_t i = 0; i < x->sizes[filters]; i++) {
    uint16_t bits;
    memcpy(&bits, upper + i * image_step(x, filters), sizeof bits);
    is_finite &= (bits & EXPONENT) != EXPONENT;
  }
  return is_finite;
}

typedef bool Method(const NpuConvolution *given);

static bool is_depthwise(const NpuConvolution *given) { return given->groups > 1; }

static Method *method_for(const NpuConvolution *given) {
  if (is_depthwise(given))
    return depthwise_convolve;
  if (is_pointwise(given))
    return convolve_pointwise;
  return winograd_pays(given) ? winograd_convolve : convolve_directly;
}

static bool convolve(NpuConvolution work) {
  const NpuTensor *wanted = work.result;
  Method *method = method_for(&work);
  NpuTensor image = method == convolve_directly
                        ? image_gather(work.image, work.padding, per_word(wanted->type == NPU_BF16))
                        : image_gather(work.image, NO_PADDING, 1);
  NpuTensor place = image_place(wanted);
  work.image = &image;
  work.result = &place;
  bool ok = image.data && place.data && method(&work) && starts_finite(&place, CHANNEL);
  npuRelease(image.owner);
  image_deliver(wanted, &place);
  return ok;
}

static bool is_well_formed(const NpuConvolution *given) {
  const NpuTensor *image = given->image, *weight = given->weight, *result = given->result,
                  *bias = given->bias;
  const NpuTensor *tensors[] = {image, weight, result};
  bool ok = npuHasProducts() && (image->type == NPU_F32 || image->type == NPU_BF16);
  for (int i = 0; i < COUNT(tensors); i++)
    ok &= tensors[i]->type == image->type && tensors[i]->rank == IMAGE_RANK &&
          tensor_elements(tensors[i]);
  for (int i = 0; ok && i < 2; i++) {
    int64_t slack = image->sizes[Y + i] + 2 * given->padding[i] - 1 -
                    (weight->sizes[Y + i] - 1) * given->dilation[i];
    ok = given->stride[i] > 0 && given->dilation[i] > 0 && given->padding[i] >= 0 && slack >= 0 &&
         result->sizes[Y + i] == slack / given->stride[i] + 1;
  }
  return ok && result->sizes[ITEM] == image->sizes[ITEM] &&
         (given->groups == 1 ||
          (given->groups == weight->sizes[ITEM] && weight->sizes[CHANNEL] == 1)) &&
         weight->sizes[CHANNEL] * given->groups == image->sizes[CHANNEL] &&
         weight->sizes[ITEM] == result->sizes[CHANNEL] &&
         (!bias || (bias->type == image->type && bias->rank == 1 &&
                    bias->sizes[0] == weight->sizes[ITEM] && tensor_is_dense(bias)));
}

bool npuConvolve(const NpuConvolution *given) { return is_well_formed(given) && convolve(*given); }

// With no stride, it is a convolution with the filters mirrored and their channels exchanged.
bool npuConvolveToImage(const NpuConvolution *given) {
  if (!is_well_formed(given))
    return false;
  const NpuTensor *own = given->weight;
  int items = is_depthwise(given) ? ITEM : CHANNEL, channels = ITEM + CHANNEL - items;
  NpuTensor weight = {
      .data = pixel_at(own, 0, own->sizes[Y] - 1, own->sizes[X] - 1),
      .type = own->type,
      .rank = IMAGE_RANK,
      .sizes = {own->sizes[items], own->sizes[channels], own->sizes[Y], own->sizes[X]},
      .strides = {own->strides[items], own->strides[channels], -own->strides[Y], -own->strides[X]}};
  NpuConvolution back = *given;
  back.result = given->image;
  back.image = given->result;
  back.weight = &weight;
  for (int i = 0; i < 2; i++)
    back.padding[i] = (own->sizes[Y + i] - 1) * given->dilation[i] - given->padding[i];
  bool can_pad =
      method_for(&back) != convolve_directly || min64(back.padding[0], back.padding[1]) >= 0;
  return given->stride[0] == 1 && given->stride[1] == 1 && can_pad && convolve(back);
}

// Both images are channels-last, and the first is padded. The product is the gradient's transpose.
static bool correlate(const NpuConvolution *given) {
  const NpuTensor *weight = given->weight;
  int64_t filters = weight->sizes[ITEM], size = filter_size(weight);
  NpuTensor sums = matrix_of(weight, size, filters, filters, 1);
  sums.data = memory_allocate_plainly((size_t)tensor_elements(weight) * sizeof(float));
  int64_t *pixels = list_pixels(given, given->image);
  int64_t *words = list_words(given, given->image, is_channels_last(weight));
  Lines gradients = {given->result->data, filters, pixel_count(given->result), WORD_BYTES,
                     filters * WORD_BYTES};
  Windows windows = {{{given->image->data}, gradients, dense_lines(&sums, size)}, words, pixels};
  bool ok = sums.data && pixels && words && run_windows(&windows);
  NpuTensor to = {weight->data,      NULL, NPU_F32, IMAGE_RANK, {1, filters, 1, size},
                  {0, size, size, 1}};
  NpuTensor from = {sums.data,
                    sums.data,
                    NPU_F32,
                    IMAGE_RANK,
                    {1, filters, 1, size},
                    {0, 1, size * filters, filters}};
  image_deliver(&to, &from);
  npuRelease(pixels);
  npuRelease(words);
  return ok;
}

static bool correlate_pointwise(const NpuConvolution *given) {
  NpuTensor weight = filter_rows(given->weight), image = pixel_rows(given->image);
  NpuTensor gradients = turned(pixel_rows(given->result));
  return npuMultiply(&weight, &gradients, &image, NULL);
}

bool npuConvolveToWeight(const NpuConvolution *given) {
  const NpuTensor *weight = given->weight;
  if (!is_well_formed(given) || !(tensor_is_dense(weight) || is_channels_last(weight)))
    return false;
  Method *method = is_depthwise(given)   ? depthwise_correlate
                   : is_pointwise(given) ? correlate_pointwise
                                         : correlate;
  if (method == correlate && weight->type != NPU_F32) // Pairs of pixels do not make words.
    return false;
  NpuTensor image =
      image_gather(given->image, method == correlate ? given->padding : NO_PADDING, 1);
  NpuTensor gradients = image_gather(given->result, NO_PADDING, 1);
  NpuConvolution work = *given;
  work.image = &image;
  work.result = &gradients;
  bool ok = image.data && gradients.data && method(&work) && starts_finite(weight, ITEM);
  npuRelease(image.owner);
  npuRelease(gradients.owner);
  return ok;
}
#else
bool npuConvolve(const NpuConvolution *given) {
  (void)given;
  return false;
}
bool npuConvolveToImage(const NpuConvolution *given) { return npuConvolve(given); }
bool npuConvolveToWeight(const NpuConvolution *given) { return npuConvolve(given); }
#endif
