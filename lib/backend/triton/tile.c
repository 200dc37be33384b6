// The work on one tile: where its lanes are, and its loads, gathers and stores.
//
//   columns = (tile % 3 * 256 + tl.arange(0, 256))[None, :]
//   in_columns = columns < 700
//   v0 = tl.load(arg0 + (rows * 700 + columns), in_rows & in_columns)
#include "backend/triton/printer.h"

#include "backend/ascend/ascend.h"
#include "backend/triton/ops.h"
#include "kernel/stages.h"

#include <inttypes.h>

static const char *const LANE_NAMES[] = {"columns", "rows"};

void line(Printer *printer, const char *format, ...) {
  va_list list;
  va_start(list, format);
  text_print(printer->text, "%*s", 4 * printer->depth, "");
  text_vprint(printer->text, format, list);
  text_print(printer->text, "\n");
  va_end(list);
}

const char *widened(const Printer *printer, const char *position) {
  if (has_open_width(printer))
    return format(printer->arena, "tl.cast(%s, INDEX)", position);
  return printer->schedule.layout.is_wide
             ? format(printer->arena, "tl.cast(%s, tl.int64)", position)
             : position;
}

static const char *along(const Printer *printer, int dim) {
  return is_flat_tile(printer) ? "" : dim == COLUMNS ? "[None, :]" : "[:, None]";
}

const char *range_text(const Printer *printer, int dim, int64_t count) {
  if (dim == ROWS && is_flat_tile(printer))
    return "0";
  return format(printer->arena, "tl.arange(0, %" PRId64 ")%s", count, along(printer, dim));
}

static Number lanes_extent(const Printer *printer, int dim) {
  Lanes lanes = printer->schedule.lanes[dim];
  return joined_size(printer, axes_of(&printer->schedule, dim), lanes.first, lanes.count);
}

static bool needs_mask(const Printer *printer, int dim) {
  Number extent = lanes_extent(printer, dim);
  int64_t tile = printer->schedule.lanes[dim].tile;
  if (printer->is_unmasked || (tile == 1 && printer->schedule.lanes[dim].side == PARALLEL))
    return false;
  return extent.text || !extent.value || extent.value % tile;
}

const char *mask_text(const Printer *printer, unsigned dims) {
  bool columns = dims >> COLUMNS & 1 && needs_mask(printer, COLUMNS);
  bool rows = dims >> ROWS & 1 && needs_mask(printer, ROWS);
  return rows && columns ? "in_rows & in_columns"
         : rows          ? "in_rows"
         : columns       ? "in_columns"
                         : NULL;
}

// Takes the lowest digit from `rest`, in the base `size`. The last digit is all that is left.
static const char *next_digit(Printer *printer, const char **rest, const char *size, bool is_last) {
  const char *digit = is_last ? *rest : format(printer->arena, "%s %% %s", *rest, size);
  *rest = format(printer->arena, "%s // %s", *rest, size);
  return digit;
}

static void print_counters(Printer *printer, Side side, const char *rest, int first, int count) {
  const Axes *axes = &printer->schedule.layout.sides[side];
  for (int axis = first; axis < first + count; axis++) {
    bool is_last = axis == first + count - 1;
    const char *size = is_last ? "" : in_kernel(printer, joined_size(printer, axes, axis, 1));
    printer->counters[side][axis] =
        format(printer->arena, "%c%d", side == PARALLEL ? 'i' : 'r', axis);
    line(printer, "%s = %s", printer->counters[side][axis],
         next_digit(printer, &rest, size, is_last));
  }
}

// `rest` has the tile's number, of which these lanes take a digit.
static void print_lanes(Printer *printer, int dim, const char **rest, bool is_last) {
  Lanes lanes = printer->schedule.lanes[dim];
  Number extent = lanes_extent(printer, dim);
  const char *name = LANE_NAMES[dim], *range = range_text(printer, dim, lanes.tile);
  if ((printer->arguments || !extent.text) && extent.value <= lanes.tile) {
    line(printer, "%s = %s", name, widened(printer, range));
  } else {
    const char *across =
        is_last ? "" : in_kernel(printer, number_ceil_div(printer, extent, lanes.tile));
    const char *digit = next_digit(printer, rest, across, is_last);
    if (dim == ROWS && is_flat_tile(printer))
      line(printer, "%s = %s", name, digit);
    else
      line(printer, "%s = %s * %" PRId64 " + %s", name, digit, lanes.tile, range);
  }
  if (needs_mask(printer, dim))
    line(printer, "in_%s = %s < %s", name, name, in_kernel(printer, extent));
  if (lanes.count == 1)
    printer->counters[lanes.side][lanes.first] = name;
  else
    print_counters(printer, lanes.side, name, lanes.first, lanes.count);
}

