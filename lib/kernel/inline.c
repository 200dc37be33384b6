#include "kernel/inline.h"

#include "analysis/views.h"
#include "kernel/stages.h"

const Access *output_for(const Loop *loop, MlirValue value) {
  FOR_EACH (output, loop->outputs)
    if (same(output->value, value))
      return output;
  return NULL;
}

// Follows indices from a consumer's axes back to a producer's.
typedef struct {
  Sizes *sizes;
  const Loop *consumer;
  IndexMap indices;
  // After a failure: a split of one of the consumer's axes that would get further.
  int split_counter;
  int64_t split_inner;
} Path;

// Moves `index / divisor` into `quotient`, and leaves the remainder, if both are linear.
static bool divide(Path *path, int64_t *index, int64_t divisor, int64_t *quotient) {
  const Loop *loop = path->consumer;
  if (divisor <= 0 || index[0] < 0)
    return false;
  quotient[0] = index[0] / divisor;
  int64_t largest = index[0] %= divisor;
  for (int i = 0; i < loop->rank; i++) {
    int64_t scale = index[1 + i], size = loop->sizes[i].constant;
    if (scale % divisor == 0) {
      quotient[1 + i] = scale / divisor;
      index[1 + i] = 0;
      continue;
    }
    if (scale < 0 || size == DYNAMIC)
      return false;
    largest += scale * (size - 1);
    if (divisor % scale == 0 && size > divisor / scale && size % (divisor / scale) == 0) {
      path->split_counter = i;
      path->split_inner = divisor / scale;
      return false;
    }
  }
  return largest < divisor;
}

// Turns one index into a run of `count` dimensions, written to `rows` of `to`.
static bool delinearize(Path *path, const int64_t *index, int count, const int64_t *extents,
                        IndexMap to, const int *rows) {
  int64_t rest[NPU_MAX_RANK + 1];
  size_t bytes = sizeof(int64_t) * (size_t)(to.axes + 1);
  memcpy(rest, index, bytes);
  int outermost = 0;
  while (outermost + 1 < count && extents[outermost] == 1)
    outermost++;
  for (int i = count - 1; i > outermost; i--) {
    int64_t quotient[NPU_MAX_RANK + 1] = {0};
    if (!divide(path, rest, extents[i], quotient))
      return false;
    memcpy(map_row(to, rows[i]), rest, bytes);
    memcpy(rest, quotient, bytes);
  }
  if (count)
    memcpy(map_row(to, rows[outermost]), rest, bytes);
  return true;
}

static void add_scaled(int64_t *to, const int64_t *from, int64_t scale, int axes) {
  for (int i = 0; i <= axes; i++)
    to[i] += from[i] * scale;
}

static bool through_reshape(Path *path, MlirOperation op, IndexMap to) {
  bool expands = op_is(op, "tensor.expand_shape");
  int ends[NPU_MAX_RANK], runs = reshape_runs(op, ends), rows[NPU_MAX_RANK];
  int64_t extents[NPU_MAX_RANK];
  shape_of(mlirValueGetType(expands ? result(op, 0) : operand(op, 0)), extents);
  for (int run = 0, start = 0; run < runs; start = ends[run++]) {
    int64_t scale = 1;
    for (int dim = ends[run]; dim-- > start;) {
      rows[dim] = dim;
      if (!expands || extents[dim] == 1)
        continue;
      if (scale == DYNAMIC)
        return false;
      add_scaled(map_row(to, run), map_row(path->indices, dim), scale, to.axes);
      if (extents[dim] == DYNAMIC && scale != 1)
        return false;
      scale = extents[dim] == DYNAMIC ? DYNAMIC : scale * extents[dim];
    }
    if (!expands && !delinearize(path, map_row(path->indices, run), ends[run] - start,
                                 extents + start, to, rows + start))
      return false;
  }
  return true;
}

static bool through_slice(Path *path, MlirOperation op, IndexMap to) {
  Window window;
  if (!window_read(op, &window))
    return false;
  unsigned kept = window_kept_dims(&window, mlirValueGetType(result(op, 0)));
  for (int dim = 0, next = 0; dim < window.rank; dim++) {
    Size whole = size_of(path->sizes, operand(op, 0), dim);
    // Where a size is not known, an index must mean all of that dimension.
    if ((window.sizes[dim] == DYNAMIC || whole.constant == DYNAMIC) &&
        (window.strides[dim] != 1 ||
         !sizes_equal(whole, listed_size(path->sizes, op, "static_sizes", 1, dim))))
      return false;
    map_row(to, dim)[0] = window.offsets[dim];
    if (kept & 1U << dim)
      add_scaled(map_row(to, dim), map_row(path->indices, next++), window.strides[dim], to.axes);
  }
  return true;
}

