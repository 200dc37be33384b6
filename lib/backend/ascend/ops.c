#include "backend/ascend/ops.h"

#include <inttypes.h>
#include <math.h>

#define UNARY(dialect, name) #dialect ".elemwise_unary {fun = #" #dialect ".unary_fn<" #name ">}"
#define BINARY(dialect, name) #dialect ".elemwise_binary {fun = #" #dialect ".binary_fn<" #name ">}"
#define CAST(mode) "hfusion.cast {round_mode = #hfusion.round_mode<" #mode ">}"
#define CAST_IN_RANGE                                                                              \
  "hfusion.cast {enable_overflow = false, round_mode = #hfusion.round_mode<trunc>}"
#define COMPARE(name) "hfusion.compare {compare_fn = #hfusion.compare_fn<" #name ">}"

// ascend_expand leaves no other ops than these, comparisons and integer casts.
static const char *const SPELLINGS[NO_OPCODE] = {
    [OP_ADDF] = BINARY(linalg, add),
    [OP_SUBF] = BINARY(linalg, sub),
    [OP_MULF] = BINARY(linalg, mul),
    [OP_DIVF] = BINARY(linalg, div),
    [OP_FMA] = "hfusion.elemwise_ternary {fun = #hfusion.ternary_fn<fma>}",
    [OP_ADDI] = BINARY(linalg, add),
    [OP_SUBI] = BINARY(linalg, sub),
    [OP_MULI] = BINARY(linalg, mul),
    [OP_DIVSI] = BINARY(linalg, div),
    [OP_MAXSI] = BINARY(linalg, max_signed),
    [OP_MINSI] = BINARY(linalg, min_signed),
    [OP_MAXIMUMF] = BINARY(linalg, max_signed), // Only for reductions, on values that are not NaN.
    [OP_MINIMUMF] = BINARY(linalg, min_signed),
    [OP_ANDI] = BINARY(hfusion, vand),
    [OP_ORI] = BINARY(hfusion, vor),
    [OP_XORI] = BINARY(hfusion, vxor),
    [OP_SHLI] = BINARY(hfusion, shli),
    [OP_SHRSI] = BINARY(hfusion, shrsi),
    [OP_SELECT] = "hfusion.select",
    [OP_ABSF] = UNARY(linalg, abs),
    [OP_EXP] = UNARY(linalg, exp),
    [OP_LOG] = UNARY(linalg, log),
    [OP_SQRT] = UNARY(hfusion, sqrt),
    [OP_CEIL] = CAST(ceil),
    [OP_FLOOR] = CAST(floor),
    [OP_TRUNC] = CAST(trunc),
    [OP_ROUND] = CAST(round),
    [OP_ROUNDEVEN] = CAST(rint),
    [OP_EXTF] = CAST(rint),
    [OP_TRUNCF] = CAST(rint),
    [OP_SITOFP] = CAST(rint),
    [OP_FPTOSI] = CAST(trunc),
    [OP_BITCAST] = "hfusion.bitcast",
};

static const char *const COMPARISONS[] = {
    [WHEN_EQUAL] = COMPARE(veq),
    [WHEN_GREATER] = COMPARE(vgt),
    [WHEN_LESS] = COMPARE(vlt),
    [WHEN_GREATER | WHEN_EQUAL] = COMPARE(vge),
    [WHEN_LESS | WHEN_EQUAL] = COMPARE(vle),
    [WHEN_LESS | WHEN_GREATER] = COMPARE(vne),
};

static void print_indented(Printer *printer, const char *name, const char *format, va_list list) {
  text_print(printer->text, "%*s%s%s", 2 * printer->depth, "", name, *name ? " = " : "");
  text_vprint(printer->text, format, list);
  text_print(printer->text, "\n");
}

void print_line(Printer *printer, const char *format, ...) {
  va_list list;
  va_start(list, format);
  print_indented(printer, "", format, list);
  va_end(list);
}

const char *print_value(Printer *printer, const char *pattern, ...) {
  const char *name = format(printer->text->arena, "%%%d", printer->next_number++);
  va_list list;
  va_start(list, pattern);
  print_indented(printer, name, pattern, list);
  va_end(list);
  return name;
}

void print_parameters(const AscendPlan *plan, Text *text) {
  FOR_EACH (parameter, plan->parameters)
    if (parameter->role != ROLE_OUTPUT)
      text_print(text, "%s%s: %s", parameter == plan->parameters.items ? "" : ", ", parameter->name,
                 parameter->type);
}

const char *printed_type(const Printer *printer, Printed value) {
  if (value.is_scalar)
    return TYPES[value.type].name;
  Text shape = text_new(printer->text->arena);
  for (int i = 0; i < printer->rank; i++)
    if (value.axes >> i & 1)
      text_print(&shape, printer->sizes[i] == DYNAMIC ? "?x" : "%" PRId64 "x", printer->sizes[i]);
  return format(shape.arena, "tensor<%s%s>", shape.data, TYPES[value.type].name);
}

