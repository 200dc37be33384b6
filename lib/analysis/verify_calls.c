#include "analysis/verify_calls.h"

#include "analysis/calls.h"

#define FAIL(op, format, ...) fail(location_of(op), "'%s' " format, op_name(op), ##__VA_ARGS__)

static bool is_plain_memory(MlirValue value) {
  return is_memref(value) && rank_of(value) <= NPU_MAX_RANK && type_of(value) != NPU_NO_TYPE;
}

static bool verify_positions(MlirOperation op, const char *name, int64_t least, int end) {
  MlirAttribute list = attribute(op, name);
  for (intptr_t i = 0; list.ptr && i < mlirDenseArrayGetNumElements(list); i++)
    if (mlirDenseI64ArrayGetElement(list, i) < least || mlirDenseI64ArrayGetElement(list, i) >= end)
      return FAIL(op, "names a position in `%s` that it does not have", name);
  return true;
}

static bool verify_orders(MlirOperation op) {
  MlirAttribute orders = attribute(op, "orders");
  bool fits = !orders.ptr || mlirArrayAttrGetNumElements(orders) == result_count(op);
  for (int i = 0; fits && i < result_count(op); i++)
    fits = !call_order(op, i).ptr || is_dimension_order(call_order(op, i), rank_of(result(op, i)));
  return fits || FAIL(op, "needs an order of dimensions, or `unit`, in `orders` for each result");
}

bool verify_call(MlirOperation op) {
  for (int i = 0; i < operand_count(op) + result_count(op); i++) {
    MlirValue value = i < operand_count(op) ? operand(op, i) : result(op, i - operand_count(op));
    if (!is_number(value) && !is_object(value) && !is_plain_memory(value))
      return FAIL(op,
                  "takes and gives numbers, objects, and memrefs of the types that kernels take");
  }
  if (call_is_known(op) &&
      mlirDenseArrayGetNumElements(attribute(op, "aliases")) != result_count(op))
    return FAIL(op, "needs an operand's position, or -1, in `aliases` for each result");
  return verify_positions(op, "aliases", -1, operand_count(op)) &&
         verify_positions(op, "writes", 0, operand_count(op)) &&
         verify_positions(op, "on_host", 0, result_count(op)) && verify_orders(op);
}

bool call_has_effects(MlirOperation op) { return !is_number_call(op); }

static bool fits_ranks(MlirOperation op, const ViewRule *rule, int from, int to) {
  bool names_dimension = rule->count && rule->entries[0] >= 0 && rule->entries[0] < from;
  switch (rule->kind) {
  case VIEW_RESHAPE:
    return rule->count == to;
  case VIEW_PERMUTE:
    return from == to && is_dimension_order(attribute(op, "entries"), to);
  case VIEW_EXPAND:
    return rule->count == to && from <= to;
  case VIEW_SLICE:
    return rule->count == 4 && names_dimension && from == to;
  case VIEW_SELECT:
    return rule->count == 2 && names_dimension && from == to + 1;
  default:
    return rule->count == 0 && from == to;
  }
}

bool verify_view(MlirOperation op) {
  MlirValue source = operand(op, 0), view = result(op, 0);
  if (!is_plain_memory(source) || !is_plain_memory(view) || type_of(source) != type_of(view))
    return FAIL(op, "needs two memrefs of one element type that kernels take");
  ViewRule rule = view_rule(op);
  if (rule.kind == NO_VIEW)
    return FAIL(op, "must be a reshape, permute, expand, slice, select or current");
  if (!fits_ranks(op, &rule, rank_of(source), rank_of(view)))
    return FAIL(op, "has entries that do not fit its kind and the two ranks");
  int numbers = 0;
  for (int i = 0; i < rule.count; i++)
    numbers += rule.entries[i] == DYNAMIC;
  return numbers == operand_count(op) - 1 || FAIL(op, "needs %d number operands", numbers);
}

static bool verify_pair(MlirOperation op, MlirValue tensor, MlirValue memory) {
  return (is_plain_tensor(tensor) && is_plain_memory(memory) &&
          mlirTypeEqual(mlirValueGetType(tensor),
                        with_element_type(mlirValueGetType(memory), type_of(memory)))) ||
         FAIL(op, "needs a tensor and a memref of one shape, and of a type that kernels take");
}

bool verify_buffer(MlirOperation op) {
  return verify_pair(op, operand(op, 0), result(op, 0)) &&
         (is_dimension_order(attribute(op, "order"), rank_of(result(op, 0))) ||
          FAIL(op, "needs an order that names each dimension once"));
}

bool verify_read(MlirOperation op) { return verify_pair(op, result(op, 0), operand(op, 0)); }
