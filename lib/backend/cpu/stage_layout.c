#include "backend/cpu/stage_layout.h"

#include "kernel/stages.h"
#include "schedule/axes.h"

#include <stdlib.h>

enum {
  LINE = 64,
  // Elements for one call. No f32 partial sum takes more than 64 of them before it is widened.
  SEGMENT_ALONG = 64 * MAX_LANES,
  SEGMENT_ACROSS = 16, // Each is a stream of its own to the CPU's prefetcher,
  SEGMENT_NARROW = 64, // unless there are few columns.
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
  STAGED = -1, // In place of a stream's mode.
  LONGEST_KEPT_ROW = 1 << 18,
  LEAST_PREFETCHED_BYTES = 1 << 20,
};

// A launch, while it is laid out.
typedef struct {
  Layout *layout;
  const Nest *nest;
  int64_t *words;
  bool is_across, bypasses, prefetches;
  int64_t
      places[NPU_MAX_RANK]; // Each reduced axis's step in a row that is packed in walking order.
  int64_t element_bytes;    // Of the inputs and the slots.
} Planner;

static size_t words_for(size_t bytes) { return (bytes + sizeof(int64_t) - 1) / sizeof(int64_t); }

size_t layout_words(const CpuKernel *kernel) {
  size_t most = 0;
  for (int keeps = 0; keeps <= 1; keeps++) {
    const StagePlan *plan = kernel->plans[keeps];
    size_t words = (size_t)plan->slots.count + (size_t)kernel->stream_count;
    FOR_EACH (phase, plan->phases)
      words += words_for(sizeof(Walk)) +
               (size_t)(kernel->loop->rank + 3) * (size_t)(phase->kernel->stream_count + 1);
    most = words > most ? words : most;
  }
  return most;
}

static int64_t *take(Planner *planner, size_t words) {
  int64_t *taken = memset(planner->words, 0, words * sizeof(int64_t));
  planner->words += words;
  return taken;
}

static bool moves_along_rows(const Nest *nest, int s) {
  for (int axis = 0; axis < nest->rank; axis++)
    if (is_reduced(nest->kernel->loop, axis) && nest->steps[axis][s])
      return true;
  return false;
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
  prefer_long_axis(layout, planner->is_across ? LEAST_RUN : SEGMENT_ALONG / 4 / layout->row_length);
}

static int64_t parts_of_row(const Planner *planner) {
  int64_t least = planner->is_across ? LEAST_PART_ACROSS : LEAST_PART_ALONG;
  return min64(max64(planner->layout->row_length / least, 1), MOST_PARTS);
}

static int64_t fitting_rows(const Planner *planner) {
  const Layout *layout = planner->layout;
  int64_t row_bytes = max64(layout->row_length * planner->element_bytes, 1);
  int walks = 0;
  FOR_EACH (phase, layout->plan->phases)
    walks += !phase->is_per_row;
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
  int64_t parts = parts_of_row(planner);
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
            : part_bytes(layout) * (size_t)(slot->kind == SLOT_TOTAL ? parts_of_row(planner) : 1);
  }
}

static bool is_prefetched(const Planner *planner, int source) {
  const Nest *nest = planner->nest;
  bool is_packed =
      planner->prefetches && !(planner->bypasses && source >= nest->kernel->loop->inputs.count);
  for (int axis = 0; axis < nest->rank; axis++)
    if (is_reduced(nest->kernel->loop, axis) && nest->sizes[axis] > 1)
      is_packed &= nest->steps[axis][source] == planner->places[axis] * nest->bytes[source];
  return is_packed;
}

