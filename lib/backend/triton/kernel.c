// Prints a kernel's functions. Pointwise work, and a row that one tile holds, are straight code.
// A longer row takes a loop for each pass, whose lanes keep their own totals until it ends:
//
//   total3 = tl.full((8192,), 0.0, tl.float32)
//   for step in range(7):
//       ...
//       total3 = total3 + tl.where(in_columns, v2, 0.0)
//   v3 = tl.reduce(total3, 0, sum_of)
//
// Where blocks share a row, each pass is a function of its own. It leaves one partial result for
// each block, which the later ones combine. So no sum needs an atomic.
#include "backend/triton/printer.h"

#include "backend/triton/ops.h"
#include "backend/triton/totals.h"

#include <inttypes.h>

enum { FEW_TILES = 256 }; // Up to here a launch takes longer than its kernel, however that loads.

enum { LEAST_WARMED = 1 << 14, MOST_WARMED = 1 << 20 }; // Elements.

// A pass reduces, or stores for each element, or both. The last thing to do is to store for each
// row.
typedef struct {
  int first, last; // The passes, counted from 1, that one function makes.
  bool stores_rows;
} Duty;

static void print_stores(const Stager *stager, bool per_row) {
  const Loop *loop = stager->printer->loop;
  for (int output = 0; output < loop->outputs.count; output++)
    if (is_per_row(loop, &loop->outputs.items[output]) == per_row)
      print_store(stager->printer, output);
}

static void begin_steps(Printer *printer) {
  const char *steps = in_kernel(printer, tiles_on(printer, REDUCED));
  if (printer->schedule.pieces == 1) {
    line(printer, "for step in range(%s):", steps);
  } else {
    const char *each = in_kernel(
        printer, number_ceil_div(printer, tiles_on(printer, REDUCED), printer->schedule.pieces));
    line(printer, "for step in range(piece * %1$s, tl.minimum(piece * %1$s + %1$s, %2$s)):", each,
         steps);
  }
  printer->depth++;
  print_position(printer, REDUCED, "step");
}

// A GPU's cache should keep a row that its block will read again.
static const char *load_hint(const Stager *stager, int pass) {
  int passes = stager->passes.count;
  if (blocks_loop(stager->printer->target) || stager->printer->schedule.pieces > 1 || passes == 1)
    return "";
  return pass < passes ? ", eviction_policy=\"evict_last\"" : ", eviction_policy=\"evict_first\"";
}

static void print_pass(const Stager *stager, int pass) {
  Printer *printer = stager->printer;
  int count = stager->body->nodes.count;
  const bool *marked = nodes_of_pass(printer->arena, &stager->passes, pass);
  print_row_values(stager, marked);
  print_first_totals(stager, pass);
  begin_steps(printer);
  for (int n = 0; n < count; n++)
    if (marked[n] && stager->passes.staging.varies[n])
      print_node(printer, n, load_hint(stager, pass));
  print_next_totals(stager, pass);
  if (pass == stager->passes.storing)
    print_stores(stager, false);
  printer->depth--;
  print_last_totals(stager, pass);
}

// Each of a row's threads loads an input for the row, and one of them may store over it.
static void print_row_stores(const Stager *stager) {
  Printer *printer = stager->printer;
  const Loop *loop = printer->loop;
  bool reads_rows = false, writes_rows = false;
  FOR_EACH (input, loop->inputs)
    reads_rows |= input->kind == ACCESS_ELEMENT && is_per_row(loop, input);
  FOR_EACH (output, loop->outputs)
    writes_rows |= is_per_row(loop, output);
  if (reads_rows && writes_rows && !blocks_loop(printer->target))
    line(printer, "tl.debug_barrier()");
  print_stores(stager, true);
}

static bool is_steady(const Printer *printer, const Node *node) {
  int argument = node->op == OP_INPUT ? printer->kernel->passed_as.items[node->detail] : -1;
  return argument >= 0 && argument < 64 && printer->bounds.steady_arguments >> argument & 1;
}

static void print_wait(Printer *printer) {
  if (printer->bounds.overlaps)
    line(printer, "tl.extra.cuda.gdc_wait()");
}

