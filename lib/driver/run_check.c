// Without math functions the two results must be the same. With them, each function may add its
// bound, measured against the largest value of the tensor, since a sum can cancel what it rounded.
#include "driver/run.h"

#include "backend/cpu/tensors.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MOST_COUNTED_OPS = 16 };

static Bits element(const NpuTensor *tensor, int64_t position) {
  int64_t offset = 0;
  for (int dim = tensor->rank; dim-- > 0; position /= tensor->sizes[dim])
    offset += position % tensor->sizes[dim] * tensor->strides[dim];
  return bits_load(tensor->type, (const char *)tensor->data + offset * TYPES[tensor->type].bytes);
}

static double largest_finite(const NpuTensor *tensor) {
  double largest = 0;
  for (int64_t i = tensor_elements(tensor); i-- > 0;) {
    double value = fabs(bits_value(tensor->type, element(tensor, i)));
    largest = isfinite(value) ? fmax(largest, value) : largest;
  }
  return largest;
}

static bool check_tensor(int number, const NpuTensor *ours, const NpuTensor *stock, double bound,
                         double *worst) {
  NpuType type = stock->type;
  if (ours->type != type || ours->rank != stock->rank ||
      memcmp(ours->sizes, stock->sizes, sizeof(int64_t) * (size_t)ours->rank) != 0)
    return complain("check failed: output %d differs from stock MLIR's in type or shape", number);
  double scale = largest_finite(stock);
  for (int64_t i = 0, count = tensor_elements(stock); i < count; i++) {
    Bits got = element(ours, i), wanted = element(stock, i);
    double a = bits_value(type, got), b = bits_value(type, wanted);
    if (got == wanted || (isnan(a) && isnan(b)))
      continue;
    if (!is_float(type) || bound == 0 || !(fabs(a - b) <= bound * scale))
      return complain("check failed: element %" PRId64
                      " of output %d is %.17g, but stock MLIR gives %.17g",
                      i, number, a, b);
    *worst = fmax(*worst, a == b ? 0 : fabs(a - b) / scale);
  }
  return true;
}

bool check_outputs(Tensors ours, Tensors stock, const Survey *survey) {
  double bound =
             survey->approximate_epsilon * (double)min64(survey->approximate_ops, MOST_COUNTED_OPS),
         worst = 0;
  if (ours.count != stock.count)
    return complain("check failed: the reference has %d outputs, not %d", stock.count, ours.count);
  for (int i = 0; i < ours.count; i++)
    if (!check_tensor(i, &ours.tensors[i], &stock.tensors[i], bound, &worst))
      return false;
  if (worst == 0)
    fprintf(stderr, "check passed: the same values as stock MLIR\n");
  else
    fprintf(stderr,
            "check passed: within %.2g of stock MLIR, relative to the largest value; the bound is "
            "%.2g\n",
            worst, bound);
  return true;
}
