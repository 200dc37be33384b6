// How each phase walks over a block: its segments, its vectors, and what it asks of the cache.
#ifndef NPU_BACKEND_CPU_STAGE_WALKS_H
#define NPU_BACKEND_CPU_STAGE_WALKS_H

#include "backend/cpu/stage_layout.h"
#include "kernel/stages.h"

enum {
  LINE = 64,
  // Elements for one call. No f32 partial sum takes more than 64 of them before it is widened.
  SEGMENT_ALONG = 64 * MAX_LANES,
};

// A launch, while it is laid out.
typedef struct {
  Layout *layout;
  const Nest *nest;
  int64_t *words;
  bool is_across;
  bool bypasses;    // Results go around the cache, unless their walk has found that they cannot.
  bool prefetches;  // Each block's phases fetch the next block.
  bool looks_ahead; // Else a phase fetches its own next segment.
  // Each reduced axis's step in a row that is packed in walking order.
  int64_t places[NPU_MAX_RANK];
  int64_t parts;         // The most that a row is cut into.
  int64_t element_bytes; // Of the inputs and the slots.
} Planner;

static inline int64_t *take(Planner *planner, size_t words) {
  int64_t *taken = memset(planner->words, 0, words * sizeof(int64_t));
  planner->words += words;
  return taken;
}

static inline bool moves_along_rows(const Nest *nest, int s) {
  for (int axis = 0; axis < nest->rank; axis++)
    if (is_reduced(nest->kernel->loop, axis) && nest->steps[axis][s])
      return true;
  return false;
}

// Its phase is set. Fails if LLVM does.
bool lay_out_walk(Planner *planner, Walk *walk);

#endif
