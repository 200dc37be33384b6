// Takes each block of rows through the phases of a kernel that reduces.
#include "backend/cpu/stage_layout.h"

#include "backend/cpu/block_copy.h"

#include <omp.h>
#include <stdlib.h>

enum { LINE = 64, LOCAL_BYTES = 96 << 10 };

typedef struct {
  const Layout *layout;
  char *scratch;
  char **origins;   // Of the block, in each of the kernel's streams and then in each slot.
  int64_t *to_next; // For each of the kernel's streams: the bytes to an input's next block, or 0.
  char *staging;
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

// An input that is only prefetched is that of the next block.
static char *origin_of(const Worker *worker, const Phase *phase, int s) {
  int source = phase->sources[s];
  return offset_by(worker->origins[source], s < phase->first_read ? worker->to_next[source] : 0);
}

// Where a stream's segment lies, with the rows and columns that the phase's function sees.
static Block home_of(const Worker *worker, const Walk *walk, int s, int64_t part,
                     const int64_t *at) {
  const Phase *phase = walk->phase;
  bool is_total = s >= phase->first_total && s < phase->kernel->operand_count;
  int64_t offset = is_total ? part * (int64_t)part_bytes(worker->layout) : 0;
  for (int axis = 0; axis < walk->rank; axis++)
    offset += at[axis] * walk->steps[axis][s];
  int64_t along = walk->steps[0][s], across = walk->row_steps[s];
  char *data = offset_by(origin_of(worker, phase, s), offset);
  return walk->is_across ? (Block){data, along, across} : (Block){data, across, along};
}

static int run_realigned(const Walk *walk, CpuFunction *function, const Stream *streams,
                         int64_t columns, int64_t rows) {
  int count = walk->phase->kernel->stream_count, faults = 0;
  Stream head[count], rest[count];
  memcpy(head, streams, sizeof head);
  memcpy(rest, streams, sizeof rest);
  for (int64_t row = 0; row < rows; row++) {
    int64_t gap = (int64_t)(-(uintptr_t)head[walk->realigned].data % LINE);
    int64_t before = min64(gap / walk->steps[0][walk->realigned], columns);
    faults |= function(head, before, 1, scalar_fallback);
    for (int s = 0; s < count; s++) {
      rest[s].data = offset_by(head[s].data, before * walk->steps[0][s]);
      head[s].data = offset_by(head[s].data, head[s].row_step);
    }
    faults |= function(rest, columns - before, 1, scalar_fallback);
  }
  return faults;
}

static void run_segment(Worker *worker, const Walk *walk, int64_t part, const int64_t *at) {
  const CpuKernel *kernel = walk->phase->kernel;
  int64_t length = min64(walk->segment, walk->sizes[0] - at[0]);
  int64_t rows = walk->is_across ? length : worker->rows,
          columns = walk->is_across ? worker->rows : length;
  Stream streams[kernel->stream_count];
  char *buffer = worker->staging;
  for (int s = 0; s < kernel->stream_count; buffer += walk->staged[s++]) {
    Block home = home_of(worker, walk, s, part, at);
    streams[s] = (Stream){home.data, home.row_step, walk->aheads[s]};
    if (!walk->staged[s])
      continue;
    int bytes = TYPES[loop_operand(kernel->loop, s)->type].bytes;
    streams[s] = (Stream){buffer, columns * bytes};
    if (s < kernel->loop->inputs.count)
      block_copy((Block){buffer, columns * bytes, bytes}, home, rows, columns, bytes);
  }
  CpuFunction *function = walk->functions[walk->unrolled ? at[walk->unrolled] : 0];
  worker->faults |= walk->realigned >= 0 ? run_realigned(walk, function, streams, columns, rows)
                                         : function(streams, columns, rows, scalar_fallback);
  for (int s = kernel->loop->inputs.count; buffer != worker->staging && s < kernel->operand_count;
       s++) {
    int bytes = TYPES[loop_operand(kernel->loop, s)->type].bytes;
    if (walk->staged[s])
      block_copy(home_of(worker, walk, s, part, at),
                 (Block){streams[s].data, columns * bytes, bytes}, rows, columns, bytes);
  }
}

static void start_totals(const Worker *worker, const Walk *walk, int64_t part) {
  const Phase *phase = walk->phase;
  for (int s = phase->first_total; s < phase->kernel->operand_count; s++) {
    const Slot *slot = slot_of(worker->layout, phase->sources[s]);
    fill(worker->origins[phase->sources[s]] + (size_t)part * part_bytes(worker->layout), slot->type,
         slot->start, worker->rows);
  }
}

// As run_part does, with none of the bookkeeping that would cost short rows a fifth of their time.
static void run_in_one_call(Worker *worker, const Walk *walk) {
  const Phase *phase = walk->phase;
  const int64_t *row_steps = walk->is_across ? walk->steps[0] : walk->row_steps;
  int count = phase->kernel->stream_count;
  Stream streams[count];
  start_totals(worker, walk, 0);
  for (int s = 0; s < count; s++)
    streams[s] = (Stream){origin_of(worker, phase, s), row_steps[s], walk->aheads[s]};
  int64_t length = walk->sizes[0];
  worker->faults |= walk->functions[0](streams, walk->is_across ? worker->rows : length,
                                       walk->is_across ? length : worker->rows, scalar_fallback);
}

static void run_part(Worker *worker, const Walk *walk, int64_t part) {
  start_totals(worker, walk, part);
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

static void find_block(const Layout *layout, int64_t block, int64_t at[NPU_MAX_RANK]) {
  at[0] = block * layout->block;
  if (layout->rank > 1) {
    int64_t cuts = ceil_div(layout->sizes[0], layout->block), rest = block / cuts;
    at[0] = block % cuts * layout->block;
    for (int axis = 1; axis < layout->rank; rest /= layout->sizes[axis++])
      at[axis] = rest % layout->sizes[axis];
  }
}

static void go_to_block(Worker *worker, int64_t block) {
  const Layout *layout = worker->layout;
  int64_t at[NPU_MAX_RANK], next[NPU_MAX_RANK];
  int inputs = layout->nest->kernel->loop->inputs.count;
  find_block(layout, block, at);
  find_block(layout, block + 1, next);
  worker->rows = min64(layout->block, layout->sizes[0] - at[0]);
  for (int s = 0; s < layout->nest->kernel->stream_count; s++) {
    int64_t offset = worker->to_next[s] = 0;
    for (int axis = 0; axis < layout->rank; axis++) {
      offset += at[axis] * layout->steps[axis][s];
      worker->to_next[s] += s < inputs ? (next[axis] - at[axis]) * layout->steps[axis][s] : 0;
    }
    worker->origins[s] = offset_by(layout->nest->data[s], offset);
  }
}

static void point_at_slots(Worker *worker) {
  const Layout *layout = worker->layout;
  for (int i = 0; i < layout->plan->slots.count; i++)
    worker->origins[layout->nest->kernel->stream_count + i] =
        worker->scratch + layout->slot_offsets[i];
}

static void write_lengths(const Layout *layout, char *scratch) {
  for (int i = 0; i < layout->plan->slots.count; i++)
    if (layout->plan->slots.items[i].kind == SLOT_LENGTH)
      fill(scratch + layout->slot_offsets[i], NPU_I64, (Bits)layout->row_length, layout->block);
}

static void run_blocks(Worker *worker, int share, int shares) {
  const Layout *layout = worker->layout;
  write_lengths(layout, worker->scratch);
  int64_t end = layout->blocks * (share + 1) / shares;
  for (int64_t block = layout->blocks * share / shares; block < end; block++) {
    go_to_block(worker, block);
    for (const Walk *walk = layout->walks; walk < layout->walks + layout->plan->phases.count;
         walk++) {
      if (walk->is_one_call) {
        run_in_one_call(worker, walk);
        continue;
      }
      for (int64_t part = 0; part < walk->parts; part++)
        run_part(worker, walk, part);
      combine_parts(worker, walk);
    }
  }
}

// Every thread of the team calls this. The first also does all that is done once for each row.
static void run_parts(Worker *worker, int share, int shares) {
  const Layout *layout = worker->layout;
  if (!share)
    write_lengths(layout, worker->scratch);
  for (int64_t block = 0; block < layout->blocks; block++) {
    go_to_block(worker, block);
    for (const Walk *walk = layout->walks; walk < layout->walks + layout->plan->phases.count;
         walk++) {
      if (walk->phase->is_per_row) {
        if (!share)
          run_part(worker, walk, 0);
        continue;
      }
      if (block || walk > layout->walks) {
#pragma omp barrier
      }
      for (int64_t part = walk->parts * share / shares; part < walk->parts * (share + 1) / shares;
           part++)
        run_part(worker, walk, part);
#pragma omp barrier
      if (!share)
        combine_parts(worker, walk);
    }
  }
}

// Each thread has memory to stage in, and then its slots. Shared slots come after them all.
static size_t thread_bytes(const Layout *layout) {
  return layout->staging_bytes + (layout->shares_rows ? 0 : layout->scratch_bytes);
}

static int run_share(const Layout *layout, char *memory, int share, int shares) {
  char *origins[layout->nest->kernel->stream_count + layout->plan->slots.count];
  int64_t to_next[layout->nest->kernel->stream_count];
  char *own = memory + (size_t)share * thread_bytes(layout);
  Worker worker = {.layout = layout,
                   .scratch = layout->shares_rows
                                  ? memory + (size_t)layout->threads * thread_bytes(layout)
                                  : own + layout->staging_bytes,
                   .origins = origins,
                   .to_next = to_next,
                   .staging = own};
  point_at_slots(&worker);
  (layout->shares_rows ? run_parts : run_blocks)(&worker, share, shares);
  return worker.faults;
}

int sweep_stages(const Nest *nest) {
  int64_t words[layout_words(nest->kernel)];
  Layout layout;
  if (!lay_out_stages(&layout, nest, words))
    return SWEEP_FAILED;
  size_t bytes = (size_t)layout.threads * thread_bytes(&layout) +
                 (layout.shares_rows ? layout.scratch_bytes : 0);
  _Alignas(LINE) char local[LOCAL_BYTES];
  char *memory = bytes <= sizeof local ? local : aligned_alloc(LINE, bytes);
  if (!memory)
    return SWEEP_FAILED;
  int faults = 0;
  if (layout.threads == 1) {
    faults = run_share(&layout, memory, 0, 1);
  } else {
#pragma omp parallel num_threads(layout.threads) reduction(| : faults)
    {
      faults = run_share(&layout, memory, omp_get_thread_num(), omp_get_num_threads());
      atomic_thread_fence(memory_order_seq_cst); // Stores that bypass the cache are weakly ordered.
    }
  }
  if (memory != local)
    free(memory);
  return faults;
}
