// Prints a Python module: the helpers that it uses, then each kernel and its launcher.
//
//   def f_kernel_0_launch(given0, arg1, given2):
//       size0 = given2.shape[0]
//       arg0 = contiguous("arg0", given0, torch.bfloat16, size0)
//       ...
//       launches = launch([(f_kernel_0, triton.cdiv(size0, 1024))], arguments, device)
//
// npu-translate knows no strides, so its kernels are for contiguous tensors. Under torch.compile,
// each layout of the arguments gets a kernel of its own.
#include "backend/triton/printer.h"

#include "backend/ascend/ascend.h"
#include "backend/triton/ops.h"
#include "kernel/stages.h"

#include <ctype.h>
#include <inttypes.h>

extern const char TRITON_PRELUDE[];

#define BETWEEN_DEFINITIONS "\n\n\n"

static bool is_name_character(char character) {
  return isalnum((unsigned char)character) || character == '_' || character == '.';
}

static bool mentions(const char *code, const char *name) {
  for (const char *at = code; (at = strstr(at, name)); at++)
    if ((at == code || !is_name_character(at[-1])) && !is_name_character(at[strlen(name)]))
      return true;
  return false;
}

// Returns the definitions from `start` on that `code` uses. One may use those before it.
static const char *used_definitions(Arena *arena, const char *start, const char *code) {
  const char *end = strstr(start + 1, BETWEEN_DEFINITIONS);
  const char *later = end ? used_definitions(arena, end, code) : "";
  const char *name = strstr(start, "def ") + strlen("def ");
  name = format(arena, "%.*s", (int)strcspn(name, "("), name);
  if (!mentions(code, name) && !mentions(later, name))
    return later;
  int length = end ? (int)(end - start) : (int)strlen(start) - 1;
  return format(arena, "%.*s%s", length, start, later);
}

void print_module(const char *summary, const Text *code, Text *text) {
  const char *imports = strstr(TRITON_PRELUDE, "\n\n");
  const char *definitions = strstr(imports, BETWEEN_DEFINITIONS);
  text_print(text, "\"\"\"%s\"\"\"%.*s%s\n%s", summary, (int)(definitions - imports), imports,
             used_definitions(text->arena, definitions, code->data), code->data);
}

static bool is_destination(const DeviceKernel *kernel, int argument) {
  for (int operand = kernel->loop->inputs.count; operand < kernel->passed_as.count; operand++)
    if (kernel->passed_as.items[operand] == argument)
      return true;
  return false;
}

const char *argument_list(const Printer *printer, const char *tensor_name) {
  Text names = text_new(printer->arena);
  for (int i = 0; i < printer->kernel->arguments.count; i++)
    text_print(&names, "%s%s%d", i ? ", " : "",
               printer->kernel->arguments.items[i].rank < 0 ? "arg" : tensor_name, i);
  return names.data;
}

// What a dimension must be: a number, an axis's size, or None.
static const char *wanted_size(const Printer *printer, int argument, int dim) {
  for (int operand = 0; operand < printer->kernel->passed_as.count; operand++) {
    if (printer->kernel->passed_as.items[operand] != argument)
      continue;
    Number size = operand_size(printer, operand, dim);
    if (!size.text || !strchr(size.text, '['))
      return in_launcher(printer, size);
  }
  return "None";
}

static void print_contiguous(Printer *printer, int number) {
  const KernelArgument *argument = &printer->kernel->arguments.items[number];
  Text shape = text_new(printer->arena);
  for (int dim = 0; dim < argument->rank; dim++)
    text_print(&shape, ", %s", wanted_size(printer, number, dim));
  line(printer, "arg%1$d = contiguous(\"arg%1$d\", given%1$d, torch.%2$s%3$s)", number,
       torch_type(argument->type), shape.data);
}

// An index that is not one whole axis must stay inside its dimension.
static void print_reach_check(Printer *printer, int operand, int dim) {
  IndexMap map = loop_operand(printer->loop, operand)->map;
  const int64_t *row = map_row(map, dim);
  Number lowest = constant_number(row[0]), highest = lowest;
  Number size = operand_size(printer, operand, dim);
  for (int axis = 0; axis < map.axes; axis++) {
    Number last = number_sum(printer, axis_size(printer, axis), constant_number(-1));
    Number *end = row[1 + axis] < 0 ? &lowest : &highest;
    *end = number_sum(printer, *end, number_product(printer, last, constant_number(row[1 + axis])));
  }
  if (!lowest.text && !highest.text && !size.text && lowest.value >= 0 &&
      highest.value < size.value)
    return;
  line(printer, "if %s < 0 or %s >= %s:", in_launcher(printer, lowest),
       in_launcher(printer, highest), in_launcher(printer, size));
  line(printer, "    raise ValueError(\"an operand is smaller than the loop that reads it\")");
}

