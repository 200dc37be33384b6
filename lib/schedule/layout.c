#include "schedule/layout.h"

#include "kernel/stages.h"
#include "schedule/axes.h"

#include <stdlib.h>

// In a dense layout this stands for each dynamic size. Any number above 1 joins the same axes.
enum { STAND_IN = 2 };
// Positions run past the end by up to one tile.
enum { MOST_NARROW = INT32_MAX - (1 << 20) };

int64_t axes_extent(const Axes *axes, int first, int count) {
  int64_t extent = 1;
  for (int axis = first; axis < first + count; axis++) {
    if (axes->sizes[axis] == DYNAMIC)
      return DYNAMIC;
    extent *= axes->sizes[axis];
  }
  return extent;
}

bool moves_along(const Axes *axes, int first, int count, int stream) {
  for (int axis = first; axis < first + count; axis++)
    if (axes->steps[axis][stream])
      return true;
  return false;
}

bool runs_along(const Axes *axes, int first, int count, int stream) {
  for (int axis = first + 1; axis < first + count; axis++) {
    int64_t inner = axes->sizes[axis - 1];
    if (inner == DYNAMIC || axes->steps[axis][stream] != axes->steps[axis - 1][stream] * inner)
      return false;
  }
  return true;
}

static bool is_output(const Loop *loop, int operand) { return operand >= loop->inputs.count; }

// Pointwise work follows its first output. A reduction follows its largest input, since its
// outputs may be tiny.
static int choose_leader(const Layout *layout, int64_t *const *steps) {
  const Loop *loop = layout->loop;
  int leader = loop->inputs.count, most = 0;
  double largest = 0;
  for (int operand = 0; loop->reduced && operand < loop_operand_count(loop); operand++) {
    int moves = 0;
    double elements = 1;
    for (int axis = 0; axis < loop->rank; axis++) {
      moves += steps[axis][operand] != 0;
      elements *= steps[axis][operand] ? (double)layout->sizes[axis] : 1;
    }
    if (moves > most || (moves == most && elements > largest)) {
      most = moves;
      largest = elements;
      leader = operand;
    }
  }
  return leader;
}

static void join_side(Arena *arena, Layout *layout, Side side, int64_t *const *steps) {
  const Loop *loop = layout->loop;
  Axes *axes = &layout->sides[side];
  bool is_empty = false;
  for (int axis = 0; axis < loop->rank; axis++) {
    if (is_reduced(loop, axis) != (side == REDUCED))
      continue;
    is_empty |= layout->sizes[axis] == 0;
    axes->sizes[axes->rank] = layout->sizes[axis];
    axes->steps[axes->rank] = steps[axis];
    axes->parts[axes->rank++] = 1U << axis;
  }
  axes->rank = is_empty ? 0
                        : join_axes(axes->rank, axes->sizes, axes->steps, axes->parts,
                                    layout->stream_count, layout->leader);
  for (int joined = 0; joined < axes->rank; joined++)
    for (int axis = 0; axis < loop->rank; axis++)
      if (axes->steps[joined] == steps[axis])
        axes->origins[joined] = axis;
  if (axes->rank)
    return;
  *axes = (Axes){1, {!is_empty}, {NEW(arena, int64_t, layout->stream_count)}, {0}, {-1}};
  // So that an empty row is read nowhere.
  for (int operand = 0; is_empty && operand < loop_operand_count(loop); operand++)
    axes->steps[0][operand] = !is_per_row(loop, loop_operand(loop, operand));
}

static bool has_no_steps(const Layout *layout, const Access *access) {
  for (int axis = 0; axis < layout->loop->rank; axis++)
    if (!layout->sizes[axis] &&
        !(is_reduced(layout->loop, axis) && is_per_row(layout->loop, access)))
      return true;
  return false;
}

static bool writes_twice(const Layout *layout, int output, int64_t *const *steps) {
  for (int axis = 0; axis < layout->loop->rank; axis++)
    if (layout->sizes[axis] > 1 && !steps[axis][output] &&
        access_axes(loop_operand(layout->loop, output)) >> axis & 1)
      return true;
  return false;
}

