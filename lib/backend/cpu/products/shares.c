#ifdef __x86_64__
#include "backend/cpu/products/shares.h"

#include "backend/cpu/memory.h"
#include "backend/cpu/nest.h"

#include <omp.h>

enum { LEAST_SPLIT_ROWS = 8 * TILE_ROWS };

// A task is one panel's columns in one block of rows.
typedef struct {
  int64_t block_rows, blocks, panels;
} Tasks;

static bool is_balanced(int64_t tasks, int threads) {
  return parts_of(tasks, threads) * threads * 16 <= tasks * 17;
}

// Each block packs the right factor again, so there are as few as keep all threads busy.
static Tasks plan_tasks(const Shares *shares, int threads) {
  int64_t blocks = parts_of(shares->rows, shares->most_rows);
  int64_t panels = parts_of(shares->columns, PANEL_COLUMNS);
  bool is_ragged = shares->columns % PANEL_COLUMNS && panels < 8 * (int64_t)threads;
  while (!is_balanced(shares->batch * blocks * (is_ragged ? 1 : panels), threads) &&
         shares->rows / (blocks + 1) >= LEAST_SPLIT_ROWS)
    blocks++;
  int64_t rows = parts_of(parts_of(shares->rows, blocks), TILE_ROWS) * TILE_ROWS;
  return (Tasks){rows, parts_of(shares->rows, rows), panels};
}

static bool run_share(const Shares *shares, int thread, int threads) {
  Tasks tasks = plan_tasks(shares, threads);
  int64_t count = shares->batch * tasks.blocks * tasks.panels;
  Scratch *scratch = memory_allocate_plainly(sizeof(Scratch) + shares->extra_bytes);
  if (!scratch)
    return false;
  for (int64_t task = count * thread / threads, end = count * (thread + 1) / threads; task < end;) {
    int64_t panel = task % tasks.panels, panels = least(tasks.panels - panel, end - task);
    int64_t block = task / tasks.panels, row = block % tasks.blocks * tasks.block_rows;
    Block own = {row, least(tasks.block_rows, shares->rows - row), panel * PANEL_COLUMNS,
                 least((panel + panels) * PANEL_COLUMNS, shares->columns)};
    shares->run(shares->context, block / tasks.blocks, own, scratch);
    task += panels;
  }
  npuRelease(scratch);
  return true;
}

bool run_shares(const Shares *shares) {
  // A cycle has 32 multiplications, and reading a number takes about as long as eight.
  int64_t cost = (shares->rows + 8) / 2;
  if (threads_for(shares->batch * shares->columns * shares->depth, cost) == 1)
    return run_share(shares, 0, 1);
  bool ok = true;
#pragma omp parallel reduction(&& : ok)
  ok = run_share(shares, omp_get_thread_num(), omp_get_num_threads());
  return ok;
}
#endif
