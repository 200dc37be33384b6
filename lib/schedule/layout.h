// A loop laid over its operands: the joined axes, and each stream's steps along them.
#ifndef NPU_SCHEDULE_LAYOUT_H
#define NPU_SCHEDULE_LAYOUT_H

#include "kernel/loop.h"

// Innermost first. There is always one at least: a side with no axis gets one of size 1.
typedef struct {
  int rank;
  int64_t sizes[NPU_MAX_RANK];  // DYNAMIC only in a dense layout.
  int64_t *steps[NPU_MAX_RANK]; // For each stream, in elements.
  unsigned parts[NPU_MAX_RANK]; // The loop's axes that each is made of,
  int origins[NPU_MAX_RANK];    // and the innermost of those, or -1.
} Axes;

typedef enum { PARALLEL, REDUCED } Side;

// The streams are the loop's operands, and then a counter for each of its axes.
typedef struct {
  const Loop *loop;
  int stream_count;
  int leader;                  // The operand whose memory the axes are sorted by.
  int64_t sizes[NPU_MAX_RANK]; // Of the loop's own axes.
  Axes sides[2];
  bool is_wide; // A position may not fit 32 bits.
} Layout;

static inline int loop_operand_count(const Loop *loop) {
  return loop->inputs.count + loop->outputs.count;
}
static inline int counter_stream(const Loop *loop, int axis) {
  return loop_operand_count(loop) + axis;
}

// `operands` are in the loop's order. Returns NULL, or why they do not suit the loop.
const char *layout_of(Arena *arena, const Loop *loop, const NpuTensor *const *operands,
                      Layout *layout);
// For contiguous operands, whatever their dynamic sizes turn out to be. A step that depends on such
// a size is then good only for comparing with other steps.
Layout dense_layout(Arena *arena, const Loop *loop);

// The product of `count` sizes from `first` on, or DYNAMIC.
int64_t axes_extent(const Axes *axes, int first, int count);
bool moves_along(const Axes *axes, int first, int count, int stream);
// Whether the stream could take those axes as one.
bool runs_along(const Axes *axes, int first, int count, int stream);

#endif
