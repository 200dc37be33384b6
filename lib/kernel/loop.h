// Work on tensors in the one form that every pass and back end takes: a box of axes, operands
// indexed by linear functions of those axes, and a scalar body. With no reduced axis, it is
// pointwise; stages.h has what the others need.
#ifndef NPU_KERNEL_LOOP_H
#define NPU_KERNEL_LOOP_H

#include "analysis/sizes.h"
#include "ops/body.h"

// Indices as functions of a loop's counters. Each row is an offset, then a scale for each axis.
typedef struct {
  int rows, axes;
  int64_t *entries;
} IndexMap;

static inline int64_t *map_row(IndexMap map, int row) {
  return map.entries + (ptrdiff_t)row * (map.axes + 1);
}
IndexMap index_map_new(Arena *arena, int rows, int axes);
IndexMap index_map_identity(Arena *arena, int axes);
// The counters of `axes` axes, once one has been split in two, the second of `inner` steps.
IndexMap index_map_split(Arena *arena, int axes, int axis, int64_t inner);
// The indices of `outer`, whose own counters are given by `inner`.
IndexMap index_map_compose(Arena *arena, IndexMap outer, IndexMap inner);
bool index_map_equal(IndexMap a, IndexMap b);
// The axis that a row is exactly the counter of, or -1.
int row_counter(IndexMap map, int row);
// The axes that some rows of a map depend on; both are a bit for each.
unsigned axes_through(IndexMap map, unsigned rows);
// Lists the axes that a row depends on, largest scale first, and returns their number.
int row_terms(IndexMap map, int row, int axes[NPU_MAX_RANK]);

typedef enum { ACCESS_SCALAR, ACCESS_ELEMENT, ACCESS_TABLE } AccessKind;

typedef struct {
  MlirValue value; // For an output: the op's result, or the memref that it writes.
  AccessKind kind; // A table is read by gathers.
  NpuType type;
  IndexMap map;         // For elements.
  const int64_t *shape; // For elements; it has the sizes that the loop knows to be static.
  int node;             // For outputs: the value to write.
  MlirValue init;       // For outputs: a destination that must be kept, or null.
} Access;

typedef VEC(Access) Accesses;

typedef struct {
  MlirOperation op; // What it was read from.
  MlirLocation location;
  bool on_host;
  bool is_kernel;      // Its operands are final: it is written with no view and no placement.
  bool is_stale;       // `op` must be rewritten from this loop.
  TypeSet named_types; // All that `op` mentions, folded away or not.
  int rank;            // No axis has the static size 1.
  Size *sizes;
  // A bit for each axis that OP_REDUCE combines along. An output has every axis, or all but these.
  unsigned reduced;
  Accesses inputs, outputs;
  Body body;
} Loop;

static inline bool is_reduced(const Loop *loop, int axis) {
  return (loop->reduced >> axis & 1) != 0;
}
static inline unsigned every_axis(const Loop *loop) { return (1U << loop->rank) - 1; }
static inline unsigned parallel_axes(const Loop *loop) { return every_axis(loop) & ~loop->reduced; }

// Counts the inputs, and then the outputs.
static inline const Access *loop_operand(const Loop *loop, int i) {
  return i < loop->inputs.count ? &loop->inputs.items[i]
                                : &loop->outputs.items[i - loop->inputs.count];
}

// An empty loop with the origin, placement and reduced axes of `like`.
Loop *loop_new(Arena *arena, const Loop *like, int rank, const Size *sizes);
// Returns the node that reads the input.
int loop_read_input(Loop *loop, Access input);
// Returns the input's number.
int loop_add_input(Loop *loop, Access input);
// Adds a node of `from`, whose counters are `counters` of `into` and whose nodes are `renumbered`.
int loop_import(Loop *into, const Loop *from, int node, IndexMap counters, const int *renumbered);
// Whether an output depends on each node.
bool *needed_nodes(Arena *arena, const Loop *loop);
// Adds all that the outputs of `from` need, and returns each node's number in `into`. Where
// `replaced` has a node for an input, that stands in for it.
int *loop_absorb(Loop *into, const Loop *from, IndexMap counters, const int *replaced);
void loop_copy_output(Loop *into, Access output, IndexMap counters, int node);
// Copies the body and outputs, without what no output needs.
Loop *loop_copy_into(Loop *into, const Loop *from, IndexMap counters, const int *replaced);
Loop *loop_clone(const Loop *loop);
// The loop itself, if it holds nothing unused.
Loop *loop_compact(const Loop *loop);
// Splits an axis in two, the second of `inner` steps.
Loop *loop_split_counter(const Loop *loop, int counter, int64_t inner);

// The number of steps, in all or along the reduced axes; or DYNAMIC.
int64_t loop_elements(const Loop *loop);
int64_t loop_row_elements(const Loop *loop);
// Cycles for one vector of steps.
int loop_cost(const Loop *loop);
bool loop_has_op(const Loop *loop, Opcode op);
// Whether the steps visit each element once, in the order of memory.
bool is_flat(const Loop *loop, const Access *access);
// Whether each dimension is one whole axis, or has size 1.
bool is_projection(const Loop *loop, const Access *access);

// Text that is equal for loops that compute the same. With `shapes`, their operands agree too.
void loop_fingerprint(const Loop *loop, bool shapes, Text *text);

#endif
