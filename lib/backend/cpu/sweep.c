// A kernel takes rows whose operands are uniform or have a small stride. Any other operand is
// staged: a tile of it is copied to or from a buffer that stays in the first-level cache. Rows
// shorter than a vector are staged many at a time, as one long row.
#include "backend/cpu/nest.h"

#include "backend/cpu/block_copy.h"

#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum {
  STAGING_BYTES = 24 << 10,
  // Transposed tiles use the second-level cache: short runs from far apart would defeat
  // prefetching.
  TRANSPOSING_BYTES = 64 << 10,
  TRANSPOSED_ROWS = 128,
  LINE = 64,
  // In cycles. Below this, waking the other threads costs more than they save.
  LEAST_WORK_FOR_THREADS = 12000,
};

// How a range of columns is run.
typedef struct {
  CpuFunction *function;
  int64_t first, columns;
  int64_t tile_rows, tile_columns;
  size_t staging_bytes; // 0 if nothing is staged.
  bool is_flat;
  bool staged[MAX_STREAMS];
} Strip;

static bool is_output(const CpuKernel *kernel, int stream) {
  return stream >= kernel->loop->inputs.count && stream < kernel->operand_count;
}

static int64_t staged_bytes(const Nest *nest, int stream) {
  return nest->bytes[stream] ? nest->bytes[stream] : (int64_t)sizeof(int64_t);
}

static size_t buffer_bytes(const Nest *nest, const Strip *strip, int stream) {
  int64_t elements = max64(strip->tile_rows * strip->tile_columns, 1) + nest->lanes;
  return (size_t)(ceil_div(elements * staged_bytes(nest, stream), LINE) * LINE);
}

// Whether the output and its copies leave no gap between them.
static bool fills_memory(const Nest *nest, int s) {
  int copies = nest->kernel->copies, first = s - (s - nest->kernel->loop->inputs.count) % copies;
  return nest->steps[0][s] == (int64_t)copies * nest->bytes[s] &&
         (copies == 1 || nest->data[first + 1] - nest->data[first] == nest->bytes[s]);
}

bool exceeds_cache(int64_t bytes) {
  static atomic_long cache_bytes;
  if (bytes < 1 << 22)
    return false;
  if (!cache_bytes)
    cache_bytes = min64(max64(sysconf(_SC_LEVEL3_CACHE_SIZE), 1 << 23), 1 << 25);
  return bytes > cache_bytes;
}

// A large output that is written once would only push the inputs out of the cache.
static bool can_bypass_cache(const Nest *nest) {
  int64_t bytes = 0;
  for (int s = 0; s < nest->kernel->operand_count; s++)
    bytes += nest->steps[0][s] ? nest->bytes[s] : 0;
  for (int dim = 0; dim < nest->rank; dim++)
    bytes *= nest->sizes[dim];
  if (nest->in_place || !exceeds_cache(bytes))
    return false;
  for (int s = nest->kernel->loop->inputs.count; s < nest->kernel->operand_count;
       s += (int)(nest->steps[0][s] / nest->bytes[s])) {
    uintptr_t bits = (uintptr_t)nest->data[s];
    for (int dim = 1; dim < nest->rank; dim++)
      bits |= (uintptr_t)nest->steps[dim][s];
    if (bits % LINE || (nest->steps[0][s] != nest->bytes[s] && !fills_memory(nest, s)))
      return false;
  }
  return true;
}

static int choose_mode(const Nest *nest, Strip *strip, int s) {
  int64_t step = nest->steps[0][s], bytes = nest->bytes[s];
  bool writes = is_output(nest->kernel, s),
       same_in_all_rows = nest->sizes[1] == 1 || !nest->steps[1][s];
  if (s < nest->kernel->operand_count && loop_operand(nest->kernel->loop, s)->kind == ACCESS_TABLE)
    return table_mode(nest->data[s]);
  if (!step && !writes && (!strip->is_flat || same_in_all_rows))
    return bytes ? STREAM_UNIFORM : STREAM_FIXED;
  if (!strip->is_flat && !bytes && step == 1)
    return STREAM_COUNTING;
  if (!strip->is_flat && bytes) {
    if (step == bytes)
      return STREAM_DENSE;
    if (writes ? fills_memory(nest, s) : step > 0 && step <= MAX_STRIDE * bytes)
      return (int)(step / bytes);
  }
  strip->staged[s] = true;
  return STREAM_DENSE;
}

