// A kernel as its own loop over tiles, in the form that the vendor's compiler takes from Triton.
// Each block takes every `blocks`-th tile. Where a row is longer than a tile, each pass is a loop
// along it, whose lanes keep their own totals until it ends.
#include "backend/ascend/tiler.h"

#include "schedule/passes.h"

static const char *print_ceil_div(Tiler *tiler, const char *extent, int64_t tile) {
  return tile == 1
             ? extent
             : print_arith(tiler, "divsi", print_sum(tiler, extent, print_index(tiler, tile - 1)),
                           print_index(tiler, tile));
}

// How far a step along each of a side's axes goes: lanes span the first.
static int64_t stride_on(const Tiler *tiler, Side side, int axis) {
  return axis ? 1 : tiler->schedule.lanes[dim_on(&tiler->schedule, side)].tile;
}

static const char *print_tile_count(Tiler *tiler, Side side) {
  return print_product(
      tiler, print_ceil_div(tiler, print_extent(tiler, side, 0, 1), stride_on(tiler, side, 0)),
      print_extent(tiler, side, 1, tiler->schedule.layout.sides[side].rank - 1));
}

// Finds where the tile with the given number starts on a side, and how many of its lanes exist.
static void print_position(Tiler *tiler, Side side, const char *rest) {
  int rank = tiler->schedule.layout.sides[side].rank;
  for (int axis = 0; axis < rank; axis++) {
    const char *extent = print_extent(tiler, side, axis, 1), *digit = rest;
    int64_t stride = stride_on(tiler, side, axis);
    if (axis + 1 < rank) {
      const char *base = print_ceil_div(tiler, extent, stride);
      digit = print_arith(tiler, "remsi", rest, base);
      rest = print_arith(tiler, "divsi", rest, base);
    }
    const char *lanes = print_index(tiler, stride), *start = print_product(tiler, digit, lanes);
    tiler->counters[side][axis] = start;
    if (!axis)
      tiler->counts[dim_on(&tiler->schedule, side)] =
          print_arith(tiler, "minsi", print_arith(tiler, "subi", extent, start), lanes);
  }
}

static Printed print_identity(Tiler *tiler, const Node *reduction) {
  return print_constant(&tiler->printer, reduction->type,
                        reduction_identity((Opcode)reduction->detail, reduction->type));
}

static Printed print_contribution(Tiler *tiler, const Node *reduction) {
  return print_padded(tiler, tiler->printer.values[reduction->operands[0]],
                      dim_on(&tiler->schedule, REDUCED), print_identity(tiler, reduction));
}

static Printed print_fold(Tiler *tiler, const Node *reduction, Printed tile) {
  Printer *printer = &tiler->printer;
  const char *element = TYPES[tile.type].name;
  Printed result =
      print_as(printer, print_identity(tiler, reduction), tile.type, printer->least_axes);
  result.name = print_value(
      printer,
      "linalg.reduce ins(%s : %s) outs(%s : %s) dimensions = [%d] (%%a: %s, "
      "%%b: %s) {",
      tile.name, printed_type(printer, tile), result.name, printed_type(printer, result),
      printed_axis(tiler, dim_on(&tiler->schedule, REDUCED)), element, element);
  print_line(printer, "  %%both = %s %%a, %%b : %s", SCALAR_OPS[reduction->detail].name, element);
  print_line(printer, "  linalg.yield %%both : %s", element);
  print_line(printer, "}");
  return result;
}

static void print_stores(Tiler *tiler, bool per_row) {
  const Loop *loop = tiler->schedule.layout.loop;
  for (int output = 0; output < loop->outputs.count; output++)
    if (is_per_row(loop, &loop->outputs.items[output]) == per_row)
      print_tile_store(tiler, output);
}

static void print_straight(Tiler *tiler, const Passes *passes) {
  Printer *printer = &tiler->printer;
  const Body *body = &passes->loop->body;
  for (int n = 0; n < body->nodes.count; n++)
    if (is_reduction(passes, n))
      printer->values[n] =
          print_fold(tiler, node_at(body, n), print_contribution(tiler, node_at(body, n)));
    else if (passes->needed[n])
      print_node_value(printer, n);
  print_stores(tiler, false);
}

static void print_row_values(Tiler *tiler, const Passes *passes, const bool *used) {
  for (int n = 0; n < passes->loop->body.nodes.count; n++)
    if (used[n] && !passes->staging.varies[n] && !tiler->printer.values[n].name)
      print_node_value(&tiler->printer, n);
}

// Opens the loop along the row. Returns its name; its results are the totals, in order.
static const char *begin_steps(Tiler *tiler, const Passes *passes, int pass, Text *types) {
  Printer *printer = &tiler->printer;
  Text totals = text_new(types->arena);
  int count = 0;
  for (int n = 0; n < passes->loop->body.nodes.count; n++) {
    if (!reduces_in(passes, n, pass))
      continue;
    const Node *node = node_at(&passes->loop->body, n);
    Printed total = print_as(printer, print_identity(tiler, node), node->type, all_axes(printer));
    text_print(&totals, "%s%%total%d = %s", count ? ", " : "", n, total.name);
    text_print(types, "%s%s", count++ ? ", " : "", printed_type(printer, total));
  }
  const char *steps = print_tile_count(tiler, REDUCED),
             *name = format(types->arena, "%%pass%d", pass);
  if (count)
    print_line(printer, "%s:%d = scf.for %%step = %%c0 to %s step %%c1 iter_args(%s) -> (%s) {",
               name, count, steps, totals.data, types->data);
  else
    print_line(printer, "scf.for %%step = %%c0 to %s step %%c1 {", steps);
  printer->depth++;
  print_position(tiler, REDUCED, "%step");
  return name;
}