static bool follow_views(Path *path, MlirValue value) {
  for (MlirOperation op; is_tensor_view(op = definition(value)); value = operand(op, 0)) {
    if (op_is(op, "tensor.cast"))
      continue;
    IndexMap to = index_map_new(path->sizes->arena, rank_of(operand(op, 0)), path->indices.axes);
    if (!(is_reshape(op) ? through_reshape(path, op, to) : through_slice(path, op, to)))
      return false;
    path->indices = to;
  }
  return true;
}

static bool follow_output(Path *path, const Loop *producer, const Access *output) {
  IndexMap counters = index_map_new(path->sizes->arena, producer->rank, path->indices.axes);
  for (int dim = 0; dim < output->map.rows; dim++) {
    int axes[NPU_MAX_RANK], count = row_terms(output->map, dim, axes);
    int64_t extents[NPU_MAX_RANK];
    for (int i = 0; i < count; i++)
      extents[i] = producer->sizes[axes[i]].constant;
    if (count == 1 && extents[0] == DYNAMIC) {
      int counter = row_counter(path->indices, dim);
      if (counter < 0 || path->consumer->sizes[counter].constant != DYNAMIC)
        return false;
    }
    if (!delinearize(path, map_row(path->indices, dim), count, extents, counters, axes))
      return false;
  }
  path->indices = counters;
  return true;
}

static Loop *try_inline(Path *path, const Loop *producer) {
  const Loop *consumer = path->consumer;
  Arena *arena = path->sizes->arena;
  Loop *joined = loop_new(arena, consumer, consumer->rank, consumer->sizes);
  int *replaced = NEW(arena, int, consumer->inputs.count);
  for (int i = 0; i < consumer->inputs.count; i++) {
    const Access *input = &consumer->inputs.items[i];
    const Access *output =
        input->kind == ACCESS_ELEMENT ? output_for(producer, view_source(input->value)) : NULL;
    replaced[i] = NO_NODE;
    if (!output)
      continue;
    path->indices = input->map;
    if (producer->inputs.count || loop_has_op(producer, OP_INDEX)) {
      if (!follow_views(path, input->value) || !follow_output(path, producer, output))
        return NULL;
    } else {
      path->indices = index_map_new(arena, producer->rank, consumer->rank);
    }
    replaced[i] = loop_absorb(joined, producer, path->indices, NULL)[output->node];
  }
  joined = loop_compact(
      loop_copy_into(joined, consumer, index_map_identity(arena, consumer->rank), replaced));
  return has_extents(joined) ? joined : NULL;
}

static int widest_output(const Loop *loop) {
  int widest = 0;
  FOR_EACH (output, loop->outputs)
    widest = (int)max64(widest, output->map.rows);
  return widest;
}

Loop *loop_inline(Sizes *sizes, const Loop *consumer, const Loop *producer) {
  INVARIANT(!producer->reduced, "only pointwise work is computed again");
  for (;;) {
    Path path = {.sizes = sizes, .consumer = consumer, .split_counter = -1};
    Loop *joined = try_inline(&path, producer);
    if (joined || path.split_counter < 0 ||
        consumer->rank + widest_output(consumer) >= NPU_MAX_RANK)
      return joined;
    consumer = loop_split_counter(consumer, path.split_counter, path.split_inner);
  }
}

bool indices_in_source(Sizes *sizes, const Loop *space, MlirValue view, IndexMap *indices) {
  Path path = {.sizes = sizes, .consumer = space, .indices = *indices};
  bool is_linear = follow_views(&path, view);
  *indices = path.indices;
  return is_linear;
}

bool align_with_source(Sizes *sizes, const Loop *reader, const Access *input, const Loop *source,
                       const Access *held, Alignment *alignment) {
  Arena *arena = sizes->arena;
  const Loop *space = loop_new(arena, reader, reader->rank, reader->sizes);
  IndexMap counters = index_map_identity(arena, reader->rank);
  for (;;) {
    Path path = {sizes, space, index_map_compose(arena, input->map, counters), -1};
    if ((same(input->value, held->value) || follow_views(&path, input->value)) &&
        follow_output(&path, source, held)) {
      *alignment = (Alignment){space, counters, path.indices};
      return true;
    }
    if (path.split_counter < 0 || space->rank == NPU_MAX_RANK)
      return false;
    counters = index_map_compose(
        arena, counters, index_map_split(arena, space->rank, path.split_counter, path.split_inner));
    space = loop_split_counter(space, path.split_counter, path.split_inner);
  }
}
