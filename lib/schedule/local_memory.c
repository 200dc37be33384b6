// What a tile takes of an NPU's local memory, as the vendor's compiler plans it. Each value has a
// buffer from its op to its last use, and an op may write over an operand that dies with it. Loads
// and stores have a second buffer, for the next tile. The target's `workspace` has the rest.
#include "schedule/schedule.h"

#include "kernel/stages.h"
#include "schedule/tiling.h"

typedef struct {
  const Target *target;
  const Schedule *schedule;
  const Loop *loop;
  const unsigned *dims; // For each node.
} Planner;

// Each row of a buffer is padded to the alignment.
static int64_t buffer_bytes(const Planner *planner, unsigned dims, int64_t bytes_to_a_lane) {
  const Lanes *lanes = planner->schedule->lanes;
  int64_t row = (dims >> COLUMNS & 1 ? lanes[COLUMNS].tile : 1) * bytes_to_a_lane;
  int64_t alignment = planner->target->alignment;
  return !dims ? 0
               : (dims >> ROWS & 1 ? lanes[ROWS].tile : 1) * ceil_div(row, alignment) * alignment;
}

static unsigned whole_tile(const Planner *planner) { return (1U << planner->schedule->rank) - 1; }

static int64_t value_bytes(const Planner *planner, int n) {
  const Node *node = node_at(&planner->loop->body, n);
  return node->op == OP_SUBSCRIPT
             ? 0
             : buffer_bytes(planner, planner->dims[n], TYPES[node->type].bytes);
}

// With its padding, if it is not dense along the tile's columns.
static int64_t transfer_bytes(const Planner *planner, int operand) {
  const Schedule *schedule = planner->schedule;
  const Workspace *workspace = &planner->target->workspace;
  unsigned dims = stream_dims(schedule, operand);
  int64_t bytes = TYPES[loop_operand(planner->loop, operand)->type].bytes;
  int64_t along = axes_of(schedule, COLUMNS)->steps[0][operand];
  bool is_dense_down = schedule->rank > 1 &&
                       axes_of(schedule, ROWS)->steps[schedule->lanes[ROWS].first][operand] == 1;
  bool is_output = operand >= planner->loop->inputs.count;
  if (along == 0 || along == 1)
    return buffer_bytes(planner, dims, bytes);
  if (is_output)
    bytes += workspace->strided_store;
  else if (is_dense_down && loop_operand(planner->loop, operand)->type != NPU_BOOL)
    bytes += bytes * workspace->transposed / 4;
  else // A narrow element keeps its padding when it is widened.
    bytes += workspace->strided_load * (bytes < 4 ? 4 : 1);
  return buffer_bytes(planner, dims, bytes);
}

static bool narrows_to_bytes(const Node *node) {
  return node->op == OP_TRUNCI && node->type == NPU_I8;
}

bool pads_rows(const Target *target, const Loop *loop) {
  FOR_EACH (node, loop->body.nodes)
    if (narrows_to_bytes(node))
      return target->workspace.byte_result > 0;
  return false;
}

// The vendor's compiler spreads what is the same in every tile only once, before its loop over
// them.
static bool keeps_spread(const Planner *planner, int n, int operand) {
  const Body *body = &planner->loop->body;
  const Schedule *schedule = planner->schedule;
  bool is_whole_row =
      planner->dims[operand] == 1U << COLUMNS && planner->dims[n] >> ROWS & 1 &&
      schedule->lanes[ROWS].tile > 1 &&
      (uint64_t)lanes_extent(schedule, COLUMNS) <= (uint64_t)schedule->lanes[COLUMNS].tile;
  return planner->target->workspace.kept_broadcast &&
         (is_whole_row || (node_at(body, n)->op == OP_SELECT && is_constant(body, operand)));
}

static int64_t kept_broadcast_bytes(const Planner *planner) {
  const Body *body = &planner->loop->body;
  unsigned *dims = NEW(body->arena, unsigned, body->nodes.count);
  int64_t bytes = 0, each = planner->target->workspace.kept_broadcast;
  for (int n = body->nodes.count; n-- > 0;) {
    const Node *node = node_at(body, n);
    FOR_OPERANDS (i, node)
      if (keeps_spread(planner, n, node->operands[i]))
        dims[node->operands[i]] |= planner->dims[n];
    bytes += buffer_bytes(planner, dims[n], TYPES[node->type].bytes > 4 ? 2 * each : each);
  }
  return bytes;
}

