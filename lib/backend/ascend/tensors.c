// A kernel as a function on whole tensors. Dimensions of size 1 are left out, which moves nothing
// in memory. The vendor's compiler turns each result into a trailing argument.
#include "backend/ascend/ops.h"

static unsigned varying_axes(const Loop *loop, const Access *access) {
  int axes[NPU_MAX_RANK];
  unsigned varying = !loop->rank && access->kind != ACCESS_SCALAR;
  for (int i = axes_by_dimension(access, axes); i-- > 0;)
    varying |= 1U << axes[i];
  return varying;
}

static Printed print_leaf(Printer *printer, const Node *node) {
  const Parameter *input = &printer->plan->parameters.items[node->detail];
  return (Printed){input->name, memory_type(input->access->type),
                   varying_axes(printer->plan->loop, input->access),
                   input->access->kind == ACCESS_SCALAR};
}

static void print_size(Printer *printer, int axis) {
  FOR_EACH (parameter, printer->plan->parameters) {
    unsigned axes = varying_axes(printer->plan->loop, parameter->access);
    if (!(axes >> axis & 1))
      continue;
    const char *dim = print_value(printer, "arith.constant %d : index",
                                  __builtin_popcount(axes & ((1U << axis) - 1)));
    print_line(printer, "%%size%d = tensor.dim %s, %s : %s", axis, parameter->name, dim,
               parameter->type);
    return;
  }
}

static void print_sizes(Printer *printer) {
  const Loop *loop = printer->plan->loop;
  for (int i = 0; i < loop->rank; i++)
    if ((printer->sizes[i] = loop->sizes[i].constant) == DYNAMIC)
      print_size(printer, i);
}

void print_tensor_function(const AscendPlan *plan, Text *text) {
  Printer printer = {.plan = plan,
                     .text = text,
                     .depth = 1,
                     .rank = (int)max64(1, plan->loop->rank),
                     .sizes = {1},
                     .print_leaf = print_leaf};
  Text types = text_new(text->arena), results = text_new(text->arena);
  FOR_EACH (parameter, plan->parameters)
    if (parameter->role == ROLE_OUTPUT)
      text_print(&types, "%s%s", types.length ? ", " : "", parameter->type);
  text_print(text, "func.func @%s(", plan->kernel->name);
  print_parameters(plan, text);
  text_print(
      text,
      ") -> (%s)\n    attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<%s>} {\n",
      types.data, plan->form == ASCEND_STATIC ? "DEVICE" : "HOST");
  print_sizes(&printer);
  const bool *needed = needed_nodes(text->arena, plan->loop);
  printer.least_axes = all_axes(&printer);
  printer.values = NEW(text->arena, Printed, plan->loop->body.nodes.count);
  for (int n = 0; n < plan->loop->body.nodes.count; n++)
    if (needed[n])
      print_node_value(&printer, n);
  FOR_EACH (output, plan->loop->outputs) {
    Printed result = print_as(&printer, printer.values[output->node], memory_type(output->type),
                              all_axes(&printer));
    text_print(&results, "%s%s", results.length ? ", " : "", result.name);
  }
  text_print(text, "  return %s : %s\n}\n", results.data, types.data);
}