static void print_pass(Tiler *tiler, const Passes *passes, int pass) {
  Printer *printer = &tiler->printer;
  Arena *arena = printer->text->arena;
  const Body *body = &passes->loop->body;
  const bool *used = nodes_of_pass(arena, passes, pass);
  print_row_values(tiler, passes, used);
  Text types = text_new(arena), totals = text_new(arena);
  const char *name = begin_steps(tiler, passes, pass, &types);
  Printed *outside = printer->values; // What the loop defines ends with it.
  printer->values = arena_copy(arena, outside, sizeof *outside * (size_t)body->nodes.count);
  for (int n = 0; n < body->nodes.count; n++)
    if (used[n] && passes->staging.varies[n])
      print_node_value(printer, n);
  for (int n = 0; n < body->nodes.count; n++) {
    if (!reduces_in(passes, n, pass))
      continue;
    Printed next = print_contribution(tiler, node_at(body, n)), total = next;
    total.name = format(arena, "%%total%d", n);
    text_print(&totals, "%s%s", totals.length ? ", " : "",
               print_combined(printer, (Opcode)node_at(body, n)->detail, total, next).name);
  }
  if (pass == passes->storing)
    print_stores(tiler, false);
  if (totals.length)
    print_line(printer, "scf.yield %s : %s", totals.data, types.data);
  printer->depth--;
  print_line(printer, "}");
  printer->values = outside;
  printer->empties = (Map){0};
  for (int n = 0, result = 0; n < body->nodes.count; n++)
    if (reduces_in(passes, n, pass))
      printer->values[n] = print_fold(
          tiler, node_at(body, n),
          (Printed){format(arena, "%s#%d", name, result++), node_type(body, n), all_axes(printer)});
}

static void print_tile(Tiler *tiler) {
  const Loop *loop = tiler->schedule.layout.loop;
  Arena *arena = tiler->printer.text->arena;
  Passes passes = passes_of(arena, loop, false);
  print_position(tiler, PARALLEL, "%tile");
  if (!loop->reduced || tile_count(&tiler->schedule, REDUCED) == 1) {
    if (loop->reduced)
      print_position(tiler, REDUCED, "%c0");
    print_straight(tiler, &passes);
  } else {
    for (int pass = 1; pass <= passes.count; pass++)
      print_pass(tiler, &passes, pass);
    print_row_values(tiler, &passes, nodes_of_row_outputs(arena, &passes));
  }
  print_stores(tiler, true);
}

static Tiler tiler_for(const AscendPlan *plan, Text *text) {
  const Loop *loop = plan->loop;
  Layout layout = dense_layout(text->arena, loop);
  // Nobody is there to try a smaller tile, so this one leaves half of local memory spare.
  Bounds bounds = {plan->kernel->tile, plan->kernel->blocks, .is_flat = true,
                   .is_one_launch = true};
  Target target = *plan->target;
  target.local_memory /= 2;
  target.workspace.byte_result = 0; // ops.c narrows another way.
  Tiler tiler = {.printer = {.plan = plan, .text = text, .depth = 1, .print_leaf = print_tile_leaf},
                 .schedule = schedule_of(&target, &layout, bounds)};
  tiler.printer.rank = tiler.schedule.rank;
  for (int dim = 0; dim < tiler.schedule.rank; dim++)
    tiler.printer.sizes[printed_axis(&tiler, dim)] = tiler.schedule.lanes[dim].tile;
  tiler.printer.least_axes = 1U << printed_axis(&tiler, dim_on(&tiler.schedule, PARALLEL));
  tiler.printer.values = NEW(text->arena, Printed, loop->body.nodes.count);
  return tiler;
}

void print_tiled_function(const AscendPlan *plan, Text *text) {
  Tiler tiler = tiler_for(plan, text);
  text_print(text, "func.func @%s(", plan->kernel->name);
  print_parameters(plan, text);
  text_print(text, ",\n    %%blocks_x: i32, %%blocks_y: i32, %%blocks_z: i32, "
                   "%%block_x: i32, %%block_y: i32, %%block_z: i32)\n"
                   "    attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>, "
                   "global_kernel = \"local\", mix_mode = \"aiv\"} {\n"
                   "  %%c0 = arith.constant 0 : index\n  %%c1 = arith.constant 1 : index\n");
  for (int axis = 0; axis < plan->loop->rank; axis++) {
    int64_t size = plan->loop->sizes[axis].constant;
    tiler.sizes[axis] = size == DYNAMIC
                            ? print_to_index(&tiler, format(text->arena, "%%size%d", axis), NPU_I64)
                            : print_index(&tiler, size);
  }
  const char *tiles = print_tile_count(&tiler, PARALLEL);
  const char *first = print_to_index(&tiler, "%block_x", NPU_I32);
  print_line(&tiler.printer, "scf.for %%tile = %s to %s step %s {", first, tiles,
             print_to_index(&tiler, "%blocks_x", NPU_I32));
  tiler.printer.depth++;
  print_tile(&tiler);
  text_print(text, "  }\n  return\n}\n");
}
