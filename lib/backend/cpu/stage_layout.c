#include "backend/cpu/stage_layout.h"

#include "backend/cpu/stage_walks.h"

#include <stdlib.h>

enum {
  LEAST_PART_ALONG = 4 * SEGMENT_ALONG,
  LEAST_PART_ACROSS = 256,
  MOST_PARTS = 64,
  // A block stays in the first-level cache if its rows allow, and a block of columns in the second.
  BLOCK_BYTES = 16 << 10,
  MOST_ROWS = 256,
  COLUMN_BLOCK_BYTES = 512 << 10,
  LEAST_COLUMNS = 256,
  MOST_COLUMNS = 2048,
  // Shorter rows would fill little of a vector, and so would fewer columns.
  LEAST_RUN = 8,
  TRANSPOSED_ROWS = 32,
  LONGEST_TRANSPOSED_ROW = 1 << 13,
  LONGEST_KEPT_ROW = 1 << 18,
  LEAST_PREFETCHED_BYTES = 1 << 20,
  MOST_PREFETCHED_BYTES = 2 << 20, // Of a block.
  LEAST_PREFETCHED_BLOCKS = 8,
};

static size_t words_for(size_t bytes) { return (bytes + sizeof(int64_t) - 1) / sizeof(int64_t); }

size_t layout_words(const CpuKernel *kernel) {
  size_t most = 0;
  for (int keeps = 0; keeps <= 1; keeps++) {
    const StagePlan *plan = kernel->plans[keeps];
    size_t words = (size_t)plan->slots.count + (size_t)kernel->stream_count;
    FOR_EACH (phase, plan->phases)
      words += words_for(sizeof(Walk)) +
               (size_t)(kernel->loop->rank + 4) * (size_t)(phase->kernel->stream_count + 1);
    most = words > most ? words : most;
  }
  return most;
}

// How well vectors would run along an axis. Operands that repeat stay in the cache, and count less.
static int64_t density(const Nest *nest, int axis) {
  int64_t score = 0;
  for (int s = 0; s < nest->kernel->operand_count; s++) {
    int64_t step = llabs(nest->steps[axis][s]), weight = nest->bytes[s] << 8;
    for (int other = 0; other < nest->rank; other++)
      weight >>= !nest->steps[other][s] && nest->sizes[other] > 1 ? 4 : 0;
    if (step && moves_along_rows(nest, s))
      score += weight * 1024 / min64(step / nest->bytes[s], 1024);
  }
  return score;
}

// Lists the axes with more than one step, densest first; of equals, reduced and later ones.
static int sort_axes(const Nest *nest, int order[NPU_MAX_RANK]) {
  int64_t scores[NPU_MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < nest->rank; axis++) {
    if (nest->sizes[axis] == 1)
      continue;
    scores[axis] = 2 * density(nest, axis) + is_reduced(nest->kernel->loop, axis);
    int at = count++;
    for (; at > 0 && scores[order[at - 1]] <= scores[axis]; at--)
      order[at] = order[at - 1];
    order[at] = axis;
  }
  return count;
}

static bool continues(const Layout *layout, int inner, const int64_t *outer_steps) {
  for (int s = 0; s < layout->nest->kernel->stream_count; s++)
    if (outer_steps[s] != layout->steps[inner][s] * layout->sizes[inner])
      return false;
  return true;
}

static void add_parallel_axis(Layout *layout, int axis) {
  const Nest *nest = layout->nest;
  for (int inner = 0; inner < layout->rank; inner++)
    if (continues(layout, inner, nest->steps[axis])) {
      layout->sizes[inner] *= nest->sizes[axis];
      return;
    }
  layout->sizes[layout->rank] = nest->sizes[axis];
  layout->steps[layout->rank++] = nest->steps[axis];
}

// Blocks cut from an axis of a few heads or colours would be small.
static void prefer_long_axis(Layout *layout, int64_t enough) {
  for (int axis = 1; axis < layout->rank; axis++) {
    if (layout->sizes[0] >= enough || layout->sizes[axis] <= layout->sizes[0])
      continue;
    int64_t size = layout->sizes[0], *steps = layout->steps[0];
    layout->sizes[0] = layout->sizes[axis];
    layout->steps[0] = layout->steps[axis];
    layout->sizes[axis] = size;
    layout->steps[axis] = steps;
  }
}

static void arrange_axes(Planner *planner) {
  Layout *layout = planner->layout;
  const Nest *nest = planner->nest;
  const Loop *loop = nest->kernel->loop;
  int order[NPU_MAX_RANK], count = sort_axes(nest, order);
  planner->is_across = count && !is_reduced(loop, order[0]);
  layout->row_length = 1;
  layout->rank = 0;
  for (int i = 0; i < count; i++) {
    if (!is_reduced(loop, order[i])) {
      add_parallel_axis(layout, order[i]);
      continue;
    }
    planner->places[order[i]] = layout->row_length;
    layout->row_length *= nest->sizes[order[i]];
  }
  if (!layout->rank) {
    layout->sizes[layout->rank] = 1;
    layout->steps[layout->rank++] = take(planner, (size_t)nest->kernel->stream_count);
  }
  planner->is_across |= layout->row_length < LEAST_RUN;
  int64_t least_part = planner->is_across ? LEAST_PART_ACROSS : LEAST_PART_ALONG;
  planner->parts = min64(max64(layout->row_length / least_part, 1), MOST_PARTS);
  prefer_long_axis(layout, planner->is_across ? LEAST_RUN : SEGMENT_ALONG / 4 / layout->row_length);
}

