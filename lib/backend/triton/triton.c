// Prints a Python module: triton_prelude.py, then for each kernel its work on one tile, the kernel,
// and its launcher.
//
//   @triton.jit
//   def f_kernel_0_tile(arg0, arg1, walks, tables, at, mask):
//       v0 = load(arg0, at, walks[0], mask)
//       v1 = libdevice.exp(v0)
//       store(arg1, at, walks[1], mask, v1)
//
// The launcher finds each operand's walk from its strides, so one kernel serves every layout.
#include "backend/device_module.h"

#include "backend/triton/ops.h"
#include "kernel/fit.h"

#include <inttypes.h>

extern const char TRITON_PRELUDE[];

// Eight elements for each thread of Triton's four warps: one 16-byte load of a half type.
enum { GPU_TILE = 1024 };

// What follows a kernel's own parameters. Each %s starts the call for one tile.
#define LOOPING_KERNEL                                                                             \
  " sizes, walks, tables, tiles,\n"                                                                \
  "    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WIDE: tl.constexpr,\n"                           \
  "):\n"                                                                                           \
  "    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0)):\n"                       \
  "        at, mask = position(tile, sizes, ROWS, COLUMNS, WIDE)\n"                                \
  "        %s, mask)\n"
#define GPU_KERNEL                                                                                 \
  " sizes, walks, tables,\n"                                                                       \
  "    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WIDE: tl.constexpr, RAGGED: tl.constexpr,\n"     \
  "):\n"                                                                                           \
  "    at, mask = position(tl.program_id(0), sizes, ROWS, COLUMNS, WIDE)\n"                        \
  "    if RAGGED and is_whole(tl.program_id(0), sizes, COLUMNS):\n"                                \
  "        %s, tl.full(mask.shape, 1, tl.int1))\n"                                                 \
  "    else:\n"                                                                                    \
  "        %s, mask)\n"

typedef struct {
  Arena *arena;
  Text *text;
  const Target *target;
  const DeviceKernel *kernel;
  const Loop *loop;   // Expanded.
  Text walks, tables; // The launcher's lists, which grow as the kernel uses their entries.
  int walk_count, table_count;
  const char *names; // Of the arguments.
} Printer;

// A GPU schedules any number of blocks. Other chips get a block a core, which loops over tiles.
static bool blocks_loop(const Target *target) { return target->max_blocks < INT32_MAX; }

static int add_walk(Printer *printer, const char *maker, const Access *access) {
  text_print(&printer->walks, "        %s(arg%d, sizes", maker, argument_number(access));
  for (int dim = 0; dim < access->map.rows; dim++)
    for (int i = 0; i <= access->map.axes; i++)
      text_print(&printer->walks, "%s%" PRId64 "%s", i ? ", " : ", [", map_row(access->map, dim)[i],
                 i == access->map.axes ? "]" : "");
  text_print(&printer->walks, "),\n");
  return printer->walk_count++;
}

// triton-ascend loads a bool as a byte.
static const char *as_signless(Printer *printer, const char *loaded, const Access *access) {
  NpuType type = type_of(access->value);
  if (type == NPU_BOOL)
    return format(printer->arena, "%s != 0", loaded);
  return TYPES[type].is_unsigned ? format(printer->arena, "%s.to(tl.%s, bitcast=True)", loaded,
                                          triton_type(TYPES[type].signless))
                                 : loaded;
}

static const char *read_input(Printer *printer, const Node *node) {
  const Access *input = &printer->loop->inputs.items[node->detail];
  if (input->kind == ACCESS_SCALAR)
    return format(printer->arena, "tl.full((), arg%d, tl.%s)", argument_number(input),
                  triton_type(node->type));
  return as_signless(printer,
                     format(printer->arena, "load(arg%d, at, walks[%d], mask)",
                            argument_number(input), add_walk(printer, "walk", input)),
                     input);
}

static const char *read_table(Printer *printer, const Node *node) {
  const Access *table = &printer->loop->inputs.items[node->detail];
  int indices[NPU_MAX_RANK], rank = gather_indices(&printer->loop->body, node, indices);
  Text call = text_new(printer->arena);
  text_print(&call, "gather(arg%d, (", argument_number(table));
  for (int dim = 0; dim < rank; dim++)
    text_print(&call, dim ? " v%d," : "v%d,", indices[dim]);
  text_print(&call, "), tables[%d], mask)", printer->table_count);
  text_print(&printer->tables, printer->table_count++ ? ", arg%d" : "arg%d",
             argument_number(table));
  return as_signless(printer, call.data, table);
}

static const char *node_text(Printer *printer, const Node *node) {
  switch (node->op) {
  case OP_INPUT:
    return read_input(printer, node);
  case OP_GATHER:
    return read_table(printer, node);
  case OP_INDEX:
    text_print(&printer->walks, "        counter(sizes, %d),\n", (int)node->detail);
    return format(printer->arena, "offset(at, walks[%d]).to(tl.int64)", printer->walk_count++);
  default:
    return triton_expression(printer->target, &printer->loop->body, node);
  }
}

// Every load comes before the first store, since a destination may be an input too.
static void print_body(Printer *printer) {
  const Loop *loop = printer->loop;
  bool *needed = needed_nodes(printer->arena, loop);
  for (int n = 0; n < loop->body.nodes.count; n++)
    if (needed[n] && node_at(&loop->body, n)->op != OP_SUBSCRIPT)
      text_print(printer->text, "    v%d = %s\n", n, node_text(printer, node_at(&loop->body, n)));
  FOR_EACH (output, loop->outputs)
    text_print(printer->text, "    store(arg%d, at, walks[%d], mask, v%d)\n",
               argument_number(output), add_walk(printer, "destination", output), output->node);
}

