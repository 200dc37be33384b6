// One tensor that both loops index says which of their axes are the same. If it has a value for
// each row, the axes that are left over must be the rows themselves:
//
//   first   m[i] = max over j of x[i, j]
//   second  y[i, k] = x[i, k] - m[i]          m pairs i with i, and so k is j
#include "passes/fuse/merge.h"

#include "analysis/views.h"
#include "kernel/inline.h"
#include "kernel/stages.h"
#include "passes/fuse/companions.h"
#include "passes/fuse/space.h"

enum { MOST_REPEATS = 8 };

// The axes of the merged loop, and the counters of the two in terms of them.
typedef struct {
  int rank;
  Size sizes[2 * NPU_MAX_RANK];
  IndexMap first, second;
  bool may_repeat; // `first` may lack some parallel axes.
} Pairing;

// Whether the rows count through some axes, each of which belongs to one row, and miss no step.
static bool is_one_to_one(const Pairing *pairing, const Loop *first, unsigned rows) {
  unsigned seen = 0;
  for (int row = 0; row < first->rank; row++) {
    if (!(rows & 1U << row))
      continue;
    int axes[NPU_MAX_RANK];
    int64_t steps = 1;
    const int64_t *scales = map_row(pairing->first, row);
    for (int i = row_terms(pairing->first, row, axes); i-- > 0;) {
      int64_t size = pairing->sizes[axes[i]].constant;
      if (seen & 1U << axes[i] || scales[1 + axes[i]] != steps || (size == DYNAMIC && steps != 1))
        return false;
      seen |= 1U << axes[i];
      steps = size == DYNAMIC ? DYNAMIC : steps * size;
    }
    if (scales[0] || steps != first->sizes[row].constant)
      return false;
  }
  return true;
}

static bool has_size(Sizes *sizes, const Loop *loop, int axis, Size size) {
  FOR_EACH (input, loop->inputs)
    for (int dim = 0; dim < input->map.rows; dim++)
      if (row_counter(input->map, dim) == axis &&
          sizes_equal(size_of(sizes, input->value, dim), size))
        return true;
  return sizes_equal(loop->sizes[axis], size);
}

// Two `?` axes that no tensor pairs must be known to be equal.
static bool rows_have_equal_sizes(Sizes *sizes, const Pairing *pairing, const Loop *first,
                                  const Loop *second) {
  for (int a = 0; a < first->rank; a++)
    for (int b = 0; is_reduced(first, a) && first->sizes[a].constant == DYNAMIC && b < second->rank;
         b++)
      if (row_counter(pairing->first, a) == row_counter(pairing->second, b) &&
          !has_size(sizes, first, a, second->sizes[b]) &&
          !has_size(sizes, second, b, first->sizes[a]))
        return false;
  return true;
}

static Space space_of(Arena *arena, const Size *sizes, unsigned axes) {
  Size *picked = NEW(arena, Size, __builtin_popcount(axes));
  int rank = 0;
  for (int axis = 0; axes >> axis; axis++)
    if (axes & 1U << axis)
      picked[rank++] = sizes[axis];
  return (Space){rank, picked};
}

// Gives the `rows` of a map the counters of `coarse`, in terms of the last axes, which are `fine`.
static void count_through(Arena *arena, IndexMap map, unsigned rows, Space coarse, Space fine) {
  IndexMap counters = space_counters(arena, coarse, fine);
  for (int row = 0, next = 0; row < map.rows; row++)
    if (rows & 1U << row)
      memcpy(map_row(map, row) + 1 + map.axes - fine.rank, map_row(counters, next++) + 1,
             sizeof(int64_t) * (size_t)fine.rank);
}

// Replaces the `spare` axes, which only `second` has so far, with the reduced axes of `first`.
static bool pair_rows(Arena *arena, Pairing *pairing, const Loop *first, unsigned spare) {
  Space own = space_of(arena, first->sizes, first->reduced), fine = own,
        other = space_of(arena, pairing->sizes, spare);
  for (int64_t repeats = 1; spare && !space_refine(arena, own, other, &fine);) {
    int64_t size = other.sizes[0].constant;
    spare &= spare - 1; // The outermost stays a parallel axis.
    if (!pairing->may_repeat || !spare || size == DYNAMIC || size > MOST_REPEATS / repeats)
      return false;
    repeats *= size;
    other = space_of(arena, pairing->sizes, spare);
  }
  int rank = pairing->rank - other.rank + fine.rank;
  if (rank > NPU_MAX_RANK)
    return false;
  IndexMap moved = index_map_new(arena, pairing->rank, rank);
  for (int axis = 0, next = 0; axis < pairing->rank; axis++)
    if (!(spare & 1U << axis)) {
      pairing->sizes[next++] = pairing->sizes[axis];
      map_row(moved, axis)[next] = 1;
    }
  memcpy(pairing->sizes + rank - fine.rank, fine.sizes, sizeof(Size) * (size_t)fine.rank);
  count_through(arena, moved, spare, other, fine);
  pairing->rank = rank;
  pairing->second = index_map_compose(arena, pairing->second, moved);
  pairing->first = index_map_compose(arena, pairing->first, moved);
  count_through(arena, pairing->first, first->reduced, own, fine);
  return true;
}

