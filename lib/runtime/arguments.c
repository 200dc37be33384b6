#include "runtime/arguments.h"

#include "backend/cpu/tensors.h"
#include "support/ir.h"

#include <inttypes.h>
#include <stdlib.h>

static bool is_written(const NpuParameter *parameter) {
  return parameter->isMemRef && !parameter->isReadOnly;
}

static char *check_argument(const NpuSignature *signature, int i, const NpuTensor *given,
                            const char *where) {
  const NpuParameter *wanted = &signature->arguments[i];
  if (given->type != wanted->type && !(wanted->type == NPU_INDEX && given->type == NPU_I64))
    return error_message(where, "argument %d must be %s, not %s", i, TYPES[wanted->type].name,
                         TYPES[min64(given->type, NPU_NO_TYPE)].name);
  if (given->rank != max64(wanted->rank, 0))
    return error_message(where, "argument %d must have rank %d, not %d", i,
                         (int)max64(wanted->rank, 0), given->rank);
  for (int dim = 0; dim < given->rank; dim++) {
    if (wanted->sizes[dim] == DYNAMIC ? given->sizes[dim] < 0
                                      : given->sizes[dim] != wanted->sizes[dim])
      return error_message(where, "argument %d cannot have size %" PRId64 " in dimension %d", i,
                           given->sizes[dim], dim);
    if (signature->needsStockLowering && wanted->isStrided && wanted->strides[dim] != DYNAMIC &&
        given->sizes[dim] > 1 && given->strides[dim] != wanted->strides[dim])
      return error_message(where, "argument %d must have stride %" PRId64 " in dimension %d", i,
                           wanted->strides[dim], dim);
  }
  if (signature->needsStockLowering && wanted->isMemRef && !wanted->isStrided &&
      !tensor_is_dense(given))
    return error_message(where, "argument %d must be contiguous", i);
  return NULL;
}

typedef struct {
  Span span;
  bool is_written;
} Claim;

static int by_start(const void *a, const void *b) {
  const char *x = ((const Claim *)a)->span.start, *y = ((const Claim *)b)->span.start;
  return (x > y) - (x < y);
}

static bool any_written_overlap(const NpuSignature *signature, const NpuTensor *arguments) {
  Claim claims[max64(signature->argumentCount, 1)];
  size_t count = 0;
  for (int i = 0; i < signature->argumentCount; i++) {
    claims[count] = (Claim){tensor_span(&arguments[i]), is_written(&signature->arguments[i])};
    count += signature->arguments[i].rank >= 0 && claims[count].span.start;
  }
  qsort(claims, count, sizeof *claims, by_start);
  uintptr_t end = 0, written_end = 0;
  for (const Claim *claim = claims; claim < claims + count; claim++) {
    if ((uintptr_t)claim->span.start < (claim->is_written ? end : written_end))
      return true;
    end = (uintptr_t)max64((int64_t)end, (intptr_t)claim->span.end);
    written_end = claim->is_written ? (uintptr_t)claim->span.end : written_end;
  }
  return false;
}

NpuStatus check_arguments(const NpuSignature *signature, const NpuTensor *arguments,
                          const char *where, char **message) {
  bool writes = false;
  *message = NULL;
  for (int i = 0; i < signature->argumentCount; i++) {
    if ((*message = check_argument(signature, i, &arguments[i], where)))
      return NPU_BAD_ARGUMENT;
    writes |= is_written(&signature->arguments[i]);
  }
  if (!writes || !any_written_overlap(signature, arguments))
    return NPU_OK;
  *message = error_message(where, "a memref argument overlaps another argument");
  return NPU_OVERLAP;
}
