// Moves a tile between memory and the chip. What is dense along its columns moves by DMA, and the
// rest one element at a time.
#include "backend/ascend/tiler.h"

#include "kernel/stages.h"

#include <inttypes.h>

static Arena *arena_of(const Tiler *tiler) { return tiler->printer.text->arena; }
static const Loop *loop_of(const Tiler *tiler) { return tiler->schedule.layout.loop; }

const char *print_index(Tiler *tiler, int64_t number) {
  if (number == 0 || number == 1)
    return number ? "%c1" : "%c0";
  return print_value(&tiler->printer, "arith.constant %" PRId64 " : index", number);
}

const char *print_arith(Tiler *tiler, const char *op, const char *a, const char *b) {
  return print_value(&tiler->printer, "arith.%s %s, %s : index", op, a, b);
}

const char *print_sum(Tiler *tiler, const char *a, const char *b) {
  return !strcmp(a, "%c0") ? b : !strcmp(b, "%c0") ? a : print_arith(tiler, "addi", a, b);
}

const char *print_product(Tiler *tiler, const char *a, const char *b) {
  if (!strcmp(a, "%c0") || !strcmp(b, "%c1"))
    return a;
  return !strcmp(b, "%c0") || !strcmp(a, "%c1") ? b : print_arith(tiler, "muli", a, b);
}

const char *print_to_index(Tiler *tiler, const char *value, NpuType type) {
  return print_value(&tiler->printer, "arith.index_cast %s : %s to index", value, TYPES[type].name);
}

const char *print_extent(Tiler *tiler, Side side, int first, int count) {
  const Axes *axes = &tiler->schedule.layout.sides[side];
  if (axes_extent(axes, first, count) != DYNAMIC)
    return print_index(tiler, axes_extent(axes, first, count));
  const char *extent = "%c1";
  for (int joined = first; joined < first + count; joined++)
    for (int axis = 0; axis < loop_of(tiler)->rank; axis++)
      if (axes->parts[joined] >> axis & 1)
        extent = print_product(tiler, extent, tiler->sizes[axis]);
  return extent;
}

static const char *print_dimension(Tiler *tiler, const Access *access, int dim) {
  if (is_free_size(access, dim))
    return print_to_index(
        tiler, format(arena_of(tiler), "%%arg%d_size%d", argument_number(access), dim), NPU_I64);
  int64_t size = access->kind == ACCESS_TABLE ? dim_of(access->value, dim) : access->shape[dim];
  return size == DYNAMIC ? tiler->sizes[row_counter(access->map, dim)] : print_index(tiler, size);
}

// The next step of Horner's rule for a position in memory.
static const char *print_descent(Tiler *tiler, const Access *access, int dim, const char *offset,
                                 const char *index) {
  if (strcmp(offset, "%c0") != 0)
    offset = print_product(tiler, offset, print_dimension(tiler, access, dim));
  return print_sum(tiler, offset, index);
}

// How far one step along a loop's axis moves; for -1, where the operand starts.
static const char *print_step(Tiler *tiler, const Access *access, int axis) {
  const char *step = "%c0";
  for (int dim = 0; dim < access->map.rows; dim++)
    step = print_descent(tiler, access, dim, step,
                         print_index(tiler, map_row(access->map, dim)[1 + axis]));
  return step;
}

// Where the tile's first element lies.
static const char *print_offset(Tiler *tiler, int operand) {
  const Access *access = loop_operand(loop_of(tiler), operand);
  const char *offset = print_step(tiler, access, -1);
  for (Side side = PARALLEL; side <= REDUCED; side++) {
    const Axes *axes = &tiler->schedule.layout.sides[side];
    for (int axis = 0; axis < axes->rank; axis++)
      if (axes->steps[axis][operand] && axes->origins[axis] >= 0)
        offset = print_sum(tiler, offset,
                           print_product(tiler, tiler->counters[side][axis],
                                         print_step(tiler, access, axes->origins[axis])));
  }
  return offset;
}

// An operand's part of the tile, with an entry for each dimension, outermost first.
typedef struct {
  const Access *access;
  const char *element, *offset;
  int rank;
  unsigned axes; // The printer's.
  const char *counts[2], *steps[2];
  int64_t sizes[2], known[2]; // Of the tile; and the counts that are the same in each, or 0.
  bool is_dense;              // Its last step is 1, and none goes backwards.
} Box;

static int64_t known_count(const Schedule *schedule, int dim) {
  Lanes lanes = schedule->lanes[dim];
  int64_t extent = axes_extent(axes_of(schedule, dim), lanes.first, lanes.count);
  if (lanes.tile == 1 || (extent != DYNAMIC && extent && extent % lanes.tile == 0))
    return lanes.tile;
  return extent != DYNAMIC && extent < lanes.tile ? extent : 0;
}

