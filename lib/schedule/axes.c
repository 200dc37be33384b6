#include "schedule/axes.h"

#include <stdlib.h>

bool place_operand(IndexMap map, const NpuTensor *tensor, int64_t unit, const int64_t *sizes,
                   int64_t *const *steps, int stream, int64_t *start) {
  bool is_inside = true;
  *start = 0;
  for (int dim = 0; dim < map.rows; dim++) {
    const int64_t *row = map_row(map, dim);
    int64_t lowest = row[0], highest = row[0], stride = tensor->strides[dim] * unit;
    for (int axis = 0; axis < map.axes; axis++) {
      int64_t scale = row[1 + axis];
      if (!scale)
        continue;
      if (scale < 0)
        lowest += scale * (sizes[axis] - 1);
      else
        highest += scale * (sizes[axis] - 1);
      steps[axis][stream] += scale * stride;
    }
    is_inside &= lowest >= 0 && highest < tensor->sizes[dim];
    *start += row[0] * stride;
  }
  return is_inside;
}

typedef struct {
  int64_t size, *steps;
  unsigned parts;
} Axis;

static bool continues(const Axis *inner, const Axis *outer, int stream_count) {
  for (int s = 0; s < stream_count; s++)
    if (outer->steps[s] != inner->steps[s] * inner->size)
      return false;
  return true;
}

// An axis along which the leader stands still is outermost.
static int64_t depth(int64_t step) { return step ? llabs(step) : INT64_MAX; }

int join_axes(int rank, int64_t *sizes, int64_t **steps, unsigned *parts, int stream_count,
              int leader) {
  Axis sorted[NPU_MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < rank; axis++) {
    if (sizes[axis] == 1)
      continue;
    int at = count++;
    // Of two axes with equal steps, the later one is the inner.
    for (; at > 0 && depth(steps[axis][leader]) <= depth(sorted[at - 1].steps[leader]); at--)
      sorted[at] = sorted[at - 1];
    sorted[at] = (Axis){sizes[axis], steps[axis], parts ? parts[axis] : 0};
  }
  int joined = 0;
  for (int i = 0; i < count; i++) {
    if (joined && continues(&sorted[joined - 1], &sorted[i], stream_count)) {
      sorted[joined - 1].size *= sorted[i].size;
      sorted[joined - 1].parts |= sorted[i].parts;
    } else {
      sorted[joined++] = sorted[i];
    }
  }
  for (int axis = 0; axis < joined; axis++) {
    sizes[axis] = sorted[axis].size;
    steps[axis] = sorted[axis].steps;
    if (parts)
      parts[axis] = sorted[axis].parts;
  }
  return joined;
}