static bool plan_strip(const Nest *nest, Strip *strip, bool bypasses) {
  CpuKernel *kernel = nest->kernel;
  uint8_t modes[MAX_STREAMS];
  int64_t bytes = 0, lanes = nest->lanes;
  bool transposes = false;
  strip->is_flat = strip->columns < lanes && !nest->is_masked;
  for (int s = 0; s < kernel->stream_count; s++) {
    strip->staged[s] = false;
    modes[s] = (uint8_t)choose_mode(nest, strip, s);
    if (bypasses && !strip->is_flat && is_output(kernel, s))
      modes[s] |= STREAM_BYPASS;
    bytes += strip->staged[s] ? staged_bytes(nest, s) : 0;
    transposes |= strip->staged[s] && nest->steps[1][s] == nest->bytes[s];
  }
  strip->staging_bytes = 0;
  if (bytes) {
    bool is_far = transposes && strip->columns >= TRANSPOSED_ROWS &&
                  nest->sizes[0] * nest->sizes[1] * bytes > 16 * (int64_t)TRANSPOSING_BYTES;
    int64_t elements =
        max64((is_far ? TRANSPOSING_BYTES : STAGING_BYTES) / bytes / lanes, 2) * lanes;
    int64_t least_rows = !transposes ? 1 : min64(nest->sizes[1], is_far ? TRANSPOSED_ROWS : LINE);
    strip->tile_columns = min64(strip->columns, max64(elements / least_rows / lanes, 1) * lanes);
    strip->tile_rows = max64(elements / strip->tile_columns, 1);
    if (strip->is_flat)
      strip->tile_rows = max64(strip->tile_rows / lanes, 1) * lanes;
    strip->tile_rows = min64(strip->tile_rows, nest->sizes[1]);
    for (int s = 0; s < kernel->stream_count; s++)
      strip->staging_bytes += strip->staged[s] ? buffer_bytes(nest, strip, s) : 0;
  }
  Widths widths =
      nest->is_masked ? (Widths){.masked = nest->lanes} : (Widths){.whole = nest->lanes};
  strip->function = kernel_function(kernel, widths, modes);
  return strip->function != NULL;
}

static void stage_counter(int64_t *to, Block from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = 0; column < columns; column++)
      *to++ = (intptr_t)from.data + row * from.row_step + column * from.column_step;
}

typedef struct {
  const Nest *nest;
  char *staging;
  int faults;
} Worker;

typedef struct {
  int64_t row, column, rows, columns;
  bool repeats; // The buffers still hold a tile of the same columns, and at least as many rows.
} Tile;

static void run_tile(Worker *worker, const Strip *strip, char *const *origin, Tile tile) {
  const Nest *nest = worker->nest;
  int count = nest->kernel->stream_count, lanes = nest->lanes;
  int64_t elements = tile.rows * tile.columns, padded = ceil_div(elements, lanes) * lanes;
  Stream streams[count];
  Block homes[count];
  char *buffer = worker->staging;
  for (int s = 0; s < count; s++) {
    int64_t bytes = staged_bytes(nest, s);
    Block home = homes[s] = (Block){
        offset_by(origin[s], tile.row * nest->steps[1][s] + tile.column * nest->steps[0][s]),
        nest->steps[1][s], nest->steps[0][s]};
    streams[s] = (Stream){home.data, home.row_step};
    if (!strip->staged[s])
      continue;
    bool is_one_run = strip->is_flat && padded == elements && nest->bytes[s] &&
                      home.column_step == bytes && home.row_step == tile.columns * bytes;
    if (!is_one_run)
      streams[s] = (Stream){buffer, tile.columns * bytes};
    if (!is_one_run && !is_output(nest->kernel, s)) {
      if (!nest->bytes[s])
        stage_counter((int64_t *)buffer, home, tile.rows, tile.columns);
      else if (!tile.repeats || home.row_step)
        block_copy((Block){buffer, tile.columns * bytes, bytes}, home, tile.rows, tile.columns,
                   (int)bytes);
      // Spare lanes repeat a real element, so that they raise no fault of their own.
      if (strip->is_flat && padded > elements)
        block_copy((Block){buffer + elements * bytes, 0, bytes},
                   (Block){buffer + (elements - 1) * bytes, 0, 0}, 1, padded - elements,
                   (int)bytes);
    }
    buffer += buffer_bytes(nest, strip, s);
  }
  worker->faults |= strip->function(streams, strip->is_flat ? padded : tile.columns,
                                    strip->is_flat ? 1 : tile.rows, scalar_fallback);
  for (int s = nest->kernel->loop->inputs.count; s < nest->kernel->operand_count; s++)
    if (streams[s].data != homes[s].data)
      block_copy(homes[s], (Block){streams[s].data, streams[s].row_step, nest->bytes[s]}, tile.rows,
                 tile.columns, nest->bytes[s]);
}

