#include "backend/triton/totals.h"

#include "backend/triton/ops.h"

#include <inttypes.h>

static const char *identity_text(const Stager *stager, int n) {
  const Node *node = node_at(stager->body, n);
  return triton_constant(stager->printer->arena, node->type,
                         reduction_identity((Opcode)node->detail, node->type));
}

static const char *shape_text(const Printer *printer, int64_t reduced_lanes) {
  const Lanes *lanes = printer->schedule.lanes;
  bool is_rows = lanes[COLUMNS].side == REDUCED;
  if (is_flat_tile(printer))
    return format(printer->arena, "(%" PRId64 ",)", reduced_lanes);
  return format(printer->arena, "(%" PRId64 ", %" PRId64 ")",
                is_rows ? lanes[ROWS].tile : reduced_lanes,
                is_rows ? reduced_lanes : lanes[COLUMNS].tile);
}

static int64_t reduced_tile(const Printer *printer) {
  return printer->schedule.lanes[dim_on(&printer->schedule, REDUCED)].tile;
}

// Reduces a value that has the tile's shape, but for so many reduced lanes.
static const char *folded(const Stager *stager, int n, const char *value, int64_t lanes) {
  const Schedule *schedule = &stager->printer->schedule;
  Arena *arena = stager->printer->arena;
  Opcode combiner = (Opcode)node_at(stager->body, n)->detail;
  const char *function = triton_combiner(combiner);
  if (lanes == 1 && !is_flat_tile(stager->printer))
    return value;
  if (is_flat_tile(stager->printer))
    return format(arena, "tl.reduce(%s, 0, %s)", value, function);
  bool is_rows = dim_on(schedule, REDUCED) == COLUMNS;
  return format(arena, "tl.reduce(%s, %d, %s)%s", value, is_rows, function,
                is_rows ? "[:, None]" : "[None, :]");
}

// Lanes past the end of the row give the identity of the reduction `n`.
static const char *in_row(const Stager *stager, int n, int operand) {
  Printer *printer = stager->printer;
  const char *mask = mask_text(printer, 1U << dim_on(&printer->schedule, REDUCED));
  return mask ? format(printer->arena, "tl.where(%s, v%d, %s)", mask, operand,
                       identity_text(stager, n))
              : format(printer->arena, "v%d", operand);
}

// What a reduction takes from this tile.
static const char *contribution(const Stager *stager, int n) {
  Printer *printer = stager->printer;
  int operand = node_at(stager->body, n)->operands[0];
  const char *value = in_row(stager, n, operand);
  unsigned dims = printer->dims[operand] | (unsigned)is_flat_tile(printer) << ROWS;
  return dims == (1U << COLUMNS | 1U << ROWS)
             ? value
             : format(printer->arena, "tl.broadcast_to(%s, %s)", value,
                      shape_text(printer, reduced_tile(printer)));
}

// Partial results lie by tile, then by piece, then by lane.
static const char *partial_address(const Stager *stager, int n, const char *piece) {
  Printer *printer = stager->printer;
  int dim = dim_on(&printer->schedule, PARALLEL);
  int64_t lanes = printer->schedule.lanes[dim].tile;
  if (is_flat_tile(printer))
    return format(printer->arena, "partials%d + (tile * %" PRId64 " + %s)", n,
                  printer->schedule.pieces, piece);
  return format(printer->arena, "partials%d + ((tile * %" PRId64 " + %s) * %" PRId64 " + %s)", n,
                printer->schedule.pieces, piece, lanes, range_text(printer, dim, lanes));
}

static const char *loaded_partials(const Stager *stager, int n, int64_t lanes) {
  Printer *printer = stager->printer;
  int64_t pieces = printer->schedule.pieces;
  const char *all = range_text(printer, dim_on(&printer->schedule, REDUCED), lanes);
  const char *address = partial_address(stager, n, all);
  return lanes == pieces ? format(printer->arena, "tl.load(%s)", address)
                         : format(printer->arena, "tl.load(%s, %s < %" PRId64 ", %s)", address, all,
                                  pieces, identity_text(stager, n));
}

// A follower's totals, each kept for its leader's total beside it, as they would be for `goal`.
static const char *put_right(const Stager *stager, int n, const char *totals, const char *leaders,
                             const char *goal) {
  Arena *arena = stager->printer->arena;
  if (stager->passes.followers[n].step == NO_NODE)
    return format(arena, "%s * libdevice.exp(%s - %s)", totals, leaders, goal);
  return format(arena, "position_if(%s, %s, %s, %s)", leaders, goal, totals,
                identity_text(stager, n));
}

