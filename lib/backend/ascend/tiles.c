// A kernel as its own loop over tiles, in the form that the vendor's compiler takes from Triton.
// A tile is a piece of one row: the innermost loop, and those around it that continue it in memory.
// Each block takes every `blocks`-th tile. Contiguous operands move by DMA, others by element.
#include "backend/ascend/ops.h"

#include <inttypes.h>

typedef struct {
  Printer printer;
  int outer; // How many axes lie outside a row.
  const char *sizes[NPU_MAX_RANK];
  const char *counters[NPU_MAX_RANK]; // Of the outer axes.
} Tiler;

static const char *print_index(Tiler *tiler, int64_t number) {
  if (number == 0 || number == 1)
    return number ? "%c1" : "%c0";
  return print_value(&tiler->printer, "arith.constant %" PRId64 " : index", number);
}

static const char *print_arith(Tiler *tiler, const char *op, const char *a, const char *b) {
  return print_value(&tiler->printer, "arith.%s %s, %s : index", op, a, b);
}

static const char *print_sum(Tiler *tiler, const char *a, const char *b) {
  return !strcmp(a, "%c0") ? b : !strcmp(b, "%c0") ? a : print_arith(tiler, "addi", a, b);
}

static const char *print_product(Tiler *tiler, const char *a, const char *b) {
  if (!strcmp(a, "%c0") || !strcmp(b, "%c1"))
    return a;
  return !strcmp(b, "%c0") || !strcmp(a, "%c1") ? b : print_arith(tiler, "muli", a, b);
}

static const char *print_to_index(Tiler *tiler, const char *value, NpuType type) {
  return print_value(&tiler->printer, "arith.index_cast %s : %s to index", value, TYPES[type].name);
}

