#ifdef __x86_64__
#include "backend/cpu/products/shares.h"

#include "backend/cpu/memory.h"
#include "backend/cpu/nest.h"

#include <omp.h>

enum { LEAST_SPLIT_ROWS = 8 * TILE_ROWS };

// A task is one panel's columns in one part of rows.
typedef struct {
  int64_t part_rows, parts, panels;
} Tasks;

static bool is_balanced(int64_t tasks, int threads) {
  return ceil_div(tasks, threads) * threads * 16 <= tasks * 17;
}

// Each part packs the right factor again, so there are as few as keep all threads busy.
static Tasks plan_tasks(const Shares *shares, int threads) {
  int64_t parts = ceil_div(shares->rows, shares->most_rows);
  int64_t panels = ceil_div(shares->columns, PANEL_COLUMNS);
  bool is_ragged = shares->columns % PANEL_COLUMNS && panels < 8 * (int64_t)threads;
  while (!shares->has_fixed_parts &&
         !is_balanced(shares->batch * parts * (is_ragged ? 1 : panels), threads) &&
         shares->rows / (parts + 1) >= LEAST_SPLIT_ROWS)
    parts++;
  int64_t rows = ceil_div(ceil_div(shares->rows, parts), TILE_ROWS) * TILE_ROWS;
  return (Tasks){rows, ceil_div(shares->rows, rows), panels};
}

static bool run_share(const Shares *shares, int thread, int threads) {
  Tasks tasks = plan_tasks(shares, threads);
  int64_t count = shares->batch * tasks.parts * tasks.panels;
  Scratch *scratch = memory_allocate_plainly(sizeof(Scratch) + shares->extra_bytes);
  if (!scratch)
    return false;
  scratch->is_new = true;
  for (int64_t task = count * thread / threads, end = count * (thread + 1) / threads; task < end;) {
    int64_t panel = task % tasks.panels, panels = min64(tasks.panels - panel, end - task);
    int64_t part = task / tasks.panels, row = part % tasks.parts * tasks.part_rows;
    Part own = {row, min64(tasks.part_rows, shares->rows - row), panel * PANEL_COLUMNS,
                min64((panel + panels) * PANEL_COLUMNS, shares->columns)};
    shares->run(shares->context, part / tasks.parts, own, scratch);
    scratch->is_new = false;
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
