#include "analysis/calls.h"

static bool lists(MlirAttribute list, int64_t number) {
  for (intptr_t i = 0; list.ptr && i < mlirDenseArrayGetNumElements(list); i++)
    if (mlirDenseI64ArrayGetElement(list, i) == number)
      return true;
  return false;
}

int call_alias(MlirOperation call, int position) {
  INVARIANT(call_is_known(call), "only a known call lists its aliases");
  return (int)mlirDenseI64ArrayGetElement(attribute(call, "aliases"), position);
}

bool call_writes(MlirOperation call, int position) {
  return !call_is_known(call) || lists(attribute(call, "writes"), position);
}

bool call_only_reads(MlirOperation call, int position) {
  return !call_writes(call, position) && !lists(attribute(call, "aliases"), position);
}

bool call_gives_host_tensor(MlirOperation call, int position) {
  return lists(attribute(call, "on_host"), position);
}

MlirAttribute call_order(MlirOperation call, int position) {
  MlirAttribute orders = attribute(call, "orders");
  MlirAttribute order = orders.ptr ? mlirArrayAttrGetElement(orders, position) : orders;
  return order.ptr && !mlirAttributeIsAUnit(order) ? order : mlirAttributeGetNull();
}

bool is_number_call(MlirOperation op) {
  if (!op_is(op, "npu.call") || !call_is_known(op) || !result_count(op))
    return false;
  for (int i = 0; i < operand_count(op); i++)
    if (!is_number(operand(op, i)))
      return false;
  for (int i = 0; i < result_count(op); i++)
    if (!is_number(result(op, i)))
      return false;
  return true;
}

ViewRule view_rule(MlirOperation view) {
  static const char *const names[NO_VIEW] = {"reshape", "permute", "expand",
                                             "slice",   "select",  "current"};
  MlirAttribute entries = attribute(view, "entries");
  ViewRule rule = {.count = (int)mlirDenseArrayGetNumElements(entries)};
  while (rule.kind < NO_VIEW &&
         !ref_is(mlirStringAttrGetValue(attribute(view, "kind")), names[rule.kind]))
    rule.kind++;
  for (int i = 0; i < rule.count && i < NPU_MAX_RANK; i++)
    rule.entries[i] = mlirDenseI64ArrayGetElement(entries, i);
  return rule;
}

static int64_t from_start(int64_t index, int64_t size) { return index < 0 ? index + size : index; }

bool view_range(ViewKind kind, const int64_t *entries, int64_t size, Range *range) {
  int64_t start = from_start(entries[1], size);
  if (kind == VIEW_SELECT) {
    *range = (Range){start, 1, 1};
    return start >= 0 && start < size;
  }
  if (entries[3] <= 0)
    return false;
  start = min64(max64(start, 0), size);
  int64_t end = min64(max64(from_start(entries[2], size), start), size);
  *range = (Range){start, ceil_div(end - start, entries[3]), entries[3]};
  return true;
}

const char *const BUFFER_ACCESS_NAMES[] = {"read", "kept", "written"};

BufferAccess buffer_access(MlirOperation buffer) {
  MlirAttribute name = attribute(buffer, "access");
  for (BufferAccess access = BUFFER_READ; name.ptr && access < BUFFER_WRITTEN; access++)
    if (ref_is(mlirStringAttrGetValue(name), BUFFER_ACCESS_NAMES[access]))
      return access;
  return BUFFER_WRITTEN;
}

bool is_dimension_order(MlirAttribute order, int rank) {
  if (!mlirAttributeIsADenseI64Array(order) || mlirDenseArrayGetNumElements(order) != rank ||
      rank > NPU_MAX_RANK)
    return false;
  unsigned seen = 0;
  for (int i = 0; i < rank; i++) {
    int64_t dim = mlirDenseI64ArrayGetElement(order, i);
    seen |= dim >= 0 && dim < rank ? 1U << dim : 0;
  }
  return seen == (1U << rank) - 1;
}