static const char *print_dimension(Tiler *tiler, const Access *access, int dim) {
  if (is_free_size(access, dim))
    return print_to_index(
        tiler, format(tiler->printer.text->arena, "%%arg%d_size%d", argument_number(access), dim),
        NPU_I64);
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

static bool dim_varies_from(const Access *access, int dim, int first_axis) {
  for (int i = first_axis; i < access->map.axes; i++)
    if (map_row(access->map, dim)[1 + i])
      return true;
  return false;
}

static bool varies_from(const Access *access, int first_axis) {
  for (int dim = 0; dim < access->map.rows; dim++)
    if (dim_varies_from(access, dim, first_axis))
      return true;
  return false;
}

// Whether the axes from `first` on walk through adjacent elements.
static bool is_contiguous(const Loop *loop, const Access *access, int first) {
  if (is_flat(loop, access))
    return true;
  int next = loop->rank - 1;
  for (int dim = access->map.rows; dim-- > 0;) {
    if (!dim_varies_from(access, dim, first) && (next < first || access->shape[dim] == 1))
      continue;
    if (next < first || map_row(access->map, dim)[1 + next] != 1 ||
        dim_varies_from(access, dim, next + 1))
      return false;
    bool is_whole =
        row_counter(access->map, dim) == next && access->shape[dim] == loop->sizes[next].constant;
    if (next-- > first && !is_whole)
      return false;
  }
  return next < first;
}

// Where the operand's element lies, `lane` steps into the tile.
static const char *print_offset(Tiler *tiler, const Access *access, const char *lane) {
  const Loop *loop = tiler->printer.plan->loop;
  bool is_run = is_contiguous(loop, access, tiler->outer);
  const char *offset = "%c0", *along = print_sum(tiler, "%start", lane);
  for (int dim = 0; dim < access->map.rows; dim++) {
    const int64_t *row = map_row(access->map, dim);
    const char *index = print_index(tiler, row[0]);
    for (int i = 0; i < (is_run ? tiler->outer : loop->rank); i++)
      if (row[1 + i])
        index = print_sum(tiler, index,
                          print_product(tiler, i < tiler->outer ? tiler->counters[i] : along,
                                        print_index(tiler, row[1 + i])));
    offset = print_descent(tiler, access, dim, offset, index);
  }
  return is_run ? print_sum(tiler, offset, along) : offset;
}

static const char *element_name(const Access *access) {
  return TYPES[memory_type(access->type)].name;
}

static const char *window_type(const Tiler *tiler, const Access *access, const char *size) {
  return format(tiler->printer.text->arena, "memref<%sx%s, strided<[1], offset: ?>>", size,
                element_name(access));
}

// The tile's part of a buffer, or with a `lane`, one element of it.
static const char *print_window(Tiler *tiler, const Access *access, const char *lane) {
  const char *offset = print_offset(tiler, access, lane ? lane : "%c0");
  return print_value(&tiler->printer,
                     "memref.reinterpret_cast %%arg%d to offset: [%s], sizes: [%s], strides: [1] : "
                     "memref<?x%s> to %s",
                     argument_number(access), offset, lane ? "1" : "%count", element_name(access),
                     window_type(tiler, access, lane ? "1" : "?"));
}

static Printed print_element(Tiler *tiler, const Access *access, const char *offset) {
  return (Printed){print_value(&tiler->printer, "memref.load %%arg%d[%s] : memref<?x%s>",
                               argument_number(access), offset, element_name(access)),
                   memory_type(access->type), 0, true};
}

static Printed print_copy_in(Tiler *tiler, const Access *access) {
  Printer *printer = &tiler->printer;
  Arena *arena = printer->text->arena;
  const char *local =
      format(arena, "memref<%" PRId64 "x%s>", printer->sizes[0], element_name(access));
  const char *part = format(arena, "memref<?x%s, strided<[1]>>", element_name(access));
  const char *source = print_window(tiler, access, NULL);
  const char *buffer = print_value(printer, "memref.alloc() : %s", local);
  const char *used =
      print_value(printer, "memref.subview %s[0] [%%count] [1] : %s to %s", buffer, local, part);
  print_line(printer, "memref.copy %s, %s : %s to %s", source, used,
             window_type(tiler, access, "?"), part);
  return (Printed){
      print_value(printer, "bufferization.to_tensor %s restrict writable : %s", buffer, local),
      memory_type(access->type), 1};
}

// Opens a loop that fills a tile one %lane at a time.
static Printed begin_lanes(Tiler *tiler, const Access *access) {
  Printer *printer = &tiler->printer;
  Printed tile = print_empty(printer, memory_type(access->type), 1);
  tile.name = print_value(
      printer, "scf.for %%lane = %%c0 to %%count step %%c1 iter_args(%%partial = %s) -> (%s) {",
      tile.name, printed_type(printer, tile));
  printer->depth++;
  return tile;
}

static Printed end_lanes(Tiler *tiler, Printed tile, Printed element) {
  Printer *printer = &tiler->printer;
  const char *type = printed_type(printer, tile);
  const char *next =
      print_value(printer, "tensor.insert %s into %%partial[%%lane] : %s", element.name, type);
  print_line(printer, "scf.yield %s : %s", next, type);
  printer->depth--;
  print_line(printer, "}");
  return tile;
}

static const char *print_lane(Tiler *tiler, Printed value) {
  return value.is_scalar ? value.name
                         : print_value(&tiler->printer, "tensor.extract %s[%%lane] : %s",
                                       value.name, printed_type(&tiler->printer, value));
}

// A device cannot raise an error, so an index out of range is clamped.
static Printed print_gather(Tiler *tiler, const Node *node) {
  const Loop *loop = tiler->printer.plan->loop;
  const Access *table = &loop->inputs.items[node->detail];
  int indices[NPU_MAX_RANK], rank = gather_indices(&loop->body, node, indices);
  Printed tile = begin_lanes(tiler, table);
  const char *offset = "%c0";
  for (int dim = 0; dim < rank; dim++) {
    Printed value = tiler->printer.values[indices[dim]];
    const char *index = print_to_index(tiler, print_lane(tiler, value), value.type);
    const char *last = print_arith(tiler, "subi", print_dimension(tiler, table, dim), "%c1");
    index = print_arith(tiler, "maxsi", print_arith(tiler, "minsi", index, last), "%c0");
    offset = print_descent(tiler, table, dim, offset, index);
  }
  return end_lanes(tiler, tile, print_element(tiler, table, offset));
}

static Printed print_position(Tiler *tiler, int loop) {
  Printer *printer = &tiler->printer;
  int64_t size = printer->plan->loop->sizes[loop].constant;
  NpuType type = size == DYNAMIC || size > INT32_MAX ? NPU_I64 : NPU_I32;
  if (loop >= tiler->outer)
    return print_counter(printer, type, 0, "%start");
  return (Printed){print_value(printer, "arith.index_cast %s : index to %s", tiler->counters[loop],
                               TYPES[type].name),
                   type, 0, true};
}

static Printed print_leaf(Printer *printer, const Node *node) {
  Tiler *tiler = (Tiler *)printer;
  if (node->op != OP_INPUT)
    return node->op == OP_INDEX ? print_position(tiler, (int)node->detail)
                                : print_gather(tiler, node);
  const Access *input = &printer->plan->loop->inputs.items[node->detail];
  if (input->kind == ACCESS_SCALAR)
    return (Printed){format(printer->text->arena, "%%arg%d", argument_number(input)),
                     memory_type(input->type), 0, true};
  if (!varies_from(input, tiler->outer))
    return print_element(tiler, input, print_offset(tiler, input, "%c0"));
  if (is_contiguous(printer->plan->loop, input, tiler->outer))
    return print_copy_in(tiler, input);
  Printed tile = begin_lanes(tiler, input);
  return end_lanes(tiler, tile, print_element(tiler, input, print_offset(tiler, input, "%lane")));
}

static void print_copy_out(Tiler *tiler, const Access *output, const char *part, const char *lane) {
  const char *window = print_window(tiler, output, lane), *size = lane ? "1" : "?";
  print_line(
      &tiler->printer,
      "bufferization.materialize_in_destination %s in writable %s : (tensor<%sx%s>, %s) -> ()",
      part, window, size, element_name(output), window_type(tiler, output, size));
}

// Scattered elements go by DMA too: scalar stores pass through a cache that cores do not share.
static void print_scatter(Tiler *tiler, const Access *output, Printed tile) {
  Printer *printer = &tiler->printer;
  print_line(printer, "scf.for %%lane = %%c0 to %%count step %%c1 {");
  printer->depth++;
  const char *element = print_lane(tiler, tile), *type = element_name(output);
  const char *one = print_value(printer, "tensor.empty() : tensor<1x%s>", type);
  one = print_value(printer, "tensor.insert %s into %s[%%c0] : tensor<1x%s>", element, one, type);
  print_copy_out(tiler, output, one, "%lane");
  printer->depth--;
  print_line(printer, "}");
}

static void print_store(Tiler *tiler, const Access *output) {
  Printer *printer = &tiler->printer;
  Printed tile = print_as(printer, printer->values[output->node], memory_type(output->type), 1);
  if (!is_contiguous(printer->plan->loop, output, tiler->outer)) {
    print_scatter(tiler, output, tile);
    return;
  }
  const char *part =
      print_value(printer, "tensor.extract_slice %s[0] [%%count] [1] : %s to tensor<?x%s>",
                  tile.name, printed_type(printer, tile), element_name(output));
  print_copy_out(tiler, output, part, NULL);
}

static bool loops_form_row(const Loop *loop, int first) {
  FOR_EACH (node, loop->body.nodes)
    if (node->op == OP_INDEX && (int)node->detail >= first)
      return false;
  for (int i = 0; i < loop->inputs.count + loop->outputs.count; i++) {
    const Access *access = loop_operand(loop, i);
    if (varies_from(access, first) && !is_contiguous(loop, access, first))
      return false;
  }
  return true;
}

static int count_outer_axes(const Loop *loop) {
  int outer = 0;
  while (outer < loop->rank - 1 && !loops_form_row(loop, outer))
    outer++;
  return outer;
}

static const char *print_extent(Tiler *tiler, int first, int end) {
  const Loop *loop = tiler->printer.plan->loop;
  const char *extent = "%c1";
  for (int i = first; i < end; i++) {
    int64_t size = loop->sizes[i].constant;
    tiler->sizes[i] = size == DYNAMIC
                          ? print_to_index(tiler, format(loop->body.arena, "%%size%d", i), NPU_I64)
                          : print_index(tiler, size);
    extent = print_product(tiler, extent, tiler->sizes[i]);
  }
  return extent;
}

// Opens the loop over this block's tiles, and defines %start and %count within the row.
static void begin_tiles(Tiler *tiler) {
  Printer *printer = &tiler->printer;
  const char *rows = print_extent(tiler, 0, tiler->outer);
  const char *length = print_extent(tiler, tiler->outer, printer->plan->loop->rank);
  const char *tile = print_index(tiler, printer->sizes[0]);
  const char *padded = print_sum(tiler, length, print_index(tiler, printer->sizes[0] - 1));
  const char *per_row = print_arith(tiler, "divsi", padded, tile);
  const char *tiles = print_product(tiler, rows, per_row);
  const char *first = print_to_index(tiler, "%block_x", NPU_I32);
  print_line(printer, "scf.for %%tile = %s to %s step %s {", first, tiles,
             print_to_index(tiler, "%blocks_x", NPU_I32));
  printer->depth++;
  print_line(printer, "%%start = arith.muli %s, %s : index",
             tiler->outer ? print_arith(tiler, "remsi", "%tile", per_row) : "%tile", tile);
  print_line(printer, "%%count = arith.minsi %s, %s : index",
             print_arith(tiler, "subi", length, "%start"), tile);
  const char *rest = "%tile", *divisor = per_row;
  for (int i = tiler->outer; i-- > 0; divisor = tiler->sizes[i]) {
    rest = print_arith(tiler, "divsi", rest, divisor);
    tiler->counters[i] = i ? print_arith(tiler, "remsi", rest, tiler->sizes[i]) : rest;
  }
}

// No longer than a row needs.
static int64_t tile_length(const AscendPlan *plan, int outer) {
  int64_t tile = plan->tile, row = 1;
  for (int i = outer; i < plan->loop->rank && row < tile; i++)
    row *= plan->loop->sizes[i].constant == DYNAMIC ? tile
                                                    : min64(tile, plan->loop->sizes[i].constant);
  while (tile / 2 >= row && tile % 64 == 0)
    tile /= 2;
  return tile;
}

void print_tiled_function(const AscendPlan *plan, Text *text) {
  int outer = count_outer_axes(plan->loop);
  Tiler tiler = {.printer = {.plan = plan,
                             .text = text,
                             .depth = 1,
                             .rank = 1,
                             .sizes = {tile_length(plan, outer)},
                             .print_leaf = print_leaf},
                 .outer = outer};
  text_print(text, "func.func @%s(", plan->kernel->name);
  print_parameters(plan, text);
  text_print(text, ",\n    %%blocks_x: i32, %%blocks_y: i32, %%blocks_z: i32, "
                   "%%block_x: i32, %%block_y: i32, %%block_z: i32)\n"
                   "    attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>, "
                   "global_kernel = \"local\", mix_mode = \"aiv\"} {\n"
                   "  %%c0 = arith.constant 0 : index\n  %%c1 = arith.constant 1 : index\n");
  begin_tiles(&tiler);
  print_body(&tiler.printer);
  FOR_EACH (output, plan->loop->outputs)
    print_store(&tiler, output);
  text_print(text, "  }\n  return\n}\n");
}