// Each phase joins the reduced axes for itself: one that reads only x sums as if nothing else did.
static void join_reduced_axes(Planner *planner, Walk *walk) {
  const Nest *nest = planner->nest;
  const Layout *layout = planner->layout;
  const Phase *phase = walk->phase;
  int count = phase->kernel->stream_count, first_slot = nest->kernel->stream_count;
  walk->row_steps = take(planner, (size_t)count);
  walk->rank = 0;
  for (int axis = 0; axis < nest->rank && !phase->is_per_row; axis++) {
    if (!is_reduced(nest->kernel->loop, axis) || nest->sizes[axis] == 1)
      continue;
    int64_t *steps = walk->steps[walk->rank] = take(planner, (size_t)count + 1);
    walk->sizes[walk->rank++] = nest->sizes[axis];
    steps[count] = planner->places[axis];
    for (int s = 0; s < count; s++) {
      int source = phase->sources[s];
      const Slot *slot =
          source < first_slot ? NULL : &layout->plan->slots.items[source - first_slot];
      steps[s] = !slot                     ? nest->steps[axis][source]
                 : slot->kind == SLOT_KEPT ? planner->places[axis] * TYPES[slot->type].bytes
                                           : 0;
      if (s < phase->first_read && !is_prefetched(planner, source))
        steps[s] = 0;
    }
  }
  walk->rank = join_axes(walk->rank, walk->sizes, walk->steps, NULL, count + 1, count);
  if (!walk->rank) {
    walk->sizes[walk->rank] = 1;
    walk->steps[walk->rank++] = take(planner, (size_t)count);
  }
  for (int s = 0; s < count; s++) {
    int source = phase->sources[s];
    const Slot *slot = source < first_slot ? NULL : &layout->plan->slots.items[source - first_slot];
    walk->row_steps[s] =
        !slot ? layout->steps[0][source]
              : TYPES[slot->type].bytes * (slot->kind == SLOT_KEPT ? layout->row_length : 1);
  }
}

static void cut_rows(const Planner *planner, Walk *walk) {
  const Layout *layout = planner->layout;
  const Loop *loop = planner->nest->kernel->loop;
  // Along a tensor's last axis, the order must not depend on how many rows there are.
  bool is_narrow = layout->sizes[0] <= MAX_LANES && !is_reduced(loop, loop->rank - 1);
  walk->segment = !walk->is_across ? SEGMENT_ALONG : is_narrow ? SEGMENT_NARROW : SEGMENT_ACROSS;
  walk->segments = ceil_div(walk->sizes[0], walk->segment);
  for (int axis = 1; axis < walk->rank; axis++)
    walk->segments *= walk->sizes[axis];
  int64_t parts = min64(parts_of_row(planner), max64(walk->segments, 1));
  walk->parts =
      walk->phase->sums_floats ? parts : min64(parts, layout->shares_rows ? layout->threads : 1);
}

// Weighs the work of spare lanes against the turns of the loop, which cost more with a mask.
static int choose_lanes(const CpuKernel *kernel, int64_t columns) {
  enum { TURN = 2, MASKED_TURN = 5 }; // Cycles.
  int best = kernel->most_lanes;
  int64_t least = INT64_MAX;
  for (int lanes = kernel->most_lanes; lanes >= kernel->least_lanes; lanes /= 2) {
    int64_t cost = ceil_div(min64(columns, SEGMENT_ALONG - 1), lanes) *
                   (kernel->cost * lanes / 16 + (columns % lanes ? MASKED_TURN : TURN));
    if (cost < least) {
      least = cost;
      best = lanes;
    }
  }
  return best;
}

static int stream_mode(const Planner *planner, const Walk *walk, int s, int64_t step,
                       bool is_masked) {
  const CpuKernel *kernel = walk->phase->kernel;
  if (s >= kernel->operand_count)
    return step ? STREAM_COUNTING : STREAM_FIXED;
  const Access *access = loop_operand(kernel->loop, s);
  int64_t bytes = TYPES[access->type].bytes;
  if (s < walk->phase->first_read)
    return is_prefetched(planner, walk->phase->sources[s]) ? STREAM_PREFETCHED : STREAM_UNIFORM;
  if (access->kind == ACCESS_TABLE)
    return table_mode(planner->nest->data[walk->phase->sources[s]]);
  if (s >= walk->phase->first_total)
    return walk->is_across ? STREAM_DENSE : STREAM_UNIFORM;
  if (s >= kernel->loop->inputs.count) // Its step is 0 only if there is one column.
    return !step || step == bytes ? STREAM_DENSE : STAGED;
  return step >= 0 && step <= (is_masked ? 1 : MAX_STRIDE) * bytes ? (int)(step / bytes) : STAGED;
}