// What an op needs only while it runs.
static int64_t scratch_bytes(const Planner *planner, int n) {
  const Body *body = &planner->loop->body;
  const Workspace *workspace = &planner->target->workspace;
  const Node *node = node_at(body, n);
  if (node->op >= OP_SUBSCRIPT)
    return 0;
  int64_t words =
      max64(TYPES[node_operand_type(body, node)].bytes, TYPES[node->type].bytes) > 4 ? 2 : 1;
  int64_t bytes = words * workspace->ops[node->op];
  if (narrows_to_bytes(node)) {
    int64_t rows = planner->dims[n] >> ROWS & 1 ? planner->schedule->lanes[ROWS].tile : 1;
    bytes += workspace->byte_result * (rows > 1 ? ceil_div(planner->target->alignment, rows) : 1);
  }
  FOR_OPERANDS (i, node) {
    unsigned dims = planner->dims[node->operands[i]];
    bool takes_scalar = !dims && (node->op == OP_ADDF || node->op == OP_MULF);
    if (dims != planner->dims[n] && !takes_scalar && node->op != OP_REDUCE &&
        !keeps_spread(planner, n, node->operands[i]))
      bytes += words * workspace->broadcast;
  }
  return buffer_bytes(planner, node->op == OP_REDUCE ? whole_tile(planner) : planner->dims[n],
                      bytes);
}

static int64_t peak_bytes(const Planner *planner) {
  const Body *body = &planner->loop->body;
  const bool *needed = needed_nodes(body->arena, planner->loop);
  int *last = NEW(body->arena, int, body->nodes.count);
  for (int n = 0; n < body->nodes.count; n++)
    FOR_OPERANDS (i, node_at(body, n))
      if (needed[n])
        last[node_at(body, n)->operands[i]] = n;
  FOR_EACH (output, planner->loop->outputs) // Stores come last.
    last[output->node] = body->nodes.count;
  int64_t live = 0, peak = 0;
  for (int n = 0; n < body->nodes.count; n++) {
    if (!needed[n])
      continue;
    int64_t own = value_bytes(planner, n), dying = 0;
    bool is_in_place = false;
    FOR_OPERANDS (i, node_at(body, n)) {
      int operand = node_at(body, n)->operands[i];
      if (last[operand] != n)
        continue;
      last[operand] = NO_NODE;
      dying += value_bytes(planner, operand);
      is_in_place |= value_bytes(planner, operand) == own;
    }
    peak = max64(peak, live + (is_in_place ? 0 : own) + scratch_bytes(planner, n));
    live += own - dying;
  }
  return peak;
}

static bool has_spare_lanes(const Schedule *schedule) {
  int dim = dim_on(schedule, REDUCED);
  return loop_row_elements(schedule->layout.loop) == DYNAMIC ||
         lanes_extent(schedule, dim) % schedule->lanes[dim].tile;
}

int64_t local_bytes(const Target *target, const Schedule *schedule) {
  const Loop *loop = schedule->layout.loop;
  Planner planner = {target, schedule, loop, node_dims(loop->body.arena, schedule)};
  int64_t bytes = peak_bytes(&planner) + kept_broadcast_bytes(&planner);
  for (int operand = 0; operand < loop_operand_count(loop); operand++)
    bytes += transfer_bytes(&planner, operand);
  for (int n = 0; n < loop->body.nodes.count; n++) // Each lane's number is computed only once.
    bytes += node_at(&loop->body, n)->op == OP_INDEX ? value_bytes(&planner, n) : 0;
  if (loop->reduced && has_spare_lanes(schedule)) // They take an identity, which stays spread.
    bytes += buffer_bytes(&planner, whole_tile(&planner), sizeof(float));
  if (!loop->reduced || tile_count(schedule, REDUCED) == 1)
    return bytes;
  Staging staging = loop_staging(loop->body.arena, loop);
  int64_t most_totals = 0;
  for (int stage = 1; stage <= staging.count; stage++) {
    int64_t totals = 0;
    for (int n = 0; n < loop->body.nodes.count; n++)
      if (node_at(&loop->body, n)->op == OP_REDUCE && staging.after[n] == stage)
        totals +=
            buffer_bytes(&planner, whole_tile(&planner), TYPES[node_type(&loop->body, n)].bytes);
    most_totals = max64(most_totals, totals);
  }
  return bytes + 2 * most_totals; // Their first values are kept from tile to tile.
}