static void print_checks(Printer *printer) {
  const Loop *loop = printer->loop;
  for (int axis = 0; axis < loop->rank; axis++) {
    Extent extent = loop_extent(loop, axis);
    if (loop->sizes[axis].constant == DYNAMIC)
      line(printer, "size%d = given%d.shape[%d]", axis,
           printer->kernel->passed_as.items[extent.operand], extent.dim);
  }
  for (int i = 0; i < printer->kernel->arguments.count; i++)
    if (printer->kernel->arguments.items[i].rank >= 0)
      print_contiguous(printer, i);
  const Axes *parallel = &printer->schedule.layout.sides[PARALLEL];
  Number count = joined_size(printer, parallel, 0, parallel->rank);
  if (count.text || !count.value) {
    line(printer, "if %s == 0:", in_launcher(printer, count));
    line(printer, "    return []");
  }
  for (int operand = 0; operand < loop_operand_count(loop); operand++)
    for (int dim = 0; dim < loop_operand(loop, operand)->map.rows; dim++)
      if (row_counter(loop_operand(loop, operand)->map, dim) < 0)
        print_reach_check(printer, operand, dim);
}

static void print_index_type(Printer *printer) {
  Text counts = text_new(printer->arena);
  for (Side side = PARALLEL; side <= (printer->loop->reduced ? REDUCED : PARALLEL); side++) {
    const Axes *axes = &printer->schedule.layout.sides[side];
    text_print(&counts, "%s, ", in_launcher(printer, joined_size(printer, axes, 0, axes->rank)));
  }
  for (int i = 0; i < printer->kernel->arguments.count; i++)
    if (printer->kernel->arguments.items[i].rank >= 0)
      text_print(&counts, "arg%d.numel(), ", i);
  line(printer, "index = tl.int64 if max(%.*s) > 2**30 else tl.int32", (int)counts.length - 2,
       counts.data);
}

static const char *blocks_text(const Printer *printer, Number blocks) {
  int64_t most = printer->schedule.most_blocks;
  if (printer->arguments || !blocks.text)
    return format(printer->arena, "%" PRId64,
                  blocks_loop(printer->target) ? min64(blocks.value, most) : blocks.value);
  return blocks_loop(printer->target)
             ? format(printer->arena, "min(%s, %" PRId64 ")", blocks.text, most)
             : blocks.text;
}

// A body converts fp8 with integer work, so a kernel takes its bytes, which any device can load.
static const char *passed_arguments(const Printer *printer) {
  Text names = text_new(printer->arena);
  for (int i = 0; i < printer->kernel->arguments.count; i++)
    text_print(&names, "%sarg%d%s", i ? ", " : "", i,
               is_fp8(printer->kernel->arguments.items[i].type) ? ".view(torch.int8)" : "");
  return names.data;
}

static void print_launches(Printer *printer) {
  const Schedule *schedule = &printer->schedule;
  Text added = text_new(printer->arena), options = text_new(printer->arena);
  line(printer, "device = arg%d.device",
       printer->kernel->passed_as.items[printer->loop->inputs.count]);
  FOR_EACH (reduction, printer->partials) {
    int64_t each = schedule->pieces * schedule->lanes[dim_on(schedule, PARALLEL)].tile;
    Number count = number_product(printer, tiles_on(printer, PARALLEL), constant_number(each));
    line(printer, "partials%d = torch.empty(%s, dtype=torch.%s, device=device)", *reduction,
         in_launcher(printer, count), torch_type(node_type(&printer->loop->body, *reduction)));
    text_print(&added, ", partials%d", *reduction);
  }
  if (has_fault_flag(printer)) {
    line(printer, "fault = torch.zeros(1, dtype=torch.int32, device=device)");
    text_print(&added, ", fault");
  }
  FOR_EACH (number, printer->parameters)
    text_print(&added, ", %s", in_launcher(printer, *number));
  if (has_open_width(printer)) {
    print_index_type(printer);
    text_print(&added, ", index");
  }
  if (!blocks_loop(printer->target))
    text_print(&options, ", num_warps=%d", schedule->warps);
  if (printer->checks_indices && !has_fault_flag(printer)) // Triton drops assertions otherwise.
    text_print(&options, ", debug=True, sanitize_overflow=False");
  line(printer, "arguments = [%s%s]", passed_arguments(printer), added.data);
  Text grids = text_new(printer->arena);
  FOR_EACH (launch, printer->launches)
    text_print(&grids, "%s(%s, %s)", grids.length ? ", " : "", launch->name,
               blocks_text(printer, launch->blocks));
  line(printer, "launches = launch([%s], arguments, device%s)", grids.data, options.data);
  if (has_fault_flag(printer))
    line(printer, "fault.index_select(0, fault)");
}