// Numbers the axes in the order of a loop that has them all.
static void order_like(Arena *arena, Pairing *pairing, IndexMap counters) {
  Pairing old = *pairing;
  IndexMap moved = index_map_new(arena, old.rank, old.rank);
  for (int row = 0, next = 0; row < counters.rows; row++) {
    int axes[NPU_MAX_RANK], count = row_terms(counters, row, axes);
    for (int i = 0; i < count; i++) {
      pairing->sizes[next++] = old.sizes[axes[i]];
      map_row(moved, axes[i])[next] = 1;
    }
  }
  pairing->first = index_map_compose(arena, old.first, moved);
  pairing->second = index_map_compose(arena, old.second, moved);
}

// A pointwise loop runs once for each element or once for each row.
static bool agrees_on_rows(const Loop *loop, IndexMap counters, unsigned every, unsigned reduced) {
  unsigned axes = axes_through(counters, ~0U);
  return loop->reduced ? axes == every && axes_through(counters, loop->reduced) == reduced
                       : axes == every || axes == (every & ~reduced);
}

// `held` is how `first` indexes the tensor that `input` reads. Returns the reduced axes, or 0.
static unsigned pair_axes(Sizes *sizes, const Loop *first, const Access *held, const Loop *second,
                          const Access *input, Pairing *pairing) {
  Alignment aligned;
  if (!align_with_source(sizes, second, input, first, held, &aligned))
    return 0;
  *pairing = (Pairing){.rank = aligned.space->rank,
                       .first = aligned.source,
                       .second = aligned.reader,
                       .may_repeat = pairing->may_repeat};
  memcpy(pairing->sizes, aligned.space->sizes, sizeof(Size) * (size_t)pairing->rank);
  unsigned linked = access_axes(held);
  unsigned spare = every_axis(aligned.space) & ~axes_through(pairing->first, linked);
  if (!is_one_to_one(pairing, first, linked))
    return 0;
  if (linked != every_axis(first) && !(pair_rows(sizes->arena, pairing, first, spare) &&
                                       rows_have_equal_sizes(sizes, pairing, first, second)))
    return 0;
  // The merged loop may take the place of `first`, where only its sizes are ready.
  for (int axis = 0; axis < first->rank; axis++)
    if (first->sizes[axis].constant == DYNAMIC)
      pairing->sizes[row_counter(pairing->first, axis)] = first->sizes[axis];
  unsigned every = (1U << pairing->rank) - 1;
  order_like(sizes->arena, pairing,
             axes_through(pairing->first, ~0U) == every ? pairing->first : pairing->second);
  unsigned reduced = first->reduced ? axes_through(pairing->first, first->reduced)
                                    : axes_through(pairing->second, second->reduced);
  bool repeats = linked != every_axis(first) && axes_through(pairing->first, ~0U) != every;
  return (repeats || agrees_on_rows(first, pairing->first, every, reduced)) &&
                 agrees_on_rows(second, pairing->second, every, reduced)
             ? reduced
             : 0;
}

static void keep_extent_inputs(Loop *merged, const Loop *from, IndexMap counters,
                               const Loop *first) {
  for (int i = 0; i < from->inputs.count && !has_extents(merged); i++) {
    Access input = from->inputs.items[i];
    input.map = index_map_compose(merged->body.arena, input.map, counters);
    if (!is_per_row(merged, &input) && !output_for(first, view_source(input.value)))
      loop_add_input(merged, input);
  }
}

