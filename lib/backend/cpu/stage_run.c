// Takes each block of rows through the phases of a kernel that reduces.
#include "backend/cpu/stage_layout.h"

#include <omp.h>
#include <stdlib.h>

enum { LINE = 64, LOCAL_BYTES = 64 << 10 };

typedef struct {
  const Layout *layout;
  char *scratch;
  char **origins; // Of the block, in each of the kernel's streams and then in each slot.
  int64_t rows;
  int faults;
} Worker;

static void fill(char *to, NpuType type, Bits bits, int64_t count) {
  if (TYPES[type].bytes == sizeof(uint64_t))
    for (int64_t i = 0; i < count; i++)
      ((uint64_t *)to)[i] = bits;
  else
    for (int64_t i = 0; i < count; i++)
      ((uint32_t *)to)[i] = (uint32_t)bits;
}

static const Slot *slot_of(const Layout *layout, int source) {
  return &layout->plan->slots.items[source - layout->nest->kernel->stream_count];
}

static void run_segment(Worker *worker, const Walk *walk, int64_t part, const int64_t *at) {
  const Phase *phase = walk->phase;
  int count = phase->kernel->stream_count;
  Stream streams[count];
  for (int s = 0; s < count; s++) {
    bool is_total = s >= phase->first_total && s < phase->kernel->operand_count;
    int64_t offset = is_total ? part * (int64_t)part_bytes(worker->layout) : 0;
    for (int axis = 0; axis < walk->rank; axis++)
      offset += at[axis] * walk->steps[axis][s];
    int64_t along = walk->steps[0][s], across = walk->row_steps[s];
    if (s < phase->first_read &&
        phase->sources[s] < worker->layout->nest->kernel->loop->inputs.count)
      offset += worker->rows * across;
    streams[s] = (Stream){offset_by(worker->origins[phase->sources[s]], offset),
                          walk->is_across ? along : across, walk->is_across ? across : along};
  }
  int64_t length = min64(walk->segment, walk->sizes[0] - at[0]);
  CpuFunction *function = walk->functions[walk->unrolled ? at[walk->unrolled] : 0];
  worker->faults |= function(streams, walk->is_across ? worker->rows : length,
                             walk->is_across ? length : worker->rows, scalar_fallback);
}

static void run_part(Worker *worker, const Walk *walk, int64_t part) {
  const Phase *phase = walk->phase;
  for (int s = phase->first_total; s < phase->kernel->operand_count; s++) {
    const Slot *slot = slot_of(worker->layout, phase->sources[s]);
    fill(worker->origins[phase->sources[s]] + (size_t)part * part_bytes(worker->layout), slot->type,
         slot->start, worker->rows);
  }
  int64_t first = 0, end = walk->segments, at[NPU_MAX_RANK];
  if (walk->parts > 1) {
    first = walk->segments * part / walk->parts;
    end = walk->segments * (part + 1) / walk->parts;
  }
  for (int64_t axis = 0, rest = first; axis < walk->rank; axis++) {
    int64_t size = axis || !rest ? walk->sizes[axis] : ceil_div(walk->sizes[0], walk->segment);
    at[axis] = rest ? rest % size * (axis ? 1 : walk->segment) : 0;
    rest = rest ? rest / size : 0;
  }
  for (int64_t segment = first; segment < end; segment++) {
    run_segment(worker, walk, part, at);
    at[0] += walk->segment;
    for (int axis = 0; axis + 1 < walk->rank && at[axis] >= walk->sizes[axis]; axis++) {
      at[axis] = 0;
      at[axis + 1]++;
    }
  }
}

static void combine_into(char *totals, const char *part, const Slot *slot, int64_t rows) {
  if (slot->combiner == OP_ADDF) {
    for (int64_t i = 0; i < rows; i++)
      ((double *)totals)[i] += ((const double *)part)[i];
    return;
  }
  int64_t bytes = TYPES[slot->type].bytes;
  for (int64_t at = 0; at < rows * bytes; at += bytes) {
    Bits both[3] = {bits_load(slot->type, totals + at), bits_load(slot->type, part + at)}, combined;
    evaluate((Operation){slot->combiner, slot->type, slot->type}, both, &combined);
    bits_store(slot->type, totals + at, combined);
  }
}

static void combine_parts(const Worker *worker, const Walk *walk) {
  const Phase *phase = walk->phase;
  for (int s = phase->first_total; walk->parts > 1 && s < phase->kernel->operand_count; s++) {
    char *totals = worker->origins[phase->sources[s]];
    for (int64_t part = 1; part < walk->parts; part++)
      combine_into(totals, totals + (size_t)part * part_bytes(worker->layout),
                   slot_of(worker->layout, phase->sources[s]), worker->rows);
  }
}

