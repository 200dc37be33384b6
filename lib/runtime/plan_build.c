// Gives each op of a function its instructions, in order.
#include "backend/cpu/tensors.h"
#include "kernel/loop_read.h"
#include "runtime/literal.h"
#include "runtime/planner.h"

static int emit_constant(Planner *planner, NpuType type, Bits bits) {
  NpuTensor constant = {.data = arena_copy(planner->arena, &bits, sizeof bits), .type = type};
  return emit(planner,
              (Instruction){.action = DO_CONSTANT,
                            .constant = arena_copy(planner->arena, &constant, sizeof constant)},
              true);
}

static bool add_constant(Planner *planner, MlirOperation op) {
  NpuTensor *tensor = NEW(planner->arena, NpuTensor, 1);
  if (!tensor_of_attribute(planner->arena, attribute(op, "value"), tensor))
    return false;
  bind_value(
      planner, result(op, 0),
      binding_at(emit(planner, (Instruction){.action = DO_CONSTANT, .constant = tensor}, true)));
  return true;
}

static bool add_scalar_op(Planner *planner, MlirOperation op) {
  Body body = {.arena = &planner->scratch, .location = location_of(op)};
  int operands[3] = {NO_NODE, NO_NODE, NO_NODE};
  if (operand_count(op) > 3 || !operand_count(op) || result_count(op) != 1 ||
      is_shaped(result(op, 0)) || mlirOperationGetNumRegions(op))
    return false;
  for (int i = 0; i < operand_count(op); i++) {
    if (is_shaped(operand(op, i)))
      return false;
    operands[i] =
        body_leaf(&body, OP_INPUT, type_of(operand(op, i)), (Bits)slot_of(planner, operand(op, i)));
  }
  int answer = body_read_op(&body, op, operands),
      *slots = NEW(&planner->scratch, int, body.nodes.count);
  for (int n = 0; answer != NO_NODE && n < body.nodes.count; n++) {
    const Node *node = node_at(&body, n);
    Instruction instruction = instruction_on(planner, DO_COMPUTE, 0, 0);
    instruction.operation =
        (Operation){node->op, node->type, node_operand_type(&body, node), (int)node->detail};
    FOR_OPERANDS (i, node)
      PUSH(planner->arena, instruction.operands, slots[node->operands[i]]);
    slots[n] = node->op == OP_INPUT      ? (int)node->detail
               : node->op == OP_CONSTANT ? emit_constant(planner, node->type, node->detail)
                                         : emit(planner, instruction, true);
  }
  return answer != NO_NODE && bind_value(planner, result(op, 0), binding_at(slots[answer]));
}

static bool add_size(Planner *planner, MlirOperation op) {
  Bits dim;
  if (!constant_bits(operand(op, 1), &dim) || dim >= (Bits)rank_of(operand(op, 0)))
    return false;
  Instruction instruction = {.action = DO_SIZE, .dim = (int)dim};
  PUSH(planner->arena, instruction.operands, slot_of(planner, operand(op, 0)));
  return bind_value(planner, result(op, 0), binding_at(emit(planner, instruction, true)));
}

static bool add_item(Planner *planner, MlirOperation op) {
  return operand_count(op) == 1 &&
         bind_value(planner, result(op, 0),
                    binding_at(emit(planner, instruction_on(planner, DO_ITEM, 0, 1), true)));
}

static bool add_assert(Planner *planner, MlirOperation op) {
  Instruction instruction = instruction_on(planner, DO_ASSERT, 0, 1);
  MlirOperation comparison = definition(operand(op, 0));
  instruction.message = c_string(planner->arena, mlirStringAttrGetValue(attribute(op, "msg")));
  for (int i = 0;
       i < 2 && op_is(comparison, "arith.cmpi") && type_of(operand(comparison, 0)) == NPU_INDEX;
       i++)
    PUSH(planner->arena, instruction.operands, slot_of(planner, operand(comparison, i)));
  emit(planner, instruction, false);
  return true;
}

static bool add_allocation(Planner *planner, MlirOperation op) {
  Instruction instruction = instruction_on(planner, DO_ALLOCATE, 0, operand_count(op));
  instruction.allocation =
      (Allocation){shape_of_slot(planner, result(op, 0)), .pattern = NO_SLOT, .donor = NO_SLOT};
  Buffer *buffer = NEW(&planner->scratch, Buffer, 1);
  buffer->allocation = planner->plan->instructions.count;
  buffer->slot = emit(planner, instruction, true);
  Binding binding = binding_at(buffer->slot);
  binding.buffer = buffer;
  binding.keepers = add_owner(planner, buffer->slot, NULL);
  binding.is_whole = true;
  return bind_value(planner, result(op, 0), binding);
}