// Loads weights while the kernels before still run. A kernel of few tiles also warms the GPU's
// cache with its large inputs and its counters, or it would queue for them behind the weights of
// later kernels.
static void print_early_loads(const Stager *stager) {
  Printer *printer = stager->printer;
  const Loop *loop = printer->loop;
  int64_t elements = loop_elements(loop);
  bool warms = printer->bounds.overlaps && elements >= LEAST_WARMED && elements <= MOST_WARMED;
  for (int n = 0; n < stager->body->nodes.count; n++) {
    const Node *node = node_at(stager->body, n);
    if (!stager->passes.needed[n] || node->op != OP_INPUT)
      continue;
    const Access *input = &loop->inputs.items[node->detail];
    if (is_steady(printer, node)) {
      print_node(printer, n, "");
    } else if (warms && input->kind == ACCESS_ELEMENT &&
               (!access_axes(input) || access_axes(input) == every_axis(loop))) {
      print_warming_load(printer, (int)node->detail);
    }
  }
}

// A GPU's tile should keep the layout of its large operands, and the last load decides.
static bool is_loaded_first(const Stager *stager, int n) {
  const Printer *printer = stager->printer;
  const Node *node = node_at(stager->body, n);
  return stager->passes.needed[n] && node->op == OP_INPUT && !is_steady(printer, node) &&
         !blocks_loop(printer->target) && printer->loop->reduced &&
         printer->dims[n] == 1U << dim_on(&printer->schedule, REDUCED);
}

// Every load comes before the first store, since a destination may be an input too.
static void print_straight(const Stager *stager) {
  Printer *printer = stager->printer;
  print_early_loads(stager);
  print_wait(printer);
  for (int n = 0; n < stager->body->nodes.count; n++)
    if (is_loaded_first(stager, n))
      print_node(printer, n, "");
  for (int n = 0; n < stager->body->nodes.count; n++)
    if (is_reduction(&stager->passes, n))
      print_reduction_of_tile(stager, n);
    else if (stager->passes.needed[n] && is_steady(printer, node_at(stager->body, n)))
      print_empty_reload(printer, n);
    else if (stager->passes.needed[n] && !is_loaded_first(stager, n))
      print_node(printer, n, "");
  if (printer->loop->reduced) {
    print_stores(stager, false);
    print_row_stores(stager);
    return;
  }
  for (int output = 0; output < printer->loop->outputs.count; output++)
    print_store(printer, output);
}

// A mask that can end inside a vector rules out vector loads, so a GPU's whole runs go without.
static void print_pointwise(const Stager *stager) {
  Printer *printer = stager->printer;
  const Axes *axes = &printer->schedule.layout.sides[PARALLEL];
  int64_t tile = printer->schedule.lanes[COLUMNS].tile;
  Number count = joined_size(printer, axes, 0, axes->rank);
  bool is_ragged = (count.text && !printer->arguments) ||
                   (count.value > FEW_TILES * tile && count.value % 16 != 0);
  if (blocks_loop(printer->target) || printer->schedule.rank > 1 || !is_ragged) {
    print_straight(stager);
    return;
  }
  for (int is_whole = 1; is_whole >= 0; is_whole--) {
    line(printer, is_whole ? "if tile < %s // %" PRId64 ":" : "else:", in_kernel(printer, count),
         tile);
    printer->is_unmasked = is_whole;
    printer->depth++;
    print_straight(stager);
    printer->depth--;
  }
}

static void print_duty(const Stager *stager, Duty duty) {
  Printer *printer = stager->printer;
  memset(stager->is_defined, 0, (size_t)stager->body->nodes.count);
  print_position(printer, PARALLEL, "tile");
  if (!printer->loop->reduced) {
    print_pointwise(stager);
    return;
  }
  int64_t steps = tile_count(&printer->schedule, REDUCED);
  if (steps == 0 || steps == 1) {
    print_position(printer, REDUCED, "0");
    print_straight(stager);
    return;
  }
  print_wait(printer);
  for (int pass = duty.first; pass <= duty.last; pass++)
    print_pass(stager, pass);
  if (!duty.stores_rows)
    return;
  print_row_values(stager, nodes_of_row_outputs(printer->arena, &stager->passes));
  print_row_stores(stager);
}

