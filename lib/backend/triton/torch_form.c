// A kernel as PyTorch's own ops, one for each node, for when the device's compiler refuses it.
// Each value is a tensor with a dimension for each axis, of size 1 where it does not vary.
//
//   def run(arg0, arg1):
//       v0 = read_loop(arg0, sizes, [0, 1])
//       v1 = torch.exp(v0)
//       write_loop(v1, arg1, sizes, [0, 1])
#include "backend/triton/printer.h"

#include "backend/triton/ops.h"
#include "kernel/stages.h"

#include <inttypes.h>

// Other ops have the name that the C library gives them.
static const char *const FUNCTIONS[NO_OPCODE] = {
    [OP_ADDF] = "add",
    [OP_SUBF] = "sub",
    [OP_MULF] = "mul",
    [OP_DIVF] = "div",
    [OP_NEGF] = "neg",
    [OP_MAXIMUMF] = "maximum",
    [OP_MINIMUMF] = "minimum",
    [OP_ADDI] = "add",
    [OP_SUBI] = "sub",
    [OP_MULI] = "mul",
    [OP_ANDI] = "bitwise_and",
    [OP_ORI] = "bitwise_or",
    [OP_XORI] = "bitwise_xor",
    [OP_SHLI] = "bitwise_left_shift",
    [OP_SHRSI] = "bitwise_right_shift",
    [OP_MAXSI] = "maximum",
    [OP_MINSI] = "minimum",
    [OP_SELECT] = "where",
    [OP_ABSF] = "abs",
    [OP_ROUNDEVEN] = "round",
    [OP_RSQRT] = "rsqrt",
    [OP_IPOWI] = "pow",
};

static const char *any_formula(const Body *body, const Node *node, const void *context) {
  (void)context;
  switch (node->op) {
  case OP_FMA:
    return node->type == NPU_F32 ? F32_FMA_FORMULA : NULL;
  case OP_ROUND:
    return ROUND_FORMULA;
  case OP_CBRT:
    return CBRT_FORMULA;
  default:
    return integer_formula(body, node);
  }
}

static const char *function_of(Opcode op) {
  return FUNCTIONS[op] ? FUNCTIONS[op] : SCALAR_OPS[op].library_name;
}

static const char *filled(Arena *arena, const char *number, NpuType type) {
  return format(arena, "torch.full((), %s, dtype=torch.%s, device=device)", number,
                torch_type(type));
}

// From its bits, which also serves NaN, infinities and -0.
static const char *constant_text(Arena *arena, NpuType type, Bits bits) {
  NpuType integer = is_float(type) ? integer_type(TYPES[type].bits, false) : type;
  int64_t value = type == NPU_BOOL ? (int64_t)bits : bits_to_signed(integer, bits);
  const char *text = filled(arena, format(arena, "%" PRId64, value), integer);
  return is_float(type) ? format(arena, "%s.view(torch.%s)", text, torch_type(type)) : text;
}

static const char *signless_tensor(const Printer *printer, int operand) {
  int argument = printer->kernel->passed_as.items[operand];
  NpuType type = printer->kernel->arguments.items[argument].type;
  return format(printer->arena, TYPES[type].signless != type ? "arg%d.view(torch.%s)" : "arg%d",
                argument, torch_type(TYPES[type].signless));
}

static const char *walk_text(const Printer *printer, int operand) {
  IndexMap map = loop_operand(printer->loop, operand)->map;
  Text text = text_new(printer->arena);
  text_print(&text, "%s, sizes", signless_tensor(printer, operand));
  for (int dim = 0; dim < map.rows; dim++)
    for (int i = 0; i <= map.axes; i++)
      text_print(&text, "%s%" PRId64 "%s", i ? ", " : ", [", map_row(map, dim)[i],
                 i == map.axes ? "]" : "");
  return text.data;
}

// PyTorch would count a negative index from the end, so that is made too large instead.
static const char *gather_text(const Printer *printer, const Node *node) {
  int indices[NPU_MAX_RANK], rank = gather_indices(&printer->loop->body, node, indices);
  Text text = text_new(printer->arena);
  text_print(&text, "%s[", signless_tensor(printer, (int)node->detail));
  for (int dim = 0; dim < rank; dim++)
    text_print(&text, "torch.where(v%1$d < 0, 2**62, v%1$d), ", indices[dim]);
  return format(printer->arena, "%s...]", text.data);
}

static const char *reduction_text(const Printer *printer, const Node *node) {
  Opcode combiner = (Opcode)node->detail;
  Text axes = text_new(printer->arena);
  for (int axis = 0; axis < printer->loop->rank; axis++)
    if (is_reduced(printer->loop, axis))
      text_print(&axes, axes.length ? ", %d" : "%d", axis);
  return format(
      printer->arena, "fold_loop(v%d, sizes, [%s], torch.%s, %s)", node->operands[0], axes.data,
      function_of(combiner),
      constant_text(printer->arena, node->type, reduction_identity(combiner, node->type)));
}