static void run_block(Worker *worker, const Strip *strip, char *const *origin, int64_t first,
                      int64_t end, int64_t rows) {
  if (!strip->staging_bytes) {
    const Nest *nest = worker->nest;
    Stream streams[MAX_STREAMS];
    for (int s = 0; s < nest->kernel->stream_count; s++)
      streams[s] = (Stream){offset_by(origin[s], first * nest->steps[0][s]), nest->steps[1][s]};
    worker->faults |= strip->function(streams, end - first, rows, scalar_fallback);
    return;
  }
  int64_t shortest = strip->is_flat ? 1 : worker->nest->lanes;
  for (int64_t row = 0; row < rows; row += strip->tile_rows)
    for (int64_t next = first; next < end; next += strip->tile_columns) {
      int64_t column = min64(next, end - shortest);
      run_tile(worker, strip, origin,
               (Tile){row, column, min64(strip->tile_rows, rows - row),
                      min64(strip->tile_columns, end - column),
                      row > 0 && end - first <= strip->tile_columns});
    }
}

// Rows are numbered through all the outer axes.
static void run_rows(Worker *worker, const Strip *strip, int64_t first, int64_t end,
                     int64_t first_row, int64_t end_row) {
  const Nest *nest = worker->nest;
  int count = nest->kernel->stream_count;
  int64_t at[NPU_MAX_RANK], rest = first_row;
  char *origin[MAX_STREAMS];
  for (int dim = 1; dim < nest->rank; dim++) {
    at[dim] = rest ? rest % nest->sizes[dim] : 0;
    rest = rest ? rest / nest->sizes[dim] : 0;
  }
  for (int64_t row = first_row, rows; row < end_row; row += rows) {
    for (int s = 0; s < count; s++) {
      int64_t offset = 0;
      for (int dim = 1; dim < nest->rank; dim++)
        offset += at[dim] * nest->steps[dim][s];
      origin[s] = offset_by(nest->data[s], offset);
    }
    rows = min64(end_row - row, nest->sizes[1] - at[1]);
    run_block(worker, strip, origin, first, end, rows);
    at[1] = 0;
    for (int dim = 2; dim < nest->rank && ++at[dim] == nest->sizes[dim]; dim++)
      at[dim] = 0;
  }
}

static int run_share(const Nest *nest, const Strip *strip, int64_t rows, int share, int shares) {
  _Alignas(LINE) char local[TRANSPOSING_BYTES + STAGING_BYTES / 2];
  Worker worker = {
      nest,
      strip->staging_bytes <= sizeof local ? local : aligned_alloc(LINE, strip->staging_bytes), 0};
  if (!worker.staging)
    return SWEEP_FAILED;
  int64_t first = strip->first, end = first + strip->columns, units = strip->columns / MAX_LANES;
  if (shares == 1)
    run_rows(&worker, strip, first, end, 0, rows);
  else if (rows < 8 * (int64_t)shares && rows % shares && units >= shares)
    run_rows(&worker, strip, first + units * share / shares * MAX_LANES,
             share + 1 == shares ? end : first + units * (share + 1) / shares * MAX_LANES, 0, rows);
  else
    run_rows(&worker, strip, first, end, rows * share / shares, rows * (share + 1) / shares);
  if (worker.staging != local)
    free(worker.staging);
  return worker.faults;
}

// OpenMP's threads do not survive a fork, and waiting for them would never end.
static atomic_bool is_forked;
static void note_fork(void) { is_forked = true; }
__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, note_fork);
}

int threads_for(int64_t steps, int64_t cost) {
  bool stays_alone = steps * cost / 16 < LEAST_WORK_FOR_THREADS || is_forked || omp_in_parallel();
  return stays_alone ? 1 : omp_get_max_threads();
}

static int run_strip(const Nest *nest, int64_t first, int64_t columns, bool bypasses) {
  Strip strip;
  strip.first = first;
  strip.columns = columns;
  if (!plan_strip(nest, &strip, bypasses))
    return SWEEP_FAILED;
  int64_t rows = 1;
  for (int dim = 1; dim < nest->rank; dim++)
    rows *= nest->sizes[dim];
  int64_t cost = nest->kernel->cost + (strip.staging_bytes ? 8 : 0);
  if (threads_for(rows * columns, cost) == 1)
    return run_share(nest, &strip, rows, 0, 1);
  int faults = 0;
#pragma omp parallel reduction(| : faults)
  {
    faults = run_share(nest, &strip, rows, omp_get_thread_num(), omp_get_num_threads());
    atomic_thread_fence(memory_order_seq_cst); // Stores that bypass the cache are weakly ordered.
  }
  return faults;
}

int sweep(const Nest *nest) {
  int64_t columns = nest->sizes[0], lanes = nest->lanes;
  if (nest->is_masked)
    return run_strip(nest, 0, columns, false);
  bool bypasses =
      (columns >= 4 * (int64_t)MAX_LANES || columns % MAX_LANES == 0) && can_bypass_cache(nest);
  int64_t rest = columns > lanes && (nest->in_place || bypasses) ? columns % lanes : 0;
  return run_strip(nest, 0, columns - rest, bypasses) |
         (rest ? run_strip(nest, columns - rest, rest, false) : 0);
}