static void go_to_block(Worker *worker, int64_t block) {
  const Layout *layout = worker->layout;
  int64_t at[NPU_MAX_RANK] = {block * layout->block};
  if (layout->rank > 1) {
    int64_t cuts = ceil_div(layout->sizes[0], layout->block), rest = block / cuts;
    at[0] = block % cuts * layout->block;
    for (int axis = 1; axis < layout->rank; rest /= layout->sizes[axis++])
      at[axis] = rest % layout->sizes[axis];
  }
  worker->rows = min64(layout->block, layout->sizes[0] - at[0]);
  for (int s = 0; s < layout->nest->kernel->stream_count; s++) {
    int64_t offset = 0;
    for (int axis = 0; axis < layout->rank; axis++)
      offset += at[axis] * layout->steps[axis][s];
    worker->origins[s] = offset_by(layout->nest->data[s], offset);
  }
}

static void point_at_slots(Worker *worker) {
  const Layout *layout = worker->layout;
  for (int i = 0; i < layout->plan->slots.count; i++)
    worker->origins[layout->nest->kernel->stream_count + i] =
        worker->scratch + layout->slot_offsets[i];
}

static char *begin_scratch(const Layout *layout, char *local) {
  char *scratch =
      layout->scratch_bytes <= LOCAL_BYTES ? local : aligned_alloc(LINE, layout->scratch_bytes);
  for (int i = 0; scratch && i < layout->plan->slots.count; i++)
    if (layout->plan->slots.items[i].kind == SLOT_LENGTH)
      fill(scratch + layout->slot_offsets[i], NPU_I64, (Bits)layout->row_length, layout->block);
  return scratch;
}

static int run_blocks(const Layout *layout, int share, int shares) {
  _Alignas(LINE) char local[LOCAL_BYTES];
  char *origins[layout->nest->kernel->stream_count + layout->plan->slots.count];
  Worker worker = {layout, begin_scratch(layout, local), origins};
  if (!worker.scratch)
    return SWEEP_FAILED;
  point_at_slots(&worker);
  int64_t end = layout->blocks * (share + 1) / shares;
  for (int64_t block = layout->blocks * share / shares; block < end; block++) {
    go_to_block(&worker, block);
    for (const Walk *walk = layout->walks; walk < layout->walks + layout->plan->phases.count;
         walk++) {
      for (int64_t part = 0; part < walk->parts; part++)
        run_part(&worker, walk, part);
      combine_parts(&worker, walk);
    }
  }
  if (worker.scratch != local)
    free(worker.scratch);
  return worker.faults;
}

// Every thread of the team calls this. The first also does all that is done once for each row.
static int run_parts(const Layout *layout, char *scratch, int share, int shares) {
  char *origins[layout->nest->kernel->stream_count + layout->plan->slots.count];
  Worker worker = {layout, scratch, origins};
  point_at_slots(&worker);
  for (int64_t block = 0; block < layout->blocks; block++) {
    go_to_block(&worker, block);
    for (const Walk *walk = layout->walks; walk < layout->walks + layout->plan->phases.count;
         walk++) {
      if (walk->phase->is_per_row) {
        if (!share)
          run_part(&worker, walk, 0);
        continue;
      }
      if (block || walk > layout->walks) {
#pragma omp barrier
      }
      for (int64_t part = walk->parts * share / shares; part < walk->parts * (share + 1) / shares;
           part++)
        run_part(&worker, walk, part);
#pragma omp barrier
      if (!share)
        combine_parts(&worker, walk);
    }
  }
  return worker.faults;
}

int sweep_stages(const Nest *nest) {
  int64_t words[layout_words(nest->kernel)];
  Layout layout;
  if (!lay_out_stages(&layout, nest, words))
    return SWEEP_FAILED;
  if (layout.threads == 1)
    return run_blocks(&layout, 0, 1);
  _Alignas(LINE) char local[LOCAL_BYTES];
  char *shared = layout.shares_rows ? begin_scratch(&layout, local) : local;
  if (!shared)
    return SWEEP_FAILED;
  int faults = 0;
#pragma omp parallel reduction(| : faults)
  {
    int share = omp_get_thread_num(), shares = omp_get_num_threads();
    faults = layout.shares_rows ? run_parts(&layout, shared, share, shares)
                                : run_blocks(&layout, share, shares);
    atomic_thread_fence(memory_order_seq_cst); // Stores that bypass the cache are weakly ordered.
  }
  if (shared != local)
    free(shared);
  return faults;
}
