#include "backend/cpu/nest.h"

#include "backend/cpu/jit.h"
#include "schedule/axes.h"

#include <stdlib.h>

enum { FEW = 8, TINY_BLOCK = 128, SMALL_BLOCK = 512, LARGE_BLOCK = 1 << 14 };
enum { LEAST_MASKED = 8, MOST_WASTED = 8 * 16 }; // Columns; sixteenths of a cycle for each row.

static void swap_axes(Nest *nest, int a, int b) {
  int64_t size = nest->sizes[a], *steps = nest->steps[a];
  nest->sizes[a] = nest->sizes[b];
  nest->steps[a] = nest->steps[b];
  nest->sizes[b] = size;
  nest->steps[b] = steps;
}

// In the order of the first output's memory.
void nest_join(Nest *nest) {
  const CpuKernel *kernel = nest->kernel;
  nest->rank = join_axes(nest->rank, nest->sizes, nest->steps, NULL, kernel->stream_count,
                         kernel->loop->inputs.count);
}

// Whether each operand runs on from row to row, or repeats: short rows are then one long run.
static bool has_only_runs(const Nest *nest) {
  for (int s = 0; s < nest->kernel->stream_count; s++) {
    int64_t bytes = nest->bytes[s], along = nest->steps[0][s], across = nest->steps[1][s];
    if (bytes ? across && (along != bytes || across != bytes * nest->sizes[0]) : along)
      return false;
  }
  return true;
}

bool nest_wants_unrolling(const Nest *nest) {
  return nest->rank > 1 && nest->sizes[0] <= MOST_UNROLLED &&
         nest->sizes[1] >= nest->kernel->least_lanes && !has_only_runs(nest);
}

// The axis along which an operand that is strided along the columns is dense; else the first.
static int best_row_axis(const Nest *nest) {
  for (int s = 0; s < nest->kernel->operand_count; s++)
    for (int dim = 1;
         llabs(nest->steps[0][s]) > MAX_STRIDE * (int64_t)nest->bytes[s] && dim < nest->rank; dim++)
      if (nest->steps[dim][s] == nest->bytes[s] && nest->sizes[dim] >= FEW)
        return dim;
  return 1;
}

// A kernel call takes two axes, so a very short one gives its place to the longest outer axis.
// The axes in between come back to the same memory, so the new rows are cut to what stays in the
// cache. `spare` is for the axis over the cuts.
static void move_short_axis_out(Nest *nest, int64_t *spare) {
  if (nest->sizes[0] < FEW && nest->sizes[1] >= nest->kernel->least_lanes &&
      nest->sizes[0] * nest->sizes[1] < SMALL_BLOCK)
    swap_axes(nest, 0, 1);
  int64_t block = nest->sizes[0] * nest->sizes[1], rows = nest->sizes[1];
  if (block >= (rows < FEW ? SMALL_BLOCK : TINY_BLOCK) || nest->rank == NPU_MAX_RANK)
    return;
  int longest = 0;
  for (int dim = 2; dim < nest->rank && block <= LARGE_BLOCK; block *= nest->sizes[dim++]) {
    int64_t cut = min64(nest->sizes[dim], LARGE_BLOCK / block);
    while (cut > rows && nest->sizes[dim] % cut)
      cut--;
    if (cut > rows) {
      rows = cut;
      longest = dim;
    }
  }
  if (!longest)
    return;
  for (int s = 0; s < nest->kernel->stream_count; s++)
    spare[s] = nest->steps[longest][s] * rows;
  nest->steps[nest->rank] = spare;
  nest->sizes[nest->rank] = nest->sizes[longest] / rows;
  nest->sizes[longest] = rows;
  for (int dim = nest->rank++; dim > longest + 1; dim--)
    swap_axes(nest, dim, dim - 1);
  for (int dim = longest; dim > 1; dim--)
    swap_axes(nest, dim, dim - 1);
}

// Fewer where the last vector of a row would repeat too much of it.
static int choose_lanes(const CpuKernel *kernel, int64_t columns) {
  int lanes = kernel->most_lanes;
  while (columns >= kernel->least_lanes && lanes > kernel->least_lanes &&
         (columns < lanes ||
          8 * (-columns & (lanes - 1)) > columns + 2 * (int64_t)kernel->least_lanes))
    lanes /= 2;
  return lanes;
}

// A row's last vector must be cut short if the row is shorter still, or is updated in place. A mask
// does that for less than staging, unless many lanes would do costly work for nothing.
static bool wants_masks(const Nest *nest) {
  const CpuKernel *kernel = nest->kernel;
  int64_t columns = nest->sizes[0];
  bool is_short = columns < nest->lanes;
  bool pays = is_short ? columns >= LEAST_MASKED &&
                             kernel->cost * (kernel->least_lanes - columns) <= MOST_WASTED &&
                             !has_only_runs(nest)
                       : nest->in_place && columns > MAX_LANES && columns % nest->lanes;
  if (!pays || nest->sizes[1] == 1 || !cpu_features()->has_avx512)
    return false;
  for (int s = 0; s < kernel->stream_count; s++)
    if (nest->steps[0][s] && nest->steps[0][s] != max64(nest->bytes[s], 1))
      return false;
  return true;
}

void nest_arrange(Nest *nest, int64_t *spare) {
  if (nest->rank > 2) {
    swap_axes(nest, 1, best_row_axis(nest));
    move_short_axis_out(nest, spare);
  }
  for (; nest->rank < 2; nest->rank++) {
    nest->sizes[nest->rank] = 1;
    nest->steps[nest->rank] = spare;
  }
  nest->lanes = choose_lanes(nest->kernel, nest->sizes[0]);
  nest->is_masked = wants_masks(nest);
  if (nest->is_masked && nest->sizes[0] < nest->lanes)
    nest->lanes = nest->kernel->least_lanes;
}