// Triton would compile again for an integer that is 1, or a multiple of 16.
static void print_decorator(Printer *printer) {
  Text scalars = text_new(printer->arena);
  const Values *arguments = &printer->kernel->arguments;
  for (int i = 0; i < arguments->count; i++)
    if (!is_shaped(arguments->items[i]) && !is_float(type_of(arguments->items[i])))
      text_print(&scalars, scalars.length ? ", \"arg%d\"" : "\"arg%d\"", i);
  text_print(printer->text, "\n\n@triton.jit");
  if (scalars.length)
    text_print(printer->text, "(do_not_specialize=[%s])", scalars.data);
}

static void print_kernel(Printer *printer) {
  Text *text = printer->text;
  const Values *arguments = &printer->kernel->arguments;
  const char *call = format(printer->arena, "%s_tile(%s, walks, tables, at", printer->kernel->name,
                            printer->names);
  text_print(text, "\n\n@triton.jit\ndef %s, mask):\n", call);
  print_body(printer);
  print_decorator(printer);
  text_print(text, "\ndef %s(\n   ", printer->kernel->name);
  for (int i = 0; i < arguments->count; i++)
    if (is_shaped(arguments->items[i]))
      text_print(text, " arg%d,", i);
    else
      text_print(text, " arg%d: tl.%s,", i, triton_type(type_of(arguments->items[i])));
  if (blocks_loop(printer->target))
    text_print(text, LOOPING_KERNEL, call);
  else
    text_print(text, GPU_KERNEL, call, call);
}

static void print_check(Text *text, MlirValue argument, int number) {
  text_print(text, "    check(\"arg%d\", arg%d, torch.%s", number, number,
             torch_type(type_of(argument)));
  for (int dim = 0; dim < rank_of(argument); dim++)
    if (dim_of(argument, dim) == DYNAMIC)
      text_print(text, ", None");
    else
      text_print(text, ", %" PRId64, dim_of(argument, dim));
  text_print(text, ")\n");
}

// A loop that is not static spans a whole dimension of the first output.
static const char *size_text(Arena *arena, const Loop *loop, int counter) {
  if (loop->sizes[counter].constant != DYNAMIC)
    return format(arena, "%" PRId64, loop->sizes[counter].constant);
  const Access *output = &loop->outputs.items[0];
  int dim = 0;
  while (dim + 1 < output->map.rows && !map_row(output->map, dim)[1 + counter])
    dim++;
  return format(arena, "arg%d.shape[%d]", argument_number(output), dim);
}

static Tiling tiling_of(const Printer *printer) {
  const DeviceKernel *kernel = printer->kernel;
  int64_t most = blocks_loop(printer->target) ? choose_tiling(printer->target, printer->loop).tile
                                              : GPU_TILE,
          tile = 1;
  while (2 * tile <= min64(kernel->tile, most))
    tile *= 2;
  return (Tiling){tile,
                  blocks_loop(printer->target) ? kernel->blocks : printer->target->max_blocks};
}

static void print_launcher(Printer *printer) {
  Text *text = printer->text;
  const DeviceKernel *kernel = printer->kernel;
  bool is_static = true;
  text_print(text, "\n\ndef %s_launch(%s):\n", kernel->name, printer->names);
  for (int i = 0; i < kernel->arguments.count; i++) {
    MlirValue argument = kernel->arguments.items[i];
    if (is_shaped(argument))
      print_check(text, argument, i);
    for (int dim = 0; dim < rank_of(argument); dim++)
      is_static &= dim_of(argument, dim) != DYNAMIC;
  }
  text_print(text, "    sizes = [");
  for (int counter = 0; counter < kernel->loop->rank; counter++)
    text_print(text, counter ? ", %s" : "%s", size_text(printer->arena, kernel->loop, counter));
  Tiling tiling = tiling_of(printer);
  text_print(text,
             "]\n    walks = [\n%s    ]\n    return launch(\n"
             "        TARGET, %s, [%s], sizes, walks,\n"
             "        tables=[%s], tile=%" PRId64 ", blocks=%" PRId64 ", static=%s,\n    )\n",
             printer->walks.data, kernel->name, printer->names, printer->tables.data, tiling.tile,
             tiling.blocks, is_static ? "True" : "False");
}

static const char *argument_names(Arena *arena, int count) {
  Text names = text_new(arena);
  for (int i = 0; i < count; i++)
    text_print(&names, i ? ", arg%d" : "arg%d", i);
  return names.data;
}

static void print_target(const Target *target, Text *text) {
  text_print(text, "\n\nTARGET = Target(");
  text_quote(text, ref(target->name));
  text_print(text, ", is_gpu=%s, most_arguments=%" PRId64 ", least_columns=%" PRId64 ")\n",
             blocks_loop(target) ? "False" : "True", target->max_arguments,
             blocks_loop(target) ? target->alignment : 1);
}

bool emit_triton(const DeviceModule *module, Text *text) {
  text_print(text, "%s", TRITON_PRELUDE);
  print_target(&module->target, text);
  FOR_EACH (kernel, module->kernels) {
    Printer printer = {
        .arena = module->arena,
        .text = text,
        .target = &module->target,
        .kernel = kernel,
        .loop = expand_loop(module->arena, kernel->loop, triton_expansion, &module->target),
        .names = argument_names(module->arena, kernel->arguments.count),
        .walks = text_new(module->arena),
        .tables = text_new(module->arena)};
    print_kernel(&printer);
    print_launcher(&printer);
  }
  text_print(text, "\n\n# In the order of the module's kernels.\nLAUNCHERS = [\n");
  FOR_EACH (kernel, module->kernels)
    text_print(text, "    %s_launch,\n", kernel->name);
  text_print(text, "]\n");
  return true;
}