static bool add_alias(Planner *planner, MlirOperation op) {
  Binding source = *binding_of(planner, operand(op, 0));
  source.is_settled &= is_tensor(operand(op, 0)) || !planner->has_written;
  return is_shaped(result(op, 0)) && bind_value(planner, result(op, 0), source);
}

static Runs *runs_of(Planner *planner, MlirOperation reshape) {
  Runs *runs = NEW(planner->arena, Runs, 1);
  runs->rank = reshape_runs(reshape, runs->ends);
  return runs;
}

static bool add_reshape(Planner *planner, MlirOperation op) {
  if (!is_tensor_view(op))
    return false;
  bool collapses = op_is(op, "tensor.collapse_shape");
  Instruction instruction =
      instruction_on(planner, collapses ? DO_COLLAPSE : DO_EXPAND, 0, operand_count(op));
  NpuTensor *shape = shape_of_slot(planner, result(op, 0));
  for (int dim = 0; !collapses && dim < shape->rank; dim++)
    shape->sizes[dim] = mlirDenseI64ArrayGetElement(attribute(op, "static_output_shape"), dim);
  instruction.reshape = (Reshape){shape, runs_of(planner, op)};
  const Binding *source = binding_of(planner, operand(op, 0));
  bool of_whole = source->is_whole;
  if (collapses && source->buffer && source->buffer->allocation >= 0) {
    Allocation *allocation =
        &planner->plan->instructions.items[source->buffer->allocation].allocation;
    if (allocation->joined || !of_whole)
      allocation->pattern = NO_SLOT;
    allocation->joined = instruction.reshape.runs;
  }
  add_view(planner, instruction, collapses)->collapse = collapses && of_whole ? op : NO_OP;
  return true;
}

static bool slice_instruction(Planner *planner, MlirOperation op, int source, MlirValue part,
                              Instruction *instruction) {
  Window *window = NEW(planner->arena, Window, 1);
  *instruction = instruction_on(planner, DO_SLICE, source, operand_count(op));
  instruction->slice.window = window;
  if (!window_read(op, window))
    return false;
  instruction->slice.kept_dims = window_kept_dims(window, mlirValueGetType(part));
  return true;
}

static bool add_slice(Planner *planner, MlirOperation op) {
  Instruction instruction;
  return slice_instruction(planner, op, 0, result(op, 0), &instruction) &&
         add_view(planner, instruction, false);
}

static bool add_transfer(Planner *planner, MlirOperation op) {
  const Binding *source = binding_of(planner, operand(op, 0));
  Binding *moved = add_view(planner, instruction_on(planner, DO_TRANSFER, 0, 1), true);
  moved->is_whole = source->is_whole;
  moved->collapse = source->collapse;
  return true;
}

static bool is_same_window(MlirOperation a, MlirOperation b) {
  static const char *const lists[] = {"static_offsets", "static_sizes", "static_strides"};
  for (int i = 0; i < COUNT(lists); i++)
    if (attribute(a, lists[i]).ptr != attribute(b, lists[i]).ptr)
      return false;
  return true;
}

static bool add_insertion(Planner *planner, MlirOperation op) {
  MlirValue origin = operand(op, 0);
  int writes = 0;
  for (MlirOperation source; (source = definition(origin)).ptr;) {
    MlirValue destination = glue_destination(origin);
    if (!destination.ptr && !is_reshape(source) && !op_is(source, "tensor.cast"))
      break;
    writes += destination.ptr != NULL;
    origin = destination.ptr ? destination : operand(source, 0);
  }
  Binding whole = *binding_of(planner, operand(op, 1));
  MlirOperation slice = definition(origin);
  if (op_is(slice, "tensor.extract_slice") && same(operand(slice, 0), operand(op, 1)) &&
      is_same_window(slice, op) && whole.buffer &&
      whole.buffer->version == whole.version + writes) {
    whole.version = whole.buffer->version;
    return bind_value(planner, result(op, 0), whole);
  }
  Instruction window, copy = instruction_on(planner, DO_COPY, 0, 1);
  if (!slice_instruction(planner, op, 1, operand(op, 0), &window))
    return false;
  int slot = emit(planner, window, true);
  PUSH(planner->arena, copy.operands, slot);
  keep(planner, operand(op, 0));
  keep(planner, operand(op, 1));
  emit(planner, copy, false);
  bind_written(planner, result(op, 0), whole);
  return true;
}

