#include "runtime/strides.h"

#include "backend/cpu/tensors.h"

bool split_runs(NpuTensor *to, const NpuTensor *from, const Runs *runs) {
  memcpy(to, from, offsetof(NpuTensor, rank));
  for (int dim = 0; !runs->rank && dim < to->rank; dim++)
    to->strides[dim] = 1;
  for (int run = 0; run < runs->rank; run++) {
    int64_t count = 1;
    for (int dim = runs->ends[run]; dim-- > (run ? runs->ends[run - 1] : 0);) {
      to->strides[dim] = from->strides[run] * count;
      if (to->sizes[dim] < 0 || __builtin_mul_overflow(count, to->sizes[dim], &count))
        return false;
    }
    if (count != from->sizes[run])
      return false;
  }
  return true;
}

bool join_runs(NpuTensor *to, const NpuTensor *from, const Runs *runs) {
  bool is_view = true, is_empty = false;
  memcpy(to, from, offsetof(NpuTensor, rank));
  to->rank = runs->rank;
  for (int run = 0; run < runs->rank; run++) {
    int64_t count = 1, stride = 1;
    for (int dim = runs->ends[run]; count >= 0 && dim-- > (run ? runs->ends[run - 1] : 0);) {
      stride = count == 1 ? from->strides[dim] : stride;
      is_view &= from->sizes[dim] == 1 || from->strides[dim] == stride * count;
      if (from->sizes[dim] < 0 || __builtin_mul_overflow(count, from->sizes[dim], &count))
        count = -1;
    }
    to->sizes[run] = count;
    to->strides[run] = stride;
    is_empty |= count == 0;
  }
  return is_view || is_empty;
}

static bool find_sizes(NpuTensor *to, const NpuTensor *from, const ViewRule *rule,
                       unsigned dynamic_dims) {
  int inferred = -1;
  int64_t count = 1, elements = tensor_elements(from);
  for (int dim = 0; dim < to->rank; dim++) {
    int64_t size = rule->entries[dim];
    if (size == INFERRED && inferred < 0) {
      inferred = dim;
      continue;
    }
    if (size == KEPT && dynamic_dims) {
      size = from->sizes[__builtin_ctz(dynamic_dims)];
      dynamic_dims &= dynamic_dims - 1;
    }
    if (size < 0 || __builtin_mul_overflow(count, to->sizes[dim] = size, &count))
      return false;
  }
  if (inferred < 0 || !count)
    return inferred < 0 && count == elements;
  to->sizes[inferred] = elements / count;
  return elements % count == 0;
}

// Goes from the innermost dimensions out, through each run of `from` that has no gap in it.
static bool find_strides(NpuTensor *to, const NpuTensor *from) {
  if (tensor_elements(from) <= 1)
    return tensor_lay_out(to, NULL) >= 0;
  int next = to->rank;
  for (int end = from->rank; end > 0;) {
    int64_t unit = from->strides[end - 1], count = 1, taken = 1;
    for (; end > 0 &&
           (count == 1 || from->sizes[end - 1] == 1 || from->strides[end - 1] == unit * count);
         end--) {
      unit = count == 1 ? from->strides[end - 1] : unit;
      count *= from->sizes[end - 1];
    }
    for (; next > 0 && (taken < count || to->sizes[next - 1] == 1); next--) {
      to->strides[next - 1] = unit * taken;
      taken *= to->sizes[next - 1];
    }
    if (taken != count)
      return false;
  }
  return true;
}

// Eager's `squeeze` and `unsqueeze` keep the strides of the other dimensions of size 1, by which
// later ops tell whether a tensor is channels-last.
static void keep_unit_strides(NpuTensor *to, const NpuTensor *from) {
  for (int dim = 0, own = 0; dim < to->rank; dim++) {
    while (own < from->rank && from->sizes[own] == 1 && to->sizes[dim] != 1)
      own++;
    if (own < from->rank && from->sizes[own] == to->sizes[dim])
      to->strides[dim] = from->strides[own++];
    else if (to->sizes[dim] != 1)
      return;
    else if (own == from->rank)
      to->strides[dim] = 1;
  }
}

