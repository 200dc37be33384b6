#include "backend/cpu/stage_walks.h"

#include "schedule/axes.h"

enum {
  SEGMENT_ACROSS = 16, // Each is a stream of its own to the CPU's prefetcher,
  SEGMENT_NARROW = 64, // unless there are few columns.
  STAGED = -1,         // In place of a stream's mode.
  LEAST_PREFETCHED_RUN = 32,
  LEAST_REALIGNED_BYTES = 3 << 10,
};

static bool reads_source(const Phase *phase, int source) {
  for (int s = phase->first_read; s < phase->kernel->loop->inputs.count; s++)
    if (phase->sources[s] == source)
      return true;
  return false;
}

// A stream that is only prefetched can keep axes from being joined. That must not cut the walk into
// short runs, nor change the order of a sum.
static bool is_prefetched(const Planner *planner, const Phase *phase, int source) {
  const Nest *nest = planner->nest;
  if (!planner->prefetches || (planner->bypasses && source >= nest->kernel->loop->inputs.count))
    return false;
  bool keeps_order = !phase->sums_floats || reads_source(phase, source);
  if (planner->is_across)
    return keeps_order && planner->layout->steps[0][source] == nest->bytes[source];
  int64_t run = planner->layout->row_length;
  for (int axis = 0; axis < nest->rank; axis++)
    if (is_reduced(nest->kernel->loop, axis) && nest->sizes[axis] > 1 &&
        nest->steps[axis][source] != planner->places[axis] * nest->bytes[source])
      run = min64(run, planner->places[axis]);
  return run == planner->layout->row_length || (keeps_order && run >= LEAST_PREFETCHED_RUN);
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
      if (s < phase->first_read && !is_prefetched(planner, phase, source))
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
  int64_t parts = min64(planner->parts, max64(walk->segments, 1));
  walk->parts =
      walk->phase->sums_floats ? parts : min64(parts, layout->shares_rows ? layout->threads : 1);
}