static void print_combined_partials(const Stager *stager, int n) {
  Printer *printer = stager->printer;
  int64_t lanes = 1;
  while (lanes < printer->schedule.pieces)
    lanes *= 2;
  const char *loaded = loaded_partials(stager, n, lanes);
  Follower follower = stager->passes.followers[n];
  if (is_follower(&stager->passes, n))
    loaded = put_right(stager, n, loaded, loaded_partials(stager, follower.leader, lanes),
                       format(printer->arena, "v%d", follower.goal));
  line(printer, "v%d = %s", n, folded(stager, n, loaded, lanes));
}

void print_row_values(const Stager *stager, const bool *marked) {
  for (int n = 0; n < stager->body->nodes.count; n++) {
    if (!marked[n] || stager->passes.staging.varies[n] || stager->is_defined[n])
      continue;
    if (is_reduction(&stager->passes, n))
      print_combined_partials(stager, n);
    else
      print_node(stager->printer, n, "");
    stager->is_defined[n] = true;
  }
}

// A piece knows only its own largest element.
static const char *goal_in_block(const Stager *stager, Follower follower) {
  Arena *arena = stager->printer->arena;
  if (stager->printer->schedule.pieces > 1)
    return format(arena, follower.step == NO_NODE ? "finite(v%d)" : "v%d", follower.leader);
  print_row_values(stager, nodes_of_value(arena, &stager->passes, follower.goal));
  return format(arena, "v%d", follower.goal);
}

// Before its leader takes the same step.
static void print_following(const Stager *stager, int n) {
  Printer *printer = stager->printer;
  Follower follower = stager->passes.followers[n];
  const char *x = contribution(stager, follower.leader);
  if (follower.step == NO_NODE) {
    line(printer, "total%1$d = add_exponential(total%1$d, total%2$d, %3$s)", n, follower.leader, x);
    return;
  }
  const char *pick = triton_combiner((Opcode)node_at(stager->body, follower.leader)->detail);
  const char *none = identity_text(stager, n);
  line(printer, "best = %s(total%d, %s)", pick, follower.leader, x);
  line(printer, "kept = position_if(total%d, best, total%d, %s)", follower.leader, n, none);
  line(printer, "total%d = smaller_of(kept, position_if(%s, best, %s, %s))", n, x,
       in_row(stager, n, follower.step), none);
}

static void end_reduction(const Stager *stager, int n) {
  Printer *printer = stager->printer;
  const char *total = format(printer->arena, "total%d", n);
  if (is_follower(&stager->passes, n)) {
    const char *leaders = format(printer->arena, "total%d", stager->passes.followers[n].leader);
    total =
        put_right(stager, n, total, leaders, goal_in_block(stager, stager->passes.followers[n]));
  }
  line(printer, "v%d = %s", n, folded(stager, n, total, reduced_tile(printer)));
  if (printer->schedule.pieces == 1) {
    stager->is_defined[n] = true;
    return;
  }
  line(printer, "tl.store(%s, v%d)", partial_address(stager, n, "piece"), n);
  PUSH(printer->arena, printer->partials, n);
}

void print_reduction_of_tile(const Stager *stager, int n) {
  Printer *printer = stager->printer;
  line(printer, "v%d = %s", n, folded(stager, n, contribution(stager, n), reduced_tile(printer)));
}

void print_first_totals(const Stager *stager, int pass) {
  Printer *printer = stager->printer;
  for (int n = 0; n < stager->body->nodes.count; n++)
    if (reduces_in(&stager->passes, n, pass))
      line(printer, "total%d = tl.broadcast_to(%s, %s)", n, identity_text(stager, n),
           shape_text(printer, reduced_tile(printer)));
}

void print_next_totals(const Stager *stager, int pass) {
  Printer *printer = stager->printer;
  for (int n = 0; n < stager->body->nodes.count; n++)
    if (reduces_in(&stager->passes, n, pass) && is_follower(&stager->passes, n))
      print_following(stager, n);
  for (int n = 0; n < stager->body->nodes.count; n++)
    if (reduces_in(&stager->passes, n, pass) && !is_follower(&stager->passes, n))
      line(printer, "total%1$d = %2$s(total%1$d, %3$s)", n,
           triton_combiner((Opcode)node_at(stager->body, n)->detail), contribution(stager, n));
}

void print_last_totals(const Stager *stager, int pass) {
  for (int n = 0; n < stager->body->nodes.count; n++)
    if (reduces_in(&stager->passes, n, pass))
      end_reduction(stager, n);
}