void print_position(Printer *printer, Side side, const char *tile) {
  const Schedule *schedule = &printer->schedule;
  int rank = schedule->layout.sides[side].rank;
  const char *rest = widened(printer, tile);
  for (int dim = 0; dim < schedule->rank; dim++) {
    Lanes lanes = schedule->lanes[dim];
    if (lanes.side == side)
      print_lanes(printer, dim, &rest, lanes.first + lanes.count == rank);
  }
  int outer = first_outer_axis(schedule, side);
  print_counters(printer, side, rest, outer, rank - outer);
}

static void add_term(Printer *printer, Text *sum, const char *counter, Number step) {
  if (is_number(step, 0))
    return;
  text_print(sum, sum->length ? " + %s" : "%s", counter);
  // For a stride that it knows to be 2, the A5's compiler loads pairs, and then fails on some ops.
  if (is_number(step, 2) && counter == LANE_NAMES[COLUMNS] && is_a5(printer->target))
    step.text = "2";
  if (!is_number(step, 1))
    text_print(sum, " * %s", in_kernel(printer, step));
}

static void add_axes(Printer *printer, Text *sum, int stream, Side side, int first, int count) {
  const Axes *axes = &printer->schedule.layout.sides[side];
  for (int axis = first + count; axis-- > first;)
    if (axes->steps[axis][stream])
      add_term(printer, sum, printer->counters[side][axis],
               axes->origins[axis] < 0 ? constant_number(axes->steps[axis][stream])
                                       : stream_step(printer, stream, axes->origins[axis]));
}

// From the stream's first element, with its scalar terms first. Empty for 0.
static Text offset_text(Printer *printer, int stream) {
  const Schedule *schedule = &printer->schedule;
  Text sum = text_new(printer->arena);
  Number start = stream_step(printer, stream, -1);
  if (!is_number(start, 0))
    text_print(&sum, "%s", in_kernel(printer, start));
  for (Side side = PARALLEL; side <= (printer->loop->reduced ? REDUCED : PARALLEL); side++) {
    int outer = first_outer_axis(schedule, side);
    add_axes(printer, &sum, stream, side, outer, schedule->layout.sides[side].rank - outer);
  }
  for (int dim = schedule->rank; dim-- > 0;) {
    Lanes lanes = schedule->lanes[dim];
    const Axes *axes = axes_of(schedule, dim);
    if (lanes.count == 1 || !runs_along(axes, lanes.first, lanes.count, stream))
      add_axes(printer, &sum, stream, lanes.side, lanes.first, lanes.count);
    else if (axes->steps[lanes.first][stream])
      add_term(printer, &sum, LANE_NAMES[dim],
               stream_step(printer, stream, axes->origins[lanes.first]));
  }
  return sum;
}

static const char *address_text(const Printer *printer, int operand, Text offset) {
  return format(printer->arena,
                !offset.length             ? "arg%d"
                : strchr(offset.data, '+') ? "arg%d + (%s)"
                                           : "arg%d + %s",
                printer->kernel->passed_as.items[operand], offset.data);
}

// triton-ascend loads a bool as a byte.
static const char *load_text(const Printer *printer, int operand, const char *address,
                             const char *mask, const char *hint) {
  NpuType type = printer->kernel->arguments.items[printer->kernel->passed_as.items[operand]].type;
  const char *loaded = format(printer->arena, "tl.load(%s%s%s%s)", address, mask ? ", " : "",
                              mask ? mask : "", hint);
  if (type == NPU_BOOL)
    return format(printer->arena, "%s != 0", loaded);
  return TYPES[type].is_unsigned ? format(printer->arena, "%s.to(tl.%s, bitcast=True)", loaded,
                                          triton_type(TYPES[type].signless))
                                 : loaded;
}

static const char *input_text(Printer *printer, const Node *node, const char *hint) {
  int input = (int)node->detail;
  if (printer->loop->inputs.items[input].kind == ACCESS_SCALAR)
    return format(printer->arena, "tl.full((), arg%d, tl.%s)",
                  printer->kernel->passed_as.items[input], triton_type(node->type));
  unsigned dims = stream_dims(&printer->schedule, input);
  const char *mask = mask_text(printer, dims);
  if (mask && printer->schedule.pads_with_ones && is_float(node->type))
    mask = format(printer->arena, "%s, 1.0", mask);
  return load_text(printer, input, address_text(printer, input, offset_text(printer, input)), mask,
                   dims == (1U << COLUMNS | 1U << ROWS) ? hint : "");
}

void print_warming_load(Printer *printer, int input) {
  const char *mask = mask_text(printer, stream_dims(&printer->schedule, input));
  line(printer, "tl.load(%s%s%s, volatile=True)",
       address_text(printer, input, offset_text(printer, input)), mask ? ", " : "",
       mask ? mask : "");
}

// Triton lays a product out like the operand that it loaded last, and should not move the large
// one.
void print_empty_reload(Printer *printer, int n) {
  const Node *node = node_at(&printer->loop->body, n);
  int input = (int)node->detail;
  if (printer->loop->reduced && is_float(node->type) &&
      printer->dims[n] == (1U << COLUMNS | 1U << ROWS))
    line(printer, "v%1$d = tl.load(%2$s, columns < 0, v%1$d)", n,
         address_text(printer, input, offset_text(printer, input)));
}