static const char *leaf_text(const Printer *printer, const Node *node) {
  Arena *arena = printer->arena;
  int detail = (int)node->detail;
  switch (node->op) {
  case OP_CONSTANT:
    return constant_text(arena, node->type, node->detail);
  case OP_INDEX:
    return format(arena, "torch.arange(sizes[%d], device=device).view(-1, *[1] * %d)", detail,
                  printer->loop->rank - 1 - detail);
  case OP_GATHER:
    return gather_text(printer, node);
  case OP_REDUCE:
    return reduction_text(printer, node);
  default:
    if (printer->loop->inputs.items[detail].kind == ACCESS_SCALAR)
      return filled(arena, format(arena, "arg%d", printer->kernel->passed_as.items[detail]),
                    node->type);
    return format(arena, "read_loop(%s)", walk_text(printer, detail));
  }
}

static const char *node_text(const Printer *printer, const Node *node) {
  Arena *arena = printer->arena;
  const int *operands = node->operands;
  OpKind kind = SCALAR_OPS[node->op].kind;
  if (kind == KIND_LEAF)
    return leaf_text(printer, node);
  if (kind == KIND_COMPARISON) // Spelt as in Triton.
    return triton_expression(printer->target, &printer->loop->body, node);
  if (kind == KIND_CAST)
    return format(arena, "v%d.%s(torch.%s)", operands[0], node->op == OP_BITCAST ? "view" : "to",
                  torch_type(node->type));
  if (node->op == OP_DIVSI) // A CPU would trap on the least integer over -1.
    return format(arena,
                  "torch.where(v%2$d == -1, -v%1$d, "
                  "v%1$d.div(torch.where(v%2$d == -1, 1, v%2$d), rounding_mode=\"trunc\"))",
                  operands[0], operands[1]);
  if (node->op == OP_FMA)
    return format(arena, "torch.addcmul(v%d, v%d, v%d)", operands[2], operands[0], operands[1]);
  Text call = text_new(arena);
  FOR_OPERANDS (i, node)
    text_print(&call, i ? ", v%d" : "v%d", operands[i]);
  return format(arena, "torch.%s(%s)", function_of(node->op), call.data);
}

static void print_sizes(Printer *printer) {
  const Loop *loop = printer->loop;
  Text sizes = text_new(printer->arena);
  for (int axis = 0; axis < loop->rank; axis++) {
    Extent extent = loop_extent(loop, axis);
    if (loop->sizes[axis].constant == DYNAMIC)
      text_print(&sizes, "arg%d.shape[%d], ", printer->kernel->passed_as.items[extent.operand],
                 extent.dim);
    else
      text_print(&sizes, "%" PRId64 ", ", loop->sizes[axis].constant);
  }
  line(printer, "sizes, device = [%s], arg%d.device", sizes.data,
       printer->kernel->passed_as.items[loop->inputs.count]);
}

// Each value is as large as an operand, so it is dropped after its last use.
static void print_nodes(Printer *printer) {
  const Body *body = &printer->loop->body;
  const bool *needed = needed_nodes(printer->arena, printer->loop);
  int *last = NEW(printer->arena, int, body->nodes.count);
  for (int n = 0; n < body->nodes.count; n++)
    FOR_OPERANDS (i, node_at(body, n))
      if (needed[n] && last[node_at(body, n)->operands[i]] >= 0)
        last[node_at(body, n)->operands[i]] =
            SCALAR_OPS[node_at(body, n)->op].kind == KIND_LEAF ? -1 : n;
  FOR_EACH (output, printer->loop->outputs)
    last[output->node] = -1;
  for (int n = 0; n < body->nodes.count; n++) {
    const Node *node = node_at(body, n);
    if (!needed[n] || node->op == OP_SUBSCRIPT)
      continue;
    line(printer, "v%d = %s", n, node_text(printer, node));
    FOR_OPERANDS (i, node)
      if (last[node->operands[i]] == n) {
        line(printer, "del v%d", node->operands[i]);
        last[node->operands[i]] = -1;
      }
  }
}

void emit_torch_form(const Target *target, const DeviceKernel *kernel, Text *text) {
  Text code = text_new(text->arena);
  const Loop *loop = expand_loop(text->arena, kernel->loop, any_formula, NULL);
  Printer printer = {text->arena, &code, 1, target, kernel, .loop = loop};
  text_print(&code, "\n\ndef run(%s):\n", argument_list(&printer, "arg"));
  print_sizes(&printer);
  print_nodes(&printer);
  // A value may be a view of an input, which another output is about to overwrite.
  for (int output = 1; output < loop->outputs.count; output++)
    line(&printer, "v%1$d = v%1$d.clone()", loop->outputs.items[output].node);
  for (int output = 0; output < loop->outputs.count; output++)
    line(&printer, "write_loop(v%d, %s)", loop->outputs.items[output].node,
         walk_text(&printer, loop->inputs.count + output));
  print_module("One kernel, in PyTorch's own ops.", &code, text);
}
