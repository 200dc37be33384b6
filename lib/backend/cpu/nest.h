// The axes of one launch: their sizes, and each stream's step along them.
#ifndef NPU_BACKEND_CPU_NEST_H
#define NPU_BACKEND_CPU_NEST_H

#include "backend/cpu/kernel.h"

typedef struct {
  CpuKernel *kernel;
  int lanes, rank;
  int64_t sizes[NPU_MAX_RANK];
  char **data;                  // For each stream.
  int64_t *steps[NPU_MAX_RANK]; // For each axis and stream, in bytes; a counter's are in units.
  uint8_t *bytes;               // Of an element of each stream; 0 for a counter.
  bool in_place;                // An output is also an input, so no element may be computed twice.
  bool is_masked;               // The last vector of each row is cut short.
} Nest;

// Sorts the axes, innermost first, and joins them into as few and as long as the steps allow.
void nest_join(Nest *nest);
// Whether the innermost of the joined axes is so short that vectors should run along the next.
bool nest_wants_unrolling(const Nest *nest);
// Chooses the lanes, and the columns and rows: the first two axes. `spare` is a row of zeros.
void nest_arrange(Nest *nest, int64_t *spare);

enum { SWEEP_FAILED = 4 };

// Runs an arranged nest. Returns the kernel's faults, or SWEEP_FAILED.
int sweep(const Nest *nest);
// The same for a kernel that reduces, whose nest has the loop's own axes and at least one row.
int sweep_stages(const Nest *nest);

// 1 unless that many steps of that cost are worth waking the others for.
int threads_for(int64_t steps, int64_t cost);
// Whether work that moves so many bytes should write around the cache.
bool exceeds_cache(int64_t bytes);

#endif