static bool is_aligned(const Planner *planner, const Walk *walk, int s) {
  const Layout *layout = planner->layout;
  int source = walk->phase->sources[s];
  uintptr_t bits = (uintptr_t)planner->nest->data[source];
  for (int axis = walk->is_across; axis < layout->rank; axis++)
    bits |= (uintptr_t)layout->steps[axis][source];
  for (int axis = !walk->is_across; axis < walk->rank; axis++)
    bits |= (uintptr_t)walk->steps[axis][s];
  return bits % LINE == 0;
}

// Returns the stream of the axis's counter.
static int choose_unrolled(Walk *walk) {
  const CpuKernel *kernel = walk->phase->kernel;
  for (int s = kernel->operand_count; s < kernel->stream_count; s++)
    for (walk->unrolled = 1; walk->unrolled < walk->rank; walk->unrolled++)
      if (walk->steps[walk->unrolled][s] && walk->sizes[walk->unrolled] <= MOST_UNROLLED)
        return s;
  walk->unrolled = 0;
  return -1;
}

static bool compile_walk(Planner *planner, Walk *walk) {
  const Phase *phase = walk->phase;
  CpuKernel *kernel = phase->kernel;
  const int64_t *steps = walk->is_across ? walk->row_steps : walk->steps[0];
  int64_t columns = walk->is_across ? planner->layout->sizes[0] : walk->sizes[0];
  int lanes = phase->is_per_row ? kernel->least_lanes : choose_lanes(kernel, columns);
  bool is_masked = phase->is_per_row || columns % lanes;
  uint8_t modes[MAX_STREAMS];
  size_t staging = 0;
  walk->staged = take(planner, (size_t)kernel->stream_count);
  for (int s = 0; s < kernel->stream_count; s++) {
    int mode = stream_mode(planner, walk, s, steps[s], is_masked);
    if (mode == STAGED) {
      int64_t elements = planner->layout->block * min64(walk->segment, walk->sizes[0]);
      int64_t bytes = TYPES[loop_operand(kernel->loop, s)->type].bytes;
      staging += (size_t)(walk->staged[s] = ceil_div(max64(elements, 1) * bytes, LINE) * LINE);
    }
    bool is_result =
        s >= kernel->loop->inputs.count && phase->sources[s] < planner->nest->kernel->operand_count;
    if (is_result && planner->bypasses && mode == STREAM_DENSE && !is_masked &&
        is_aligned(planner, walk, s))
      mode |= STREAM_BYPASS;
    modes[s] = (uint8_t)((mode == STAGED ? STREAM_DENSE : mode) | (is_masked ? STREAM_MASKED : 0));
  }
  if (staging > planner->layout->staging_bytes)
    planner->layout->staging_bytes = staging;
  int counter = choose_unrolled(walk);
  for (int step = 0; step < (walk->unrolled ? walk->sizes[walk->unrolled] : 1); step++) {
    if (walk->unrolled)
      modes[counter]++;
    if (!(walk->functions[step] = kernel_function(kernel, lanes, modes)))
      return false;
  }
  return true;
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
  planner.prefetches = !planner.is_across && moved >= LEAST_PREFETCHED_BYTES &&
                       layout->row_length <= LONGEST_KEPT_ROW;
  choose_blocks(&planner);
  place_slots(&planner);
  layout->walks = (Walk *)planner.words;
  planner.words += words_for(sizeof(Walk)) * (size_t)layout->plan->phases.count;
  for (int i = 0; i < layout->plan->phases.count; i++) {
    Walk *walk = &layout->walks[i];
    walk->phase = &layout->plan->phases.items[i];
    walk->is_across = planner.is_across || walk->phase->is_per_row;
    join_reduced_axes(&planner, walk);
    cut_rows(&planner, walk);
    if (!compile_walk(&planner, walk))
      return false;
  }
  return true;
}