Printed print_empty(Printer *printer, NpuType type, unsigned axes) {
  Printed empty = {map_get(&printer->empties, &TYPES[type], axes), type, axes};
  if (empty.name)
    return empty;
  Text sizes = text_new(printer->text->arena);
  for (int i = 0; i < printer->rank; i++)
    if (axes >> i & 1 && printer->sizes[i] == DYNAMIC)
      text_print(&sizes, "%s%%size%d", sizes.length ? ", " : "", i);
  empty.name =
      print_value(printer, "tensor.empty(%s) : %s", sizes.data, printed_type(printer, empty));
  map_put(sizes.arena, &printer->empties, &TYPES[type], axes, empty.name);
  return empty;
}

static Printed print_op(Printer *printer, const char *op, NpuType type, unsigned axes,
                        const Printed *operands, int count) {
  Text names = text_new(printer->text->arena), types = text_new(printer->text->arena);
  for (int i = 0; i < count; i++) {
    text_print(&names, "%s%s", i ? ", " : "", operands[i].name);
    text_print(&types, "%s%s", i ? ", " : "", printed_type(printer, operands[i]));
  }
  Printed result = print_empty(printer, type, axes);
  const char *spelt = printed_type(printer, result);
  result.name = print_value(printer, "%s ins(%s : %s) outs(%s : %s) -> %s", op, names.data,
                            types.data, result.name, spelt, spelt);
  return result;
}

static Printed print_unary(Printer *printer, const char *op, NpuType type, Printed a) {
  return print_op(printer, op, type, a.axes, &a, 1);
}

Printed print_constant(Printer *printer, NpuType type, Bits bits) {
  Text text = text_new(printer->text->arena);
  if (!is_float(type))
    text_print(&text, "%" PRId64, type == NPU_BOOL ? (int64_t)bits : bits_to_signed(type, bits));
  else if (isfinite(bits_to_double(type, bits)))
    text_print_real(&text, bits_to_double(type, bits), true);
  else
    text_print(&text, "0x%" PRIX64, bits);
  return (Printed){print_value(printer, "arith.constant %s : %s", text.data, TYPES[type].name),
                   type, 0, true};
}

static Printed print_broadcast(Printer *printer, Printed value, unsigned axes) {
  if (value.is_scalar)
    return print_op(printer, "linalg.fill", value.type, axes, &value, 1);
  if (value.axes == axes)
    return value;
  Text added = text_new(printer->text->arena);
  for (int i = 0, position = 0; i < printer->rank; position += (int)(axes >> i++ & 1))
    if ((axes & ~value.axes) >> i & 1)
      text_print(&added, "%s%d", added.length ? ", " : "", position);
  Printed result = print_empty(printer, value.type, axes);
  result.name = print_value(
      printer, "linalg.broadcast ins(%s : %s) outs(%s : %s) dimensions = [%s]", value.name,
      printed_type(printer, value), result.name, printed_type(printer, result), added.data);
  return result;
}

static Printed print_number(Printer *printer, NpuType type, int number, unsigned axes) {
  Bits bits = is_float(type) ? bits_of_double(type, number) : bits_of_integer(type, number);
  return print_broadcast(printer, print_constant(printer, type, bits), axes);
}

static Printed print_with_number(Printer *printer, const char *op, NpuType type, Printed a, int b) {
  Printed operands[] = {a, print_number(printer, a.type, b, a.axes)};
  return print_op(printer, op, type, a.axes, operands, 2);
}

// The vector unit neither compares nor selects bytes, so they pass through f16.
static Printed print_from_bool(Printer *printer, Printed flags, NpuType type) {
  if (type == NPU_I8)
    return print_unary(printer, CAST_IN_RANGE, type, print_from_bool(printer, flags, NPU_F16));
  Printed one = print_number(printer, type, 1, flags.axes);
  Printed operands[] = {flags, one, print_number(printer, type, 0, flags.axes)};
  return print_op(printer, SPELLINGS[OP_SELECT], type, flags.axes, operands, 3);
}

static Printed print_to_bool(Printer *printer, Printed bytes) {
  return print_with_number(printer, COMPARE(vgt), NPU_BOOL,
                           print_unary(printer, CAST(rint), NPU_F16, bytes), 0);
}

static Printed print_conversion(Printer *printer, Printed value, NpuType type) {
  if (value.type == type)
    return value;
  if (value.type == NPU_BOOL)
    return print_from_bool(printer, value, type);
  if (type == NPU_BOOL)
    return print_to_bool(printer, value);
  if (type == NPU_I8) { // The value is wrapped already, and a cast that wraps pads its tile.
    Printed real = print_unary(printer, CAST(rint), NPU_F32, value);
    return print_unary(printer, CAST_IN_RANGE, type,
                       print_unary(printer, CAST(rint), NPU_F16, real));
  }
  bool narrows = TYPES[type].bits < TYPES[value.type].bits;
  return print_unary(printer, narrows ? CAST(truncwithoverflow) : CAST(rint), type, value);
}