// Weighs the turns of the loop over whole vectors against those of the masked one, which cost more.
static Widths choose_widths(const CpuKernel *kernel, int64_t columns) {
  enum { TURN = 2, MASKED_TURN = 5 }; // Cycles.
  int narrow = kernel->least_lanes;
  Widths best = {0, narrow};
  int64_t least = INT64_MAX;
  for (int lanes = kernel->most_lanes; lanes >= narrow; lanes /= 2) {
    int64_t cost = columns / lanes * (kernel->cost * lanes / 16 + TURN) +
                   ceil_div(columns % lanes, narrow) * (kernel->cost * narrow / 16 + MASKED_TURN);
    if (lanes <= columns && cost < least) {
      least = cost;
      best = (Widths){lanes, columns % lanes ? narrow : 0};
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
    return is_prefetched(planner, walk->phase, walk->phase->sources[s]) ? STREAM_PREFETCHED
                                                                        : STREAM_UNIFORM;
  if (access->kind == ACCESS_TABLE)
    return table_mode(planner->nest->data[walk->phase->sources[s]]);
  if (s >= walk->phase->first_total)
    return walk->is_across ? STREAM_DENSE : STREAM_UNIFORM;
  if (s >= kernel->loop->inputs.count) // Its step is 0 only if there is one column.
    return !step || step == bytes ? STREAM_DENSE : STAGED;
  return step >= 0 && step <= (is_masked ? 1 : MAX_STRIDE) * bytes ? (int)(step / bytes) : STAGED;
}

// The low bits that the address of some row's start has.
static uintptr_t address_bits(const Planner *planner, const Walk *walk, int s) {
  const Layout *layout = planner->layout;
  int source = walk->phase->sources[s];
  uintptr_t bits = (uintptr_t)planner->nest->data[source];
  for (int axis = walk->is_across; axis < layout->rank; axis++)
    bits |= (uintptr_t)layout->steps[axis][source];
  for (int axis = !walk->is_across; axis < walk->rank; axis++)
    bits |= (uintptr_t)walk->steps[axis][s];
  return bits % LINE;
}

// Two calls for a row would change the order of its sums.
static bool can_realign(const Walk *walk, int s, uintptr_t bits) {
  const CpuKernel *kernel = walk->phase->kernel;
  int bytes = TYPES[loop_operand(kernel->loop, s)->type].bytes;
  return !walk->is_across && !walk->phase->sums_floats && walk->realigned < 0 && !(bits % bytes) &&
         walk->sizes[0] * bytes >= LEAST_REALIGNED_BYTES;
}

// Only whole vectors go around the cache. Beside masked ones they must fill their lines.
static void choose_bypasses(Planner *planner, Walk *walk, Widths widths, bool is_staged,
                            uint8_t *modes) {
  const Phase *phase = walk->phase;
  bool writes = false, bypasses = false;
  for (int s = phase->kernel->loop->inputs.count; s < phase->kernel->operand_count; s++) {
    int source = phase->sources[s];
    if (phase->is_per_row || source >= planner->nest->kernel->operand_count)
      continue;
    writes = true;
    bool fills_lines = widths.whole * planner->nest->bytes[source] >= LINE;
    uintptr_t bits = address_bits(planner, walk, s);
    if (!planner->bypasses || walk->staged[s] || (widths.masked && !fills_lines) ||
        (bits && (!widths.masked || is_staged || !can_realign(walk, s, bits))))
      continue;
    modes[s] |= STREAM_BYPASS;
    walk->realigned = bits ? s : walk->realigned;
    bypasses = true;
  }
  // Another result's rows would then start inside its lines.
  for (int s = phase->kernel->loop->inputs.count;
       walk->realigned >= 0 && s < phase->kernel->operand_count; s++)
    modes[s] &= (uint8_t)(s == walk->realigned ? ~0 : ~STREAM_BYPASS);
  planner->bypasses &= bypasses || !writes;
}

// The CPU's prefetcher follows a few long runs. It is late for short ones, and for many at once.
static int64_t distance_ahead(const Planner *planner, const Walk *walk, int s) {
  const Loop *loop = planner->nest->kernel->loop;
  int source = walk->phase->sources[s];
  if (!planner->looks_ahead || walk->phase->is_per_row || source >= loop->inputs.count ||
      loop_operand(loop, source)->kind != ACCESS_ELEMENT ||
      !moves_along_rows(planner->nest, source))
    return 0;
  if (walk->is_across)
    return walk->steps[0][s] * walk->segment;
  return walk->rank > 1 && walk->sizes[0] <= walk->segment ? walk->steps[1][s] : 0;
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
  int narrow = kernel->least_lanes;
  Widths widths = phase->is_per_row ? (Widths){planner->layout->block > narrow ? narrow : 0, narrow}
                                    : choose_widths(kernel, columns);
  bool is_masked = widths.masked;
  uint8_t modes[MAX_STREAMS];
  size_t staging = 0;
  walk->staged = take(planner, (size_t)kernel->stream_count);
  walk->aheads = take(planner, (size_t)kernel->stream_count);
  for (int s = 0; s < kernel->stream_count; s++) {
    int mode = stream_mode(planner, walk, s, steps[s], is_masked);
    if (mode == STAGED) {
      int64_t elements = planner->layout->block * min64(walk->segment, walk->sizes[0]);
      int64_t bytes = TYPES[loop_operand(kernel->loop, s)->type].bytes;
      staging += (size_t)(walk->staged[s] = ceil_div(max64(elements, 1) * bytes, LINE) * LINE);
    }
    walk->aheads[s] = mode == STREAM_DENSE ? distance_ahead(planner, walk, s) : 0;
    mode |= walk->aheads[s] ? STREAM_AHEAD : 0;
    modes[s] = (uint8_t)(mode == STAGED ? STREAM_DENSE : mode);
  }
  walk->realigned = -1;
  choose_bypasses(planner, walk, widths, staging, modes);
  walk->is_one_call = walk->segments == 1 && !staging && walk->realigned < 0;
  if (staging > planner->layout->staging_bytes)
    planner->layout->staging_bytes = staging;
  int counter = choose_unrolled(walk);
  for (int step = 0; step < (walk->unrolled ? walk->sizes[walk->unrolled] : 1); step++) {
    if (walk->unrolled)
      modes[counter]++;
    if (!(walk->functions[step] = kernel_function(kernel, widths, modes)))
      return false;
  }
  return true;
}

bool lay_out_walk(Planner *planner, Walk *walk) {
  walk->is_across = planner->is_across || walk->phase->is_per_row;
  join_reduced_axes(planner, walk);
  cut_rows(planner, walk);
  return compile_walk(planner, walk);
}