static Box box_of(Tiler *tiler, int operand, unsigned dims) {
  const Schedule *schedule = &tiler->schedule;
  const Access *access = loop_operand(loop_of(tiler), operand);
  Box box = {access, TYPES[memory_type(access->type)].name, print_offset(tiler, operand)};
  bool is_forward = true;
  for (int dim = schedule->rank; dim-- > 0;) {
    if (!(dims >> dim & 1))
      continue;
    int first = schedule->lanes[dim].first, origin = axes_of(schedule, dim)->origins[first];
    int64_t step = origin < 0 ? 1 : axes_of(schedule, dim)->steps[first][operand];
    box.axes |= 1U << printed_axis(tiler, dim);
    box.counts[box.rank] = tiler->counts[dim];
    box.known[box.rank] = known_count(schedule, dim);
    box.sizes[box.rank] = schedule->lanes[dim].tile;
    box.steps[box.rank++] = origin < 0 ? "%c1" : print_step(tiler, access, origin);
    is_forward &= step > 0;
    box.is_dense = is_forward && step == 1;
  }
  return box;
}

// What the ops that move a box spell out.
typedef struct {
  const char *zeros, *ones, *counts, *shape, *window;
} Spelling;

// The A5's compiler fails on a `?` that it finds to be constant, so that is spelt out.
static Spelling spelling_of(const Tiler *tiler, const Box *box) {
  bool is_flat = box->rank == 1;
  Text counts = text_new(arena_of(tiler)), shape = text_new(arena_of(tiler));
  for (int dim = 0; dim < box->rank; dim++) {
    const char *known = format(arena_of(tiler), "%" PRId64, box->known[dim]);
    text_print(&counts, dim ? ", %s" : "%s", box->known[dim] ? known : box->counts[dim]);
    text_print(&shape, "%sx", box->known[dim] ? known : "?");
  }
  text_print(&shape, "%s", box->element);
  Spelling spelt = {is_flat ? "0" : "0, 0", is_flat ? "1" : "1, 1", counts.data, shape.data};
  spelt.window = format(arena_of(tiler), "memref<%s, strided<[%s], offset: ?>>", spelt.shape,
                        is_flat ? "1" : "?, 1");
  return spelt;
}

static const char *print_window(Tiler *tiler, const Box *box, const Spelling *spelt) {
  return print_value(&tiler->printer,
                     "memref.reinterpret_cast %%arg%d to offset: [%s], sizes: [%s], strides: "
                     "[%s%s1] : memref<?x%s> to %s",
                     argument_number(box->access), box->offset, spelt->counts,
                     box->rank == 1 ? "" : box->steps[0], box->rank == 1 ? "" : ", ", box->element,
                     spelt->window);
}

static Printed print_copy_in(Tiler *tiler, const Box *box) {
  Printer *printer = &tiler->printer;
  Spelling spelt = spelling_of(tiler, box);
  Printed tile = {NULL, memory_type(box->access->type), box->axes};
  const char *local = format(arena_of(tiler), "memref%s", strchr(printed_type(printer, tile), '<'));
  const char *part = box->rank == 1
                         ? format(arena_of(tiler), "memref<%s, strided<[1]>>", spelt.shape)
                         : format(arena_of(tiler), "memref<%s, strided<[%" PRId64 ", 1]>>",
                                  spelt.shape, box->sizes[1]);
  const char *source = print_window(tiler, box, &spelt);
  const char *buffer = print_value(printer, "memref.alloc() : %s", local);
  const char *used = print_value(printer, "memref.subview %s[%s] [%s] [%s] : %s to %s", buffer,
                                 spelt.zeros, spelt.counts, spelt.ones, local, part);
  print_line(printer, "memref.copy %s, %s : %s to %s", source, used, spelt.window, part);
  tile.name =
      print_value(printer, "bufferization.to_tensor %s restrict writable : %s", buffer, local);
  return tile;
}

static Printed print_element(Tiler *tiler, const Access *access, const char *offset) {
  NpuType type = memory_type(access->type);
  return (Printed){print_value(&tiler->printer, "memref.load %%arg%d[%s] : memref<?x%s>",
                               argument_number(access), offset, TYPES[type].name),
                   type, 0, true};
}

// Loops over the lanes name their counters by the printer's axis.
static const char *lanes_text(const Tiler *tiler, unsigned axes) {
  return axes == 3 ? "%lane0, %lane1" : format(arena_of(tiler), "%%lane%d", __builtin_ctz(axes));
}

static const char *count_along(const Tiler *tiler, int axis) {
  return tiler->counts[axis == printed_axis(tiler, COLUMNS) ? COLUMNS : ROWS];
}