// Returns the body, and lists the launch.
static const char *function_body(const Stager *stager, const char *name, Duty duty) {
  Printer *printer = stager->printer;
  Text body = text_new(printer->arena), *outer = printer->text;
  int64_t pieces = duty.first <= duty.last ? printer->schedule.pieces : 1;
  Number blocks = number_product(printer, tiles_on(printer, PARALLEL), constant_number(pieces));
  const char *block = pieces > 1 ? "block" : "tile";
  printer->text = &body;
  printer->depth = 1;
  if (printer->bounds.overlaps)
    line(printer, "tl.extra.cuda.gdc_launch_dependents()");
  if (blocks_loop(printer->target)) {
    line(printer, "for %s in range(tl.program_id(0), %s, tl.num_programs(0)):", block,
         in_kernel(printer, blocks));
    printer->depth++;
  } else {
    line(printer, "%s = tl.program_id(0)", block);
  }
  if (pieces > 1)
    line(printer, "tile, piece = block // %1$" PRId64 ", block %% %1$" PRId64, pieces);
  print_duty(stager, duty);
  printer->text = outer;
  PUSH(printer->arena, printer->launches, (Launch){name, blocks});
  return body.data;
}

// Triton would compile again for an integer that is 1, or a multiple of 16. And from an address's
// alignment it takes how many neighbours a thread loads, and so the order of a sum.
static void print_decorator(const Printer *printer) {
  Text names = text_new(printer->arena);
  for (int i = 0; i < printer->kernel->arguments.count; i++) {
    const KernelArgument *argument = &printer->kernel->arguments.items[i];
    if (argument->rank < 0 ? !is_float(argument->type) : printer->schedule.ignores_alignment)
      text_print(&names, names.length ? ", \"arg%d\"" : "\"arg%d\"", i);
  }
  text_print(printer->text, "\n\n@triton.jit");
  if (names.length)
    text_print(printer->text, "(do_not_specialize=[%s])", names.data);
}

// Past the target's limit on arguments, numbers are constants of the compiled kernel.
static void print_signature(const Printer *printer, const char *name) {
  Text *text = printer->text;
  const DeviceKernel *kernel = printer->kernel;
  print_decorator(printer);
  text_print(text, "\ndef %s(", name);
  for (int i = 0; i < kernel->arguments.count; i++) {
    text_print(text, i ? ", arg%d" : "arg%d", i);
    if (kernel->arguments.items[i].rank < 0)
      text_print(text, ": tl.%s", triton_type(kernel->arguments.items[i].type));
  }
  FOR_EACH (reduction, printer->partials)
    text_print(text, ", partials%d", *reduction);
  if (has_fault_flag(printer))
    text_print(text, ", fault");
  int64_t room = printer->target->max_arguments - kernel->arguments.count -
                 printer->partials.count - has_fault_flag(printer);
  for (int i = 0; i < printer->parameters.count; i++)
    text_print(text, i < room ? ", n%d" : ", n%d: tl.constexpr", i);
  text_print(text, "%s):\n", has_open_width(printer) ? ", INDEX: tl.constexpr" : "");
}

void print_functions(Printer *printer) {
  const Body *body = &printer->loop->body;
  Stager stager = {printer, body,
                   passes_of(printer->arena, printer->loop, printer->schedule.follows),
                   NEW(printer->arena, bool, body->nodes.count)};
  int passes = stager.passes.count;
  bool has_row_outputs = false;
  FOR_EACH (output, printer->loop->outputs)
    has_row_outputs |= is_per_row(printer->loop, output);
  VEC(const char *) bodies = {0};
  if (printer->schedule.pieces == 1)
    PUSH(printer->arena, bodies, function_body(&stager, printer->name, (Duty){1, passes, true}));
  for (int pass = 1; printer->schedule.pieces > 1 && pass <= passes + has_row_outputs; pass++) {
    const char *name = format(printer->arena, "%s_pass_%d", printer->name, pass);
    Duty duty = {pass, (int)min64(pass, passes), pass > passes};
    PUSH(printer->arena, bodies, function_body(&stager, name, duty));
  }
  for (int i = 0; i < bodies.count; i++) {
    print_signature(printer, printer->launches.items[i].name);
    text_print(printer->text, "%s", bodies.items[i]);
  }
}
