// Sizes and strides as expressions in the launcher's arguments. Constants are folded, so a static
// kernel has no parameters but its operands.
#include "backend/triton/printer.h"

#include "kernel/stages.h"

#include <inttypes.h>

enum { SMALL_STRIDE = 8 };

const char *in_launcher(const Printer *printer, Number number) {
  return number.text && !printer->arguments ? number.text
                                            : format(printer->arena, "%" PRId64, number.value);
}

const char *in_kernel(Printer *printer, Number number) {
  if (!number.text)
    return format(printer->arena, "%" PRId64, number.value);
  int known = 0;
  while (known < printer->parameters.count &&
         strcmp(printer->parameters.items[known].text, number.text) != 0)
    known++;
  if (known == printer->parameters.count)
    PUSH(printer->arena, printer->parameters, number);
  return format(printer->arena, "n%d", known);
}

static const char *spelt(const Printer *printer, Number number) {
  return number.text ? number.text : format(printer->arena, "%" PRId64, number.value);
}

static Number combined(const Printer *printer, const char *pattern, Number a, Number b,
                       int64_t value) {
  if (!a.text && !b.text)
    return constant_number(value);
  return (Number){value, format(printer->arena, pattern, spelt(printer, a), spelt(printer, b))};
}

Number number_sum(const Printer *printer, Number a, Number b) {
  if (is_number(a, 0) || is_number(b, 0))
    return is_number(a, 0) ? b : a;
  return combined(printer, "(%s + %s)", a, b, a.value + b.value);
}

Number number_product(const Printer *printer, Number a, Number b) {
  if (is_number(a, 0) || is_number(b, 1))
    return a;
  if (is_number(b, 0) || is_number(a, 1))
    return b;
  return combined(printer, "%s * %s", a, b, a.value * b.value);
}

Number number_ceil_div(const Printer *printer, Number a, int64_t b) {
  return b == 1 ? a
                : combined(printer, "triton.cdiv(%s, %s)", a, constant_number(b),
                           ceil_div(a.value, b));
}

// Triton would make a constant of 1 by itself.
static Number variable(const Printer *printer, int64_t value, const char *text) {
  if (!printer->arguments)
    return (Number){0, text};
  return value == 0 || value == 1 ? constant_number(value) : (Number){value, text};
}

Number axis_size(const Printer *printer, int axis) {
  int64_t size = printer->schedule.layout.sizes[axis];
  return printer->loop->sizes[axis].constant == DYNAMIC
             ? variable(printer, size, format(printer->arena, "size%d", axis))
             : constant_number(size);
}

static const NpuTensor *operand_tensor(const Printer *printer, int operand) {
  return printer->arguments ? printer->arguments[printer->kernel->passed_as.items[operand]] : NULL;
}

Number operand_size(const Printer *printer, int operand, int dim) {
  const Access *access = loop_operand(printer->loop, operand);
  const NpuTensor *tensor = operand_tensor(printer, operand);
  int argument = printer->kernel->passed_as.items[operand];
  int64_t declared = printer->kernel->arguments.items[argument].sizes[dim];
  if (declared != DYNAMIC)
    return constant_number(declared);
  int axis = access->kind == ACCESS_ELEMENT ? row_counter(access->map, dim) : -1;
  if (axis >= 0 && (!tensor || tensor->sizes[dim] == printer->schedule.layout.sizes[axis]))
    return axis_size(printer, axis);
  return variable(printer, tensor ? tensor->sizes[dim] : 0,
                  format(printer->arena, "arg%d.shape[%d]", argument, dim));
}

static bool is_static(const DeviceKernel *kernel) {
  FOR_EACH (argument, kernel->arguments)
    for (int dim = 0; dim < argument->rank; dim++)
      if (argument->sizes[dim] == DYNAMIC)
        return false;
  return true;
}

Number operand_stride(const Printer *printer, int operand, int dim) {
  const NpuTensor *tensor = operand_tensor(printer, operand);
  int argument = printer->kernel->passed_as.items[operand];
  Number dense = constant_number(1);
  for (int inner = printer->kernel->arguments.items[argument].rank - 1; inner > dim; inner--)
    dense = number_product(printer, operand_size(printer, operand, inner), dense);
  if (!tensor || tensor->strides[dim] == dense.value)
    return dense;
  // Given a small stride as a number, triton-ascend pads one buffer; else all that follow from it.
  if (is_static(printer->kernel) || tensor->strides[dim] <= SMALL_STRIDE)
    return constant_number(tensor->strides[dim]);
  return variable(printer, tensor->strides[dim],
                  format(printer->arena, "arg%d.stride(%d)", argument, dim));
}

Number joined_size(const Printer *printer, const Axes *axes, int first, int count) {
  Number size = constant_number(1);
  for (int joined = first; joined < first + count; joined++) {
    if (axes->sizes[joined] == 0)
      return constant_number(0);
    for (int axis = 0; axis < printer->loop->rank; axis++)
      if (axes->parts[joined] >> axis & 1)
        size = number_product(printer, size, axis_size(printer, axis));
  }
  return size;
}

Number stream_step(const Printer *printer, int stream, int axis) {
  if (stream >= loop_operand_count(printer->loop))
    return constant_number(axis >= 0 && stream == counter_stream(printer->loop, axis));
  IndexMap map = loop_operand(printer->loop, stream)->map;
  Number step = constant_number(0);
  for (int dim = 0; dim < map.rows; dim++)
    step = number_sum(printer, step,
                      number_product(printer, operand_stride(printer, stream, dim),
                                     constant_number(map_row(map, dim)[1 + axis])));
  return step;
}

Number tiles_on(const Printer *printer, Side side) {
  const Schedule *schedule = &printer->schedule;
  const Axes *axes = &schedule->layout.sides[side];
  int outer = first_outer_axis(schedule, side);
  Number count = joined_size(printer, axes, outer, axes->rank - outer);
  for (int dim = 0; dim < schedule->rank; dim++) {
    Lanes lanes = schedule->lanes[dim];
    if (lanes.side != side)
      continue;
    Number extent = joined_size(printer, axes, lanes.first, lanes.count);
    // A tile that was sized to cover these lanes covers them at any size that gets this text.
    bool is_covered = printer->arguments && extent.value && extent.value <= lanes.tile;
    if (!is_covered)
      count = number_product(printer, count, number_ceil_div(printer, extent, lanes.tile));
  }
  return count;
}

bool has_open_width(const Printer *printer) {
  return !printer->arguments && !is_static(printer->kernel);
}