static int element_walks(const StagePlan *plan) {
  int walks = 0;
  FOR_EACH (phase, plan->phases)
    walks += !phase->is_per_row;
  return walks;
}

static int64_t fitting_rows(const Planner *planner) {
  const Layout *layout = planner->layout;
  int64_t row_bytes = max64(layout->row_length * planner->element_bytes, 1);
  int walks = element_walks(layout->plan);
  if (!planner->is_across)
    return min64(max64((walks > 1 ? BLOCK_BYTES : 8 * BLOCK_BYTES) / row_bytes, 1), MOST_ROWS);
  int64_t columns = COLUMN_BLOCK_BYTES / row_bytes / MAX_LANES * MAX_LANES;
  return walks > 1 && columns >= LEAST_COLUMNS ? min64(columns, MOST_COLUMNS) : MOST_COLUMNS;
}

// Short runs that lie side by side in memory, such as the channels of a small image, are read
// whole.
static int64_t adjacent_rows(const Planner *planner) {
  const Nest *nest = planner->nest;
  int64_t run = planner->layout->row_length;
  for (int axis = 0; axis < nest->rank; axis++)
    if (planner->places[axis] == 1 && nest->sizes[axis] > 1)
      run = nest->sizes[axis];
  return planner->is_across ? 1 : max64(SEGMENT_ALONG / 8 / max64(run, 1), 1);
}

// Whether an operand is dense from row to row but not along them, so that squares of it are turned.
static bool has_transposed_operand(const Planner *planner) {
  const Nest *nest = planner->nest;
  for (int s = 0; !planner->is_across && s < nest->kernel->operand_count; s++)
    if (planner->layout->steps[0][s] == nest->bytes[s] && moves_along_rows(nest, s))
      return planner->layout->row_length <= LONGEST_TRANSPOSED_ROW;
  return false;
}

static void choose_blocks(Planner *planner) {
  Layout *layout = planner->layout;
  int64_t outer = 1, size = layout->sizes[0],
          unit = planner->is_across                ? MAX_LANES
                 : has_transposed_operand(planner) ? TRANSPOSED_ROWS
                                                   : 1;
  for (int axis = 1; axis < layout->rank; axis++)
    outer *= layout->sizes[axis];
  int threads = layout->threads =
      threads_for(outer * size * layout->row_length, planner->nest->kernel->cost);
  int64_t cuts = ceil_div(size, max64(fitting_rows(planner), adjacent_rows(planner)));
  bool is_uneven = outer * cuts < 8 * (int64_t)threads && outer * cuts % threads;
  int64_t parts = planner->parts;
  layout->shares_rows = is_uneven && parts > 1 && (parts >= threads || size < unit * threads);
  if (is_uneven && !layout->shares_rows)
    cuts = ceil_div(cuts, threads) * threads;
  layout->block = min64(ceil_div(ceil_div(size, cuts), unit) * unit, size);
  layout->blocks = outer * ceil_div(size, layout->block);
}

static void place_slots(Planner *planner) {
  Layout *layout = planner->layout;
  layout->slot_offsets = (size_t *)take(planner, (size_t)layout->plan->slots.count);
  layout->scratch_bytes = 0;
  FOR_EACH (slot, layout->plan->slots) {
    layout->slot_offsets[slot - layout->plan->slots.items] = layout->scratch_bytes;
    int64_t elements = layout->block * layout->row_length;
    layout->scratch_bytes +=
        slot->kind == SLOT_KEPT
            ? (size_t)(ceil_div(elements * TYPES[slot->type].bytes, LINE) * LINE)
            : part_bytes(layout) * (size_t)(slot->kind == SLOT_TOTAL ? planner->parts : 1);
  }
}

bool lay_out_stages(Layout *layout, const Nest *nest, int64_t *words) {
  Planner planner = {layout, nest, words};
  const CpuKernel *kernel = nest->kernel;
  layout->nest = nest;
  layout->staging_bytes = 0;
  arrange_axes(&planner);
  layout->plan = kernel->plans[!planner.is_across && layout->row_length <= LONGEST_KEPT_ROW];
  int64_t moved = 0;
  for (int s = 0; s < kernel->operand_count; s++) {
    if (access_axes(loop_operand(kernel->loop, s)) != every_axis(kernel->loop))
      continue;
    moved += nest->bytes[s];
    planner.element_bytes += s < kernel->loop->inputs.count ? nest->bytes[s] : 0;
  }
  FOR_EACH (slot, layout->plan->slots)
    planner.element_bytes += slot->kind == SLOT_KEPT ? TYPES[slot->type].bytes : 0;
  for (int axis = 0; axis < nest->rank; axis++)
    moved *= nest->sizes[axis];
  planner.bypasses = !nest->in_place && exceeds_cache(moved);
  choose_blocks(&planner);
  int64_t block_bytes = layout->block * layout->row_length * planner.element_bytes;
  planner.prefetches =
      moved >= max64(LEAST_PREFETCHED_BYTES, LEAST_PREFETCHED_BLOCKS * block_bytes) &&
      block_bytes <= MOST_PREFETCHED_BYTES && element_walks(layout->plan) > 1;
  planner.looks_ahead = !planner.prefetches && exceeds_cache(moved);
  place_slots(&planner);
  layout->walks = (Walk *)planner.words;
  planner.words += words_for(sizeof(Walk)) * (size_t)layout->plan->phases.count;
  // Backwards, since how results are written decides whether an earlier phase prefetches them.
  for (int i = layout->plan->phases.count; i-- > 0;) {
    Walk *walk = &layout->walks[i];
    walk->phase = &layout->plan->phases.items[i];
    if (!lay_out_walk(&planner, walk))
      return false;
  }
  return true;
}