// Opens the loops that fill a tile one lane at a time. `levels` gets the result of each.
static Printed begin_lanes(Tiler *tiler, NpuType type, unsigned axes, const char *levels[2]) {
  Printer *printer = &tiler->printer;
  Printed tile = print_empty(printer, type, axes);
  for (int axis = 0; axis < printer->rank; axis++) {
    if (!(axes >> axis & 1))
      continue;
    levels[axis] = print_value(
        printer, "scf.for %%lane%d = %%c0 to %s step %%c1 iter_args(%%partial%d = %s) -> (%s) {",
        axis, count_along(tiler, axis), axis, tile.name, printed_type(printer, tile));
    tile.name = format(arena_of(tiler), "%%partial%d", axis);
    printer->depth++;
  }
  return tile;
}

static Printed end_lanes(Tiler *tiler, Printed tile, const char *const levels[2], Printed element) {
  Printer *printer = &tiler->printer;
  const char *type = printed_type(printer, tile);
  tile.name = print_value(printer, "tensor.insert %s into %s[%s] : %s", element.name, tile.name,
                          lanes_text(tiler, tile.axes), type);
  for (int axis = printer->rank; axis-- > 0;) {
    if (!(tile.axes >> axis & 1))
      continue;
    print_line(printer, "scf.yield %s : %s", tile.name, type);
    printer->depth--;
    print_line(printer, "}");
    tile.name = levels[axis];
  }
  return tile;
}

static const char *print_lane(Tiler *tiler, Printed value) {
  return value.is_scalar
             ? value.name
             : print_value(&tiler->printer, "tensor.extract %s[%s] : %s", value.name,
                           lanes_text(tiler, value.axes), printed_type(&tiler->printer, value));
}

static const char *print_lane_offset(Tiler *tiler, const Box *box) {
  const char *offset = box->offset;
  for (int axis = 0, at = 0; axis < tiler->printer.rank; axis++)
    if (box->axes >> axis & 1)
      offset = print_sum(tiler, offset,
                         print_product(tiler, lanes_text(tiler, 1U << axis), box->steps[at++]));
  return offset;
}

// An exported function cannot raise an error, so an index out of range is clamped.
static Printed print_gather(Tiler *tiler, const Node *node) {
  const Loop *loop = loop_of(tiler);
  const Access *table = &loop->inputs.items[node->detail];
  int indices[NPU_MAX_RANK], rank = gather_indices(&loop->body, node, indices);
  unsigned axes = 0;
  for (int dim = 0; dim < rank; dim++)
    axes |= tiler->printer.values[indices[dim]].axes;
  const char *levels[2], *offset = "%c0";
  Printed tile =
      begin_lanes(tiler, memory_type(table->type), axes ? axes : tiler->printer.least_axes, levels);
  for (int dim = 0; dim < rank; dim++) {
    Printed value = tiler->printer.values[indices[dim]];
    const char *index = print_to_index(tiler, print_lane(tiler, value), value.type);
    const char *last = print_arith(tiler, "subi", print_dimension(tiler, table, dim), "%c1");
    index = print_arith(tiler, "maxsi", print_arith(tiler, "minsi", index, last), "%c0");
    offset = print_descent(tiler, table, dim, offset, index);
  }
  return end_lanes(tiler, tile, levels, print_element(tiler, table, offset));
}

static Printed print_from_index(Tiler *tiler, const char *index, NpuType type) {
  return (Printed){
      print_value(&tiler->printer, "arith.index_cast %s : index to %s", index, TYPES[type].name),
      type, 0, true};
}

// An axis whose counter is read is never joined to another.
static Printed print_position(Tiler *tiler, int axis) {
  const Schedule *schedule = &tiler->schedule;
  int64_t size = loop_of(tiler)->sizes[axis].constant;
  NpuType type = size == DYNAMIC || size > INT32_MAX ? NPU_I64 : NPU_I32;
  Side side = is_reduced(loop_of(tiler), axis) ? REDUCED : PARALLEL;
  const Axes *axes = &schedule->layout.sides[side];
  int joined = 0;
  while (joined + 1 < axes->rank && axes->origins[joined] != axis)
    joined++;
  unsigned dims = stream_dims(schedule, counter_stream(loop_of(tiler), axis));
  return dims ? print_counter(&tiler->printer, type, printed_axis(tiler, __builtin_ctz(dims)),
                              tiler->counters[side][joined])
              : print_from_index(tiler, tiler->counters[side][joined], type);
}

