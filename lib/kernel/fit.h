// Whether a loop fits a target, and how it is tiled there.
#ifndef NPU_KERNEL_FIT_H
#define NPU_KERNEL_FIT_H

#include "kernel/loop.h"
#include "target/target.h"

// Code generators take more than linear time on longer bodies.
enum { MAX_KERNEL_NODES = 512 };

typedef struct {
  const char *what; // Such as "f64" or "'math.tan' on f32"; NULL if there is no obstacle.
  MlirLocation location;
} Obstacle;

// The first type or op of the loop that the target lacks.
Obstacle find_obstacle(const Target *target, const Loop *loop);
bool target_has_node(const Target *target, const Body *body, const Node *node);

// How many operands a kernel of this rank may have: a launch also passes its sizes.
int operand_limit(const Target *target, int rank);
// Local memory for one value of one step: half types compute in f32.
static inline int working_bytes(NpuType type) { return TYPES[type].bytes > 4 ? 8 : 4; }
// The most that the values live in one step may take, so that the smallest tile still fits.
int64_t step_byte_limit(const Target *target);
int64_t loop_step_bytes(const Loop *loop);
// The last node that needs each node; an output needs its node at once.
int *last_uses(const Loop *loop);
bool within_limits(const Target *target, const Loop *loop);

typedef struct {
  int64_t tile, blocks; // Each block takes every `blocks`-th run of `tile` steps.
} Tiling;

Tiling choose_tiling(const Target *target, const Loop *loop);
// Whether a tile of this many steps fits local memory.
bool tile_fits(const Target *target, const Loop *loop, int64_t tile);

// Bytes that a loop reads and writes, or DYNAMIC.
int64_t loop_traffic(const Loop *loop);

#endif