static bool add_store(Planner *planner, MlirOperation op) {
  Instruction instruction = instruction_on(planner, DO_COPY, 0, 2);
  PUSH(planner->arena, instruction.stored, instruction.operands.items[1]);
  emit(planner, instruction, false);
  return is_memref(operand(op, 1));
}

static void add_result(Planner *planner, MlirOperation op, int position) {
  MlirValue value = operand(op, position);
  const Binding *binding = keep(planner, value);
  MlirAttribute order =
      signature_attribute(mlirOperationGetParentOperation(op), "res_attrs", position, "npu.order");
  PlanResult planned = {.buffer = NO_SLOT,
                        .layout = *runs_in_order(planner, (int)max64(rank_of(value), 0), order),
                        .on_host = is_on_host(&planner->placement, value),
                        .is_object = !is_tensor(value) && binding->object != NO_SLOT};
  planned.slot = planned.is_object ? binding->object : slot_of(planner, value);
  if (is_tensor(value) && claim_buffer(planner, binding, &planned.layout, true))
    planned.buffer = binding->buffer->slot;
  PUSH(planner->arena, planner->plan->results, planned);
}

static bool add_return(Planner *planner, MlirOperation op) {
  for (int i = 0; i < operand_count(op); i++)
    if (is_memref(operand(op, i)))
      object_of(planner, operand(op, i), true);
  for (int i = 0; i < operand_count(op); i++)
    add_result(planner, op, i);
  return true;
}

static const struct {
  const char *name;
  bool (*add)(Planner *, MlirOperation);
} HANDLERS[] = {
    {"arith.constant", add_constant},
    {"tensor.dim", add_size},
    {"memref.dim", add_size},
    {"npu.item", add_item},
    {"tensor.extract", add_item},
    {"memref.load", add_item},
    {"cf.assert", add_assert},
    {"npu.alloc", add_allocation},
    {"tensor.cast", add_alias},
    {"bufferization.to_tensor", add_alias},
    {"tensor.expand_shape", add_reshape},
    {"tensor.collapse_shape", add_reshape},
    {"tensor.extract_slice", add_slice},
    {"npu.to_host", add_transfer},
    {"npu.to_device", add_transfer},
    {"tensor.insert_slice", add_insertion},
    {"bufferization.materialize_in_destination", add_store},
    {"npu.launch", add_launch},
    {"npu.call", add_call},
    {"npu.view", add_memory_view},
    {"npu.buffer", add_buffer},
    {"npu.read", add_read},
    {"func.return", add_return},
};

static bool add_op(Planner *planner, MlirOperation op) {
  planner->op = op;
  for (int i = 0; i < COUNT(HANDLERS); i++)
    if (op_is(op, HANDLERS[i].name))
      return HANDLERS[i].add(planner, op);
  return is_structured(op) ? add_host_loop(planner, op) : add_scalar_op(planner, op);
}

static void add_argument(Planner *planner, MlirValue argument) {
  Binding binding = binding_at(new_slot(planner));
  binding.keepers = add_owner(planner, binding.slot, NULL);
  binding.is_settled = true;
  if (is_memref(argument) || is_object(argument))
    binding.object = binding.slot;
  bind_value(planner, argument, binding);
}

static bool add_function(Planner *planner, MlirOperation function) {
  MlirBlock block = first_block(function);
  int number = 0;
  FOR_OPS (op, mlirOperationGetBlock(function))
    if (op_is(op, "npu.kernel")) {
      map_put(&planner->scratch, &planner->kernel_numbers, op.ptr, 0,
              arena_copy(&planner->scratch, &number, sizeof number));
      number++;
    }
  placement_visit(&planner->placement, function);
  for (int i = 0; i < mlirBlockGetNumArguments(block); i++)
    add_argument(planner, mlirBlockGetArgument(block, i));
  FOR_OPS (op, block)
    if (!placement_visit(&planner->placement, op) || !add_op(planner, op) || planner->is_stuck)
      return false;
  accept_donations(planner);
  plan_schedule(planner);
  return true;
}

Plan *plan_build(Arena *arena, MlirOperation function) {
  Planner planner = {.arena = arena, .plan = NEW(arena, Plan, 1)};
  planner.sizes.arena = planner.placement.arena = &planner.scratch;
  planner.kernels.sizes = &planner.sizes;
  bool ok = add_function(&planner, function);
  arena_free(&planner.scratch);
  return ok ? planner.plan : NULL;
}

void plan_destroy(Plan *plan) {
  FOR_EACH (kernel, plan->kernels)
    cpu_kernel_destroy(*kernel);
}