static Loop *build_merged(Sizes *sizes, const Loop *first, const Loop *second,
                          const Pairing *pairing, unsigned reduced) {
  Arena *arena = sizes->arena;
  Loop *merged = loop_new(arena, second, pairing->rank, pairing->sizes);
  merged->reduced = reduced;
  loop_copy_into(merged, first, pairing->first, NULL);
  int *replaced = NEW(arena, int, second->inputs.count);
  for (int i = 0; i < second->inputs.count; i++) {
    const Access *input = &second->inputs.items[i];
    const Access *output = output_for(merged, view_source(input->value));
    IndexMap indices = index_map_compose(arena, input->map, pairing->second);
    if (output && (input->kind != ACCESS_ELEMENT ||
                   !indices_in_source(sizes, merged, input->value, &indices) ||
                   !index_map_equal(indices, output->map)))
      return NULL;
    replaced[i] = output ? output->node : NO_NODE;
  }
  if (first->reduced && axes_through(pairing->first, ~0U) != every_axis(merged))
    merged->outputs.count = 0;
  loop_copy_into(merged, second, pairing->second, replaced);
  keep_extent_inputs(merged, first, pairing->first, first);
  keep_extent_inputs(merged, second, pairing->second, first);
  MlirLocation both[] = {first->location, second->location};
  merged->location =
      mlirLocationFusedGet(mlirLocationGetContext(both[0]), 2, both, mlirAttributeGetNull());
  return has_extents(merged) ? merged : NULL;
}

// In the order in which they are tried: the first two pair every axis, and so keep reads together.
typedef enum { LINK_ELEMENTS, LINK_SHARED_INPUT, LINK_ROWS, LINK_KINDS } Link;

static const Access *linked_access(const Loop *first, const Loop *second, const Access *input,
                                   Link link) {
  if (input->kind != ACCESS_ELEMENT)
    return NULL;
  if (link != LINK_SHARED_INPUT) {
    const Access *output = output_for(first, view_source(input->value));
    return output && (access_axes(output) == every_axis(first)) == (link == LINK_ELEMENTS) ? output
                                                                                           : NULL;
  }
  FOR_EACH (shared, first->inputs)
    if (same(shared->value, input->value) && access_axes(shared) == every_axis(first) &&
        access_axes(input) == every_axis(second) && shared->kind == ACCESS_ELEMENT)
      return shared;
  return NULL;
}

Loop *loop_merge(Sizes *sizes, const Loop *first, const Loop *second, bool may_repeat_first) {
  INVARIANT(first->reduced || second->reduced, "pointwise loops are grouped instead");
  if (!loop_elements(first) || !loop_elements(second))
    return NULL;
  for (Link link = LINK_ELEMENTS; link < LINK_KINDS; link++)
    FOR_EACH (input, second->inputs) {
      const Access *held = linked_access(first, second, input, link);
      Pairing pairing = {.may_repeat = may_repeat_first};
      unsigned reduced = held ? pair_axes(sizes, first, held, second, input, &pairing) : 0;
      Loop *merged = reduced ? build_merged(sizes, first, second, &pairing, reduced) : NULL;
      if (merged)
        return merged;
    }
  return NULL;
}

// The loop's axes in the order of its first result. `counters` gets its own in terms of those.
static Space result_space(Arena *arena, const Loop *loop, IndexMap *counters) {
  int axes[NPU_MAX_RANK];
  bool has_all = axes_of_first_result(loop, axes);
  INVARIANT(has_all, "companions give a value for each step");
  Size *sizes = NEW(arena, Size, loop->rank);
  *counters = index_map_new(arena, loop->rank, loop->rank);
  for (int i = 0; has_all && i < loop->rank; i++) {
    sizes[i] = loop->sizes[axes[i]];
    map_row(*counters, axes[i])[1 + i] = 1;
  }
  return (Space){loop->rank, sizes};
}

Loop *loop_merge_companions(Sizes *sizes, const Loop *first, const Loop *second) {
  Arena *arena = sizes->arena;
  Pairing pairing = {0};
  Space own = result_space(arena, first, &pairing.first),
        other = result_space(arena, second, &pairing.second), fine;
  if (!loop_elements(first) || !space_refine(arena, own, other, &fine) || fine.rank > NPU_MAX_RANK)
    return NULL;
  pairing.rank = fine.rank;
  memcpy(pairing.sizes, fine.sizes, sizeof(Size) * (size_t)fine.rank);
  pairing.first = index_map_compose(arena, pairing.first, space_counters(arena, own, fine));
  pairing.second = index_map_compose(arena, pairing.second, space_counters(arena, other, fine));
  const Loop *staged = first->reduced ? first : second;
  const IndexMap *counters = first->reduced ? &pairing.first : &pairing.second;
  order_like(arena, &pairing, *counters);
  unsigned reduced = axes_through(*counters, staged->reduced);
  return agrees_on_rows(second, pairing.second, (1U << pairing.rank) - 1, reduced)
             ? build_merged(sizes, first, second, &pairing, reduced)
             : NULL;
}
