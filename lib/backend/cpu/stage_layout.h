// How one launch of a kernel that reduces is cut up.
//
// A block is some rows, which go through every phase together while they are in the cache. Vectors
// run along each row or, where the rows are columns in memory, across the block. One call of a
// phase takes a segment of the block's rows, and a part is a run of segments that has totals of its
// own. Segments and parts follow from a row's shape alone, so no sum depends on the other rows, or
// on which thread takes what.
#ifndef NPU_BACKEND_CPU_STAGE_LAYOUT_H
#define NPU_BACKEND_CPU_STAGE_LAYOUT_H

#include "backend/cpu/nest.h"
#include "backend/cpu/stage_plan.h"

// One phase over a block. Steps are for its own streams.
typedef struct {
  const Phase *phase;
  // One function, or one for each step of a short axis whose counter the body reads.
  CpuFunction *functions[MOST_UNROLLED];
  int unrolled; // That axis, or 0.
  bool is_across;
  int rank; // Of the joined reduced axes, innermost first. At least 1.
  int64_t sizes[NPU_MAX_RANK], *steps[NPU_MAX_RANK];
  int64_t *row_steps;        // From one row of the block to the next.
  int64_t segment, segments; // Its length along axis 0; how many there are in all.
  int64_t parts;
  // For each stream: 0, or the bytes of the buffer that its segments are copied to or from.
  int64_t *staged;
  int64_t *aheads; // For each stream, as in Stream.
  // A result that is written around the cache, though its rows start inside lines; or -1. Each row
  // then takes two calls, the second from the start of a line.
  int realigned;
  bool is_one_call; // For each block, on its operands where they lie.
} Walk;

typedef struct {
  const Nest *nest;
  const StagePlan *plan;
  int64_t row_length;
  int rank; // Of the joined parallel axes. Blocks are cut from the first.
  int64_t sizes[NPU_MAX_RANK], *steps[NPU_MAX_RANK];
  int64_t block, blocks; // Its rows; how many there are in all.
  int threads;
  bool shares_rows; // The threads take parts of each block, and not whole blocks.
  Walk *walks;
  size_t *slot_offsets, scratch_bytes, staging_bytes;
} Layout;

// The bytes from one part's totals to the next's.
static inline size_t part_bytes(const Layout *layout) {
  return (size_t)(layout->block + 7) / 8 * 8 * sizeof(int64_t);
}

// How many words of memory a layout needs.
size_t layout_words(const CpuKernel *kernel);
// `nest` has the loop's own axes. Fails if LLVM does.
bool lay_out_stages(Layout *layout, const Nest *nest, int64_t *words);

#endif