static void print_launcher(Printer *printer, const char *name) {
  text_print(printer->text, "\n\ndef %s(%s):\n", name,
             argument_list(printer, printer->arguments ? "arg" : "given"));
  printer->depth = 1;
  if (!printer->arguments)
    print_checks(printer);
  print_launches(printer);
  for (int i = 0; !printer->arguments && i < printer->kernel->arguments.count; i++)
    if (is_destination(printer->kernel, i))
      line(printer, "write_back(given%1$d, arg%1$d)", i);
  // Whoever is given the launches may repeat them without the launcher.
  line(printer, has_fault_flag(printer) ? "return []" : "return launches");
}

static Printer printer_for(const Target *target, const DeviceKernel *kernel, Text *text) {
  return (Printer){.arena = text->arena,
                   .text = text,
                   .target = target,
                   .kernel = kernel,
                   .name = kernel->name,
                   .loop = triton_expand(text->arena, kernel->loop, target)};
}

static void schedule_kernel(Printer *printer, const Layout *layout, Bounds bounds) {
  bounds.tile = printer->kernel->tile;
  bounds.blocks = printer->kernel->blocks;
  printer->bounds = bounds;
  printer->schedule = schedule_of(printer->target, layout, bounds);
  printer->dims = node_dims(printer->arena, &printer->schedule);
}

const char *emit_triton_launch(const Target *target, const DeviceKernel *kernel,
                               const NpuTensor *const *arguments, Bounds bounds, Text *text) {
  Text code = text_new(text->arena);
  Printer printer = printer_for(target, kernel, &code);
  const NpuTensor **operands = NEW(text->arena, const NpuTensor *, kernel->passed_as.count);
  for (int i = 0; i < kernel->passed_as.count; i++)
    operands[i] = arguments[kernel->passed_as.items[i]];
  Layout layout;
  const char *problem = layout_of(text->arena, printer.loop, operands, &layout);
  if (problem)
    return problem;
  printer.arguments = arguments;
  schedule_kernel(&printer, &layout, bounds);
  if (tile_count(&printer.schedule, PARALLEL) == 0) {
    text_print(text, "\n\n\ndef run(*arguments):\n    return []\n");
    return NULL;
  }
  // Not the kernel's own name, so that equal kernels are compiled once.
  printer.name = !printer.loop->reduced                            ? "npu_pointwise"
                 : printer.schedule.lanes[COLUMNS].side == REDUCED ? "npu_rows"
                                                                   : "npu_columns";
  print_functions(&printer);
  print_launcher(&printer, "run");
  print_module("One kernel, for one layout of its arguments.", &code, text);
  return NULL;
}

bool emit_triton(const DeviceModule *module, Text *text) {
  Text code = text_new(module->arena);
  FOR_EACH (kernel, module->kernels) {
    Printer printer = printer_for(&module->target, kernel, &code);
    Layout layout = dense_layout(module->arena, printer.loop);
    schedule_kernel(&printer, &layout, (Bounds){0});
    print_functions(&printer);
    print_launcher(&printer, format(module->arena, "%s_launch", kernel->name));
  }
  text_print(&code, "\n\n# In the order of the module's kernels.\nLAUNCHERS = [\n");
  FOR_EACH (kernel, module->kernels)
    text_print(&code, "    %s_launch,\n", kernel->name);
  text_print(&code, "]\n");
  print_module(
      "Kernels from npu-translate. Call NAME_launch with the arguments of the kernel NAME.", &code,
      text);
  return true;
}
