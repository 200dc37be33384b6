#include "analysis/placement.h"

#include "analysis/calls.h"
#include "analysis/views.h"

typedef enum { UNMARKED, HOST, DEVICE } Mark;

static Mark mark_of(MlirAttribute device) {
  if (!device.ptr || !mlirAttributeIsAString(device))
    return UNMARKED;
  return ref_is(mlirStringAttrGetValue(device), "cpu") ? HOST : DEVICE;
}

static Mark op_mark(MlirOperation op) {
  if (op_is(op, "npu.to_host"))
    return HOST;
  if (op_is(op, "npu.to_device") || op_is(op, "npu.launch"))
    return DEVICE;
  return mark_of(mlirOperationGetDiscardableAttributeByName(op, ref("npu.device")));
}

bool is_on_host(const Placement *placement, MlirValue value) {
  return !is_shaped(value) || map_get(&placement->host_values, value.ptr, 0);
}

static void put_on_host(Placement *placement, MlirValue value) {
  map_put(placement->arena, &placement->host_values, value.ptr, 0, value.ptr);
  placement->any_host_vector |= rank_of(value) > 0;
}

typedef struct {
  int device, host_vector; // The position of one such operand, or -1.
} Mix;

// A tensor destination only gives a shape, so it does not count.
static Mix operand_mix(const Placement *placement, MlirOperation op) {
  Mix mix = {-1, -1};
  int destinations = glue_first_destination(op);
  for (int i = operand_count(op); i-- > 0;) {
    MlirValue value = operand(op, i);
    if (destinations >= 0 && i >= destinations && is_tensor(value) && is_structured(op))
      continue;
    if (!is_on_host(placement, value))
      mix.device = i;
    else if (rank_of(value) > 0)
      mix.host_vector = i;
  }
  return mix;
}

static bool gives_host_value(const Placement *placement, MlirOperation op, int rank) {
  Mark mark = op_mark(op);
  if (mark != UNMARKED)
    return mark == HOST;
  if (rank > 0 && !placement->any_host_vector)
    return false;
  Mix mix = operand_mix(placement, op);
  return mix.device < 0 && (rank <= 0 || mix.host_vector >= 0);
}

bool runs_on_host(const Placement *placement, MlirOperation op) {
  MlirValue output = result_count(op) ? result(op, 0) : operand(op, operand_count(op) - 1);
  return gives_host_value(placement, op, rank_of(output));
}

static void place_arguments(Placement *placement, MlirOperation function) {
  MlirBlock entry = first_block(function);
  for (int i = 0; entry.ptr && i < mlirBlockGetNumArguments(entry); i++) {
    MlirValue argument = mlirBlockGetArgument(entry, i);
    Mark mark = mark_of(signature_attribute(function, "arg_attrs", i, "npu.device"));
    if (is_shaped(argument) && (mark == HOST || (mark == UNMARKED && rank_of(argument) == 0)))
      put_on_host(placement, argument);
  }
}

static bool check_mix(const Placement *placement, MlirOperation op) {
  if (!op_in(op, "linalg.") && !op_in(op, "npu.") && !op_in(op, "arith.") && !op_in(op, "math."))
    return true;
  Mix mix = operand_mix(placement, op);
  if (is_alias(op) || mix.host_vector < 0 || (mix.device < 0 && op_mark(op) != DEVICE))
    return true;
  return fail(location_of(op),
              "'%s' mixes a host tensor of rank %d (operand %d) with device tensors; copy it with "
              "npu.to_device",
              op_name(op), rank_of(operand(op, mix.host_vector)), mix.host_vector);
}

// Upstream replaces a concatenation, pad or insertion that adds nothing with its first operand.
static bool folds_to_operand(MlirOperation op) {
  if (op_is(op, "tensor.concat"))
    return operand_count(op) == 1;
  return (op_is(op, "tensor.pad") || op_is(op, "tensor.insert_slice")) &&
         mlirTypeEqual(mlirValueGetType(operand(op, 0)), mlirValueGetType(result(op, 0))) &&
         mlirShapedTypeHasStaticShape(mlirValueGetType(result(op, 0)));
}

// Control flow, calls and unknown ops may hand on the very memory that they are given.
static bool may_forward(MlirOperation op) {
  static const char *const others[] = {"linalg.", "arith.",  "tensor.",        "npu.",
                                       "math.",   "memref.", "bufferization.", "func.return"};
  for (int i = 0; i < COUNT(others); i++)
    if (op_in(op, others[i]))
      return folds_to_operand(op);
  return result_count(op) || mlirOperationGetNumRegions(op) || !mlirOperationGetNextInBlock(op).ptr;
}

static bool is_mutable_root(const Placement *placement, MlirValue root) {
  return is_memref(root) || map_get(&placement->mutable_roots, root.ptr, 0);
}

void placement_note_mutation(Placement *placement, MlirOperation op) {
  if (op_is(op, "bufferization.to_tensor") ||
      (op_is(op, "bufferization.to_buffer") && !attribute(op, "read_only").ptr)) {
    map_put(placement->arena, &placement->mutable_roots, memory_root(operand(op, 0)).ptr, 0,
            op.ptr);
    placement->any_mutable = true;
  } else if (may_forward(op)) {
    for (int i = 0; i < operand_count(op); i++)
      placement->forwards_mutable |= is_mutable_root(placement, memory_root(operand(op, i)));
    placement->any_mutable |= placement->forwards_mutable;
  }
}

bool may_be_any_memory(const Placement *placement, MlirValue value) {
  if (!placement->forwards_mutable || !is_shaped(value))
    return false;
  MlirValue root = memory_root(value);
  return definition(root).ptr ? may_forward(definition(root)) : !is_function_argument(root);
}

bool is_mutable(const Placement *placement, MlirValue value) {
  return is_memref(value) ||
         (placement->any_mutable &&
          (is_mutable_root(placement, memory_root(value)) || may_be_any_memory(placement, value)));
}

bool placement_visit(Placement *placement, MlirOperation op) {
  if (op_is(op, "func.func"))
    place_arguments(placement, op);
  placement_note_mutation(placement, op);
  bool is_call = op_is(op, "npu.call"); // It may mix sides as it likes.
  for (int i = 0; i < result_count(op); i++)
    if (is_shaped(result(op, i)) &&
        (is_call ? call_gives_host_tensor(op, i)
                 : gives_host_value(placement, op, rank_of(result(op, i)))))
      put_on_host(placement, result(op, i));
  return is_call || !placement->any_host_vector || check_mix(placement, op);
}