Printed print_as(Printer *printer, Printed value, NpuType type, unsigned axes) {
  if (value.type == NPU_BOOL && !value.is_scalar && value.axes != axes) {
    Printed ones = print_broadcast(printer, print_from_bool(printer, value, NPU_F32), axes);
    value = print_with_number(printer, COMPARE(vgt), NPU_BOOL, ones, 0);
  }
  return print_conversion(printer, print_broadcast(printer, value, axes), type);
}

Printed print_combined(Printer *printer, Opcode combiner, Printed a, Printed b) {
  return print_op(printer, SPELLINGS[combiner], a.type, a.axes, (Printed[]){a, b}, 2);
}

Printed print_counter(Printer *printer, NpuType type, int axis, const char *start) {
  Printed result = print_empty(printer, type, 1U << axis);
  const char *spelt = printed_type(printer, result);
  result.name = print_value(printer, "hfusion.arange offset[%s] strides[%%c1] outs(%s : %s) -> %s",
                            start, result.name, spelt, spelt);
  return result;
}

// A node is computed along the axes that it varies with, so work on a row of statistics is not
// repeated for each element. Bools are packed bits, which are not worth broadcasting.
static unsigned node_axes(const Printer *printer, const Node *node) {
  unsigned axes = 0;
  FOR_OPERANDS (i, node)
    axes |= printer->values[node->operands[i]].axes;
  if (node->type == NPU_BOOL && !printer->plan->loop->reduced)
    return all_axes(printer);
  return axes ? axes : printer->least_axes;
}

static bool is_complement(const Body *body, const Node *node) {
  const Node *mask = node_at(body, node->operands[1]);
  return mask->op == OP_CONSTANT && mask->detail == bits_of_integer(node->type, -1);
}

static const char *spelling(const Printer *printer, const Node *node) {
  if (SCALAR_OPS[node->op].kind == KIND_COMPARISON)
    return COMPARISONS[predicate_outcomes(node->op, (int)node->detail) & ~WHEN_UNORDERED];
  // The vendor itself takes this division on A5 where the last bit matters.
  return node->op == OP_DIVF && printer->plan->is_a5 ? BINARY(hfusion, divfhp)
                                                     : SPELLINGS[node->op];
}

// The vector unit adds a scalar, and multiplies by one, without a buffer for it.
static bool stays_scalar(const Printer *printer, const Node *node, int operand) {
  return (node->op == OP_ADDF || node->op == OP_MULF) &&
         printer->values[node->operands[operand]].is_scalar &&
         !printer->values[node->operands[1 - operand]].is_scalar;
}

// The A5 compiler crashes on a select whose condition it finds to be one value in every lane.
// Storing a scalar once more into its own splat hides that.
static void hide_splat(Printer *printer, const Node *node) {
  const Body *body = &printer->plan->loop->body;
  int source = NO_NODE;
  FOR_OPERANDS (i, node) {
    if (!printer->values[node->operands[i]].is_scalar)
      return;
    source = is_constant(body, node->operands[i]) ? source : node->operands[i];
  }
  if (source == NO_NODE)
    return;
  Printed scalar = printer->values[source],
          splat = print_broadcast(printer, scalar, printer->least_axes);
  splat.name = print_value(printer, "tensor.insert %s into %s[%%c0] : %s", scalar.name, splat.name,
                           printed_type(printer, splat));
  printer->values[source] = splat;
}

static Printed node_value(Printer *printer, const Node *node) {
  const Body *body = &printer->plan->loop->body;
  NpuType type = register_type(node->type);
  if (node->op == OP_CONSTANT)
    return print_constant(printer, memory_type(type), node->detail);
  if (SCALAR_OPS[node->op].kind == KIND_LEAF)
    return node->op == OP_SUBSCRIPT ? (Printed){0} : printer->print_leaf(printer, node);
  unsigned axes = node_axes(printer, node);
  if (node->op == OP_INDEX_CAST || (node->op == OP_BITCAST && TYPES[type].bits == 64))
    return print_as(printer, printer->values[node->operands[0]], type, axes);
  if (printer->plan->is_a5 && printer->plan->form == ASCEND_TILED)
    hide_splat(printer, node);
  bool complements = node->op == OP_XORI && is_complement(body, node);
  int count = complements ? 1 : SCALAR_OPS[node->op].arity;
  Printed operands[3] = {0};
  for (int i = 0; i < count; i++) {
    operands[i] = printer->values[node->operands[i]];
    if (!stays_scalar(printer, node, i))
      operands[i] =
          print_as(printer, operands[i], register_type(node_type(body, node->operands[i])), axes);
  }
  const char *op = complements ? UNARY(hfusion, vnot) : spelling(printer, node);
  return op ? print_op(printer, op, type, axes, operands, count)
            : print_conversion(printer, operands[0], type);
}

void print_node_value(Printer *printer, int node) {
  printer->values[node] = node_value(printer, node_at(&printer->plan->loop->body, node));
}