// A counter needs no check if the table is at least as long as its axis.
static bool is_in_range(const Printer *printer, const Node *index, Number size) {
  if (index->op != OP_INDEX)
    return false;
  Number steps = axis_size(printer, (int)index->detail);
  return (printer->arguments || (!size.text && !steps.text)) && steps.value <= size.value;
}

// Reports an index out of range, unless `inside` holds in each lane that exists.
static void print_check(Printer *printer, const char *inside, unsigned dims) {
  const char *exists = mask_text(printer, dims);
  if (exists)
    inside = format(printer->arena, "%s | ~(%s)", inside, exists);
  printer->checks_indices = true;
  if (!has_fault_flag(printer)) {
    line(printer, "tl.device_assert(%s, \"index out of range\")", inside);
    return;
  }
  const char *faults = format(printer->arena, "tl.where(%s, 0.0, 1.0)", inside);
  for (int axis = is_flat_tile(printer) ? (int)(dims >> COLUMNS & 1) : dims ? 2 : 0; axis-- > 0;)
    faults = format(printer->arena, "tl.reduce(%s, %d, sum_of)", faults, axis);
  line(printer, "if %s != 0:", faults);
  line(printer, "    tl.store(fault, 1)");
}

// The load is masked too, since an assertion stops a kernel only some time later.
static const char *gather_text(Printer *printer, int gather) {
  const Body *body = &printer->loop->body;
  int table = (int)node_at(body, gather)->detail, indices[NPU_MAX_RANK];
  int rank = gather_indices(body, node_at(body, gather), indices);
  Text offset = text_new(printer->arena), checks = text_new(printer->arena);
  unsigned checked_dims = 0;
  for (int dim = 0; dim < rank; dim++) {
    const char *index = format(printer->arena, "v%d", indices[dim]);
    Number size = operand_size(printer, table, dim), stride = operand_stride(printer, table, dim);
    if (is_number(stride, 0)) // The term still gives the address its shape.
      text_print(&offset, offset.length ? " + %s * 0" : "%s * 0", index);
    add_term(printer, &offset, index, stride);
    if (is_in_range(printer, node_at(body, indices[dim]), size))
      continue;
    text_print(&checks, "%s(%s >= 0) & (%s < %s)", checks.length ? " & " : "", index, index,
               in_kernel(printer, size));
    checked_dims |= printer->dims[indices[dim]];
  }
  const char *mask = mask_text(printer, printer->dims[gather]);
  if (checks.length) {
    line(printer, "inside%d = %s", gather, checks.data);
    print_check(printer, format(printer->arena, "inside%d", gather), checked_dims);
    mask = format(printer->arena, "inside%d%s%s", gather, mask ? " & " : "", mask ? mask : "");
  }
  return load_text(printer, table, address_text(printer, table, offset), mask, "");
}

static const char *node_text(Printer *printer, int n, const char *hint) {
  const Node *node = node_at(&printer->loop->body, n);
  if (node->op == OP_INPUT)
    return input_text(printer, node, hint);
  if (node->op == OP_GATHER)
    return gather_text(printer, n);
  if (node->op == OP_REDUCE) { // It only counts its steps.
    const Axes *row = &printer->schedule.layout.sides[REDUCED];
    return format(printer->arena, "tl.full((), %s, tl.%s)",
                  in_kernel(printer, joined_size(printer, row, 0, row->rank)),
                  triton_type(node->type));
  }
  if (node->op != OP_INDEX)
    return triton_expression(printer->target, &printer->loop->body, node);
  Text offset = offset_text(printer, counter_stream(printer->loop, (int)node->detail));
  return offset.length ? format(printer->arena, "tl.cast(%s, tl.int64)", offset.data)
                       : "tl.full((), 0, tl.int64)";
}

void print_node(Printer *printer, int node, const char *hint) {
  if (node_at(&printer->loop->body, node)->op != OP_SUBSCRIPT)
    line(printer, "v%d = %s", node, node_text(printer, node, hint));
}

void print_store(Printer *printer, int output) {
  const Schedule *schedule = &printer->schedule;
  const Access *access = &printer->loop->outputs.items[output];
  int operand = printer->loop->inputs.count + output;
  Text offset = offset_text(printer, operand);
  unsigned dims = stream_dims(schedule, operand);
  // Along an axis of size 1 the output has no step, but its address must have the value's shape.
  for (int dim = 0; dim < schedule->rank; dim++) {
    bool is_written = schedule->lanes[dim].side == PARALLEL || !is_per_row(printer->loop, access);
    if (is_written && !(dims >> dim & 1) && (!dims || schedule->lanes[dim].tile > 1)) {
      add_term(printer, &offset, LANE_NAMES[dim], constant_number(1));
      dims |= 1U << dim;
    }
  }
  const char *mask = mask_text(printer, dims);
  line(printer, "tl.store(%s, v%d%s%s)", address_text(printer, operand, offset), access->node,
       mask ? ", " : "", mask ? mask : "");
}