static Printed print_input(Tiler *tiler, int operand) {
  const Access *input = loop_operand(loop_of(tiler), operand);
  if (input->kind == ACCESS_SCALAR)
    return (Printed){format(arena_of(tiler), "%%arg%d", argument_number(input)),
                     memory_type(input->type), 0, true};
  Box box = box_of(tiler, operand, stream_dims(&tiler->schedule, operand));
  if (!box.rank)
    return print_element(tiler, input, box.offset);
  if (box.is_dense)
    return print_copy_in(tiler, &box);
  const char *levels[2];
  Printed tile = begin_lanes(tiler, memory_type(input->type), box.axes, levels);
  return end_lanes(tiler, tile, levels,
                   print_element(tiler, input, print_lane_offset(tiler, &box)));
}

Printed print_tile_leaf(Printer *printer, const Node *node) {
  Tiler *tiler = (Tiler *)printer;
  switch (node->op) {
  case OP_INDEX:
    return print_position(tiler, (int)node->detail);
  case OP_GATHER:
    return print_gather(tiler, node);
  case OP_REDUCE: // It only counts its steps.
    return print_from_index(
        tiler, print_extent(tiler, REDUCED, 0, tiler->schedule.layout.sides[REDUCED].rank),
        node->type);
  default:
    return print_input(tiler, (int)node->detail);
  }
}

static void print_copy_out(Tiler *tiler, const Box *box, const Spelling *spelt, const char *part) {
  print_line(&tiler->printer,
             "bufferization.materialize_in_destination %s in writable %s : (tensor<%s>, %s) -> ()",
             part, print_window(tiler, box, spelt), spelt->shape, spelt->window);
}

// Scattered elements go by DMA too: scalar stores pass through a cache that cores do not share.
static void print_scatter(Tiler *tiler, const Box *box, Printed tile) {
  Printer *printer = &tiler->printer;
  for (int axis = 0; axis < printer->rank; axis++)
    if (box->axes >> axis & 1) {
      print_line(printer, "scf.for %%lane%d = %%c0 to %s step %%c1 {", axis,
                 count_along(tiler, axis));
      printer->depth++;
    }
  const char *element = print_lane(tiler, tile);
  Box single = {box->access, box->element, print_lane_offset(tiler, box), 1, .known = {1}};
  Spelling spelt = spelling_of(tiler, &single);
  const char *one = print_value(printer, "tensor.empty() : tensor<%s>", spelt.shape);
  one = print_value(printer, "tensor.insert %s into %s[%%c0] : tensor<%s>", element, one,
                    spelt.shape);
  print_copy_out(tiler, &single, &spelt, one);
  for (int level = 0; level < box->rank; level++) {
    printer->depth--;
    print_line(printer, "}");
  }
}

void print_tile_store(Tiler *tiler, int output) {
  Printer *printer = &tiler->printer;
  const Loop *loop = loop_of(tiler);
  const Access *access = &loop->outputs.items[output];
  unsigned dims = loop->reduced && is_per_row(loop, access)
                      ? 1U << dim_on(&tiler->schedule, PARALLEL)
                      : all_axes(printer);
  Box box = box_of(tiler, loop->inputs.count + output, dims);
  Printed tile =
      print_as(printer, printer->values[access->node], memory_type(access->type), box.axes);
  if (!box.is_dense) {
    print_scatter(tiler, &box, tile);
    return;
  }
  Spelling spelt = spelling_of(tiler, &box);
  print_copy_out(tiler, &box, &spelt,
                 print_value(printer, "tensor.extract_slice %s[%s] [%s] [%s] : %s to tensor<%s>",
                             tile.name, spelt.zeros, spelt.counts, spelt.ones,
                             printed_type(printer, tile), spelt.shape));
}

Printed print_padded(Tiler *tiler, Printed value, int dim, Printed filler) {
  Printer *printer = &tiler->printer;
  int64_t known = known_count(&tiler->schedule, dim);
  value = print_as(printer, value, filler.type, all_axes(printer));
  if (known == tiler->schedule.lanes[dim].tile)
    return value;
  Printed padded = print_as(printer, filler, filler.type, all_axes(printer));
  const char *other = format(arena_of(tiler), "%" PRId64, tiler->schedule.lanes[1 - dim].tile);
  const char *count = known ? format(arena_of(tiler), "%" PRId64, known) : tiler->counts[dim];
  const char *size = known ? count : "?";
  const char *sizes = format(arena_of(tiler), "[0, 0] [%s, %s] [1, 1]", dim == ROWS ? count : other,
                             dim == ROWS ? other : count);
  const char *part = format(arena_of(tiler), "tensor<%sx%sx%s>", dim == ROWS ? size : other,
                            dim == ROWS ? other : size, TYPES[filler.type].name);
  const char *whole = printed_type(printer, value);
  const char *kept =
      print_value(printer, "tensor.extract_slice %s%s : %s to %s", value.name, sizes, whole, part);
  padded.name = print_value(printer, "tensor.insert_slice %s into %s%s : %s into %s", kept,
                            padded.name, sizes, part, whole);
  return padded;
}