static bool broadcast(NpuTensor *to, const NpuTensor *from, const ViewRule *rule) {
  for (int dim = to->rank, own = from->rank; dim-- > 0;) {
    int64_t size = --own < 0 ? 1 : from->sizes[own];
    to->sizes[dim] = rule->entries[dim] == INFERRED && own >= 0 ? size : rule->entries[dim];
    to->strides[dim] = own >= 0 && to->sizes[dim] == size ? from->strides[own] : 0;
    if (to->sizes[dim] < 0 || (size != 1 && to->sizes[dim] != size))
      return false;
  }
  return true;
}

static bool cut(NpuTensor *to, const NpuTensor *from, const ViewRule *rule) {
  int along = (int)rule->entries[0];
  Range range;
  if (!view_range(rule->kind, rule->entries, from->sizes[along], &range))
    return false;
  to->rank = 0;
  for (int dim = 0; dim < from->rank; dim++) {
    if (dim == along && rule->kind == VIEW_SELECT)
      continue;
    bool steps = dim == along && range.count > 1;
    to->sizes[to->rank] = dim == along ? range.count : from->sizes[dim];
    to->strides[to->rank++] = from->strides[dim] * (steps ? range.step : 1);
  }
  if (tensor_elements(to))
    to->data = (char *)to->data + range.start * from->strides[along] * TYPES[to->type].bytes;
  return true;
}

ViewOutcome take_view(NpuTensor *to, const NpuTensor *from, const ViewRule *rule,
                      unsigned dynamic_dims) {
  memcpy(to, from, offsetof(NpuTensor, rank));
  to->rank = rule->count;
  switch (rule->kind) {
  case VIEW_RESHAPE:
    if (!find_sizes(to, from, rule, dynamic_dims))
      return VIEW_INVALID;
    if (!find_strides(to, from))
      return VIEW_NEEDS_COPY;
    if (tensor_elements(from))
      keep_unit_strides(to, from);
    return VIEW_TAKEN;
  case VIEW_PERMUTE:
    for (int dim = 0; dim < to->rank; dim++) {
      to->sizes[dim] = from->sizes[rule->entries[dim]];
      to->strides[dim] = from->strides[rule->entries[dim]];
    }
    return VIEW_TAKEN;
  case VIEW_EXPAND:
    return broadcast(to, from, rule) ? VIEW_TAKEN : VIEW_INVALID;
  default:
    INVARIANT(rule->kind != VIEW_CURRENT, "only the host can look memory up");
    return cut(to, from, rule) ? VIEW_TAKEN : VIEW_INVALID;
  }
}

bool has_shape(const NpuTensor *tensor, const NpuTensor *shape) {
  bool fits = tensor->type == shape->type && tensor->rank == shape->rank;
  for (int dim = 0; fits && dim < shape->rank; dim++)
    fits = shape->sizes[dim] == DYNAMIC || shape->sizes[dim] == tensor->sizes[dim];
  return fits;
}

bool lies_in_order(const NpuTensor *tensor, const int *order) {
  int64_t stride = 1;
  for (int i = tensor->rank; i-- > 0; stride *= tensor->sizes[order[i]])
    if (tensor->sizes[order[i]] != 1 && tensor->strides[order[i]] != stride)
      return tensor_elements(tensor) == 0;
  return true;
}

bool order_by_strides(const NpuTensor *tensor, int *order) {
  for (int dim = 0; dim < tensor->rank; dim++) {
    if (tensor->sizes[dim] > 1 && tensor->strides[dim] <= 0)
      return false;
    int at = dim;
    for (; at > 0 && tensor->strides[order[at - 1]] < tensor->strides[dim]; at--)
      order[at] = order[at - 1];
    order[at] = dim;
  }
  return true;
}

bool have_same_layout(const NpuTensor *a, const NpuTensor *b) {
  bool alike = has_shape(a, b);
  for (int dim = 0; alike && dim < a->rank; dim++)
    alike = a->sizes[dim] == 1 || a->strides[dim] == b->strides[dim];
  return alike;
}