// `apart` has the axes that must not be joined, whatever the operands' steps say.
static const char *lay_out(Arena *arena, Layout *layout, const NpuTensor *const *operands,
                           unsigned apart) {
  const Loop *loop = layout->loop;
  const char *problem = NULL;
  int64_t *steps[NPU_MAX_RANK];
  layout->stream_count = loop_operand_count(loop) + loop->rank;
  FOR_EACH (node, loop->body.nodes)
    if (node->op == OP_INDEX)
      apart |= 1U << node->detail;
  for (int axis = 0; axis < loop->rank; axis++) {
    steps[axis] = NEW(arena, int64_t, layout->stream_count);
    steps[axis][counter_stream(loop, axis)] = apart >> axis & 1;
  }
  for (int operand = 0; operand < loop_operand_count(loop); operand++) {
    IndexMap map = loop_operand(loop, operand)->map;
    int64_t reach;
    bool is_inside =
        place_operand(map, operands[operand], 1, layout->sizes, steps, operand, &reach);
    if (has_no_steps(layout, loop_operand(loop, operand)))
      continue;
    if (!is_inside)
      problem = "an operand is smaller than the loop that reads it";
    if (is_output(loop, operand) && writes_twice(layout, operand, steps))
      problem = "more than one element of the written-to tensor refers to a single memory location";
    for (int axis = 0; axis < loop->rank; axis++)
      reach += llabs(steps[axis][operand]) * (layout->sizes[axis] - 1);
    layout->is_wide |= reach > MOST_NARROW;
  }
  layout->leader = choose_leader(layout, steps);
  for (Side side = PARALLEL; side <= REDUCED; side++) {
    join_side(arena, layout, side, steps);
    layout->is_wide |= axes_extent(&layout->sides[side], 0, layout->sides[side].rank) > MOST_NARROW;
  }
  return problem;
}

const char *layout_of(Arena *arena, const Loop *loop, const NpuTensor *const *operands,
                      Layout *layout) {
  *layout = (Layout){.loop = loop};
  for (int axis = 0; axis < loop->rank; axis++) {
    Extent extent = loop_extent(loop, axis);
    int64_t size = loop->sizes[axis].constant;
    layout->sizes[axis] = size == DYNAMIC ? operands[extent.operand]->sizes[extent.dim] : size;
  }
  return lay_out(arena, layout, operands, 0);
}

// A dimension that is not one whole axis may be larger than the loop needs, so nothing may be
// joined across it. Twice the loop's reach makes sure of that.
static int64_t stand_in_dimension(const Layout *layout, const Access *access, int dim) {
  if (access->shape[dim] != DYNAMIC)
    return access->shape[dim];
  int axis = row_counter(access->map, dim);
  if (axis >= 0)
    return layout->sizes[axis];
  int64_t reach = 1;
  for (axis = 0; axis < access->map.axes; axis++)
    reach += llabs(map_row(access->map, dim)[1 + axis]) * layout->sizes[axis];
  return 2 * reach;
}

// The axes whose steps a stand-in could make look alike by chance: a dynamic one that is only a
// term of an index, and any that indexes two dimensions.
static unsigned axes_kept_apart(const Loop *loop, const Access *access) {
  unsigned apart = 0, seen = 0;
  for (int dim = 0; dim < access->map.rows; dim++)
    for (int axis = 0; axis < loop->rank; axis++) {
      if (!map_row(access->map, dim)[1 + axis])
        continue;
      bool is_whole = row_counter(access->map, dim) == axis && access->shape[dim] == DYNAMIC;
      if ((loop->sizes[axis].constant == DYNAMIC && !is_whole) || seen >> axis & 1)
        apart |= 1U << axis;
      seen |= 1U << axis;
    }
  return apart;
}

Layout dense_layout(Arena *arena, const Loop *loop) {
  Layout layout = {.loop = loop};
  unsigned apart = 0, dynamic = 0;
  for (int axis = 0; axis < loop->rank; axis++) {
    dynamic |= (unsigned)(loop->sizes[axis].constant == DYNAMIC) << axis;
    layout.sizes[axis] = dynamic >> axis & 1 ? STAND_IN : loop->sizes[axis].constant;
  }
  const NpuTensor **operands = NEW(arena, const NpuTensor *, loop_operand_count(loop));
  for (int operand = 0; operand < loop_operand_count(loop); operand++) {
    const Access *access = loop_operand(loop, operand);
    NpuTensor *tensor = NEW(arena, NpuTensor, 1);
    int64_t stride = 1;
    for (int dim = access->map.rows; dim-- > 0; stride *= tensor->sizes[dim]) {
      tensor->sizes[dim] = stand_in_dimension(&layout, access, dim);
      tensor->strides[dim] = stride;
    }
    operands[operand] = tensor;
    apart |= axes_kept_apart(loop, access);
  }
  lay_out(arena, &layout, operands, apart); // Only the real sizes can show a problem.
  for (Side side = PARALLEL; side <= REDUCED; side++)
    for (int axis = 0; axis < layout.sides[side].rank; axis++)
      if (layout.sides[side].parts[axis] & dynamic)
        layout.sides[side].sizes[axis] = DYNAMIC;
  return layout;
}
