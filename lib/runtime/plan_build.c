#include "runtime/plan.h"

#include "backend/cpu/tensors.h"
#include "kernel/fit.h"
#include "kernel/kernels.h"
#include "kernel/loop_read.h"
#include "runtime/literal.h"

typedef struct {
  int slot;
  int allocation; // Its instruction.
  int version;    // How often it has been written.
  bool is_returned;
} Buffer;

// A tensor is a buffer as it was at one time. The plan writes in place, so a function that reads a
// tensor after its buffer has changed is left to bufferization.
typedef struct {
  int slot, version;
  Buffer *buffer;         // NULL for memory that the function does not own.
  Ints copies;            // Slots on the way here that own memory if they had to copy.
  bool is_whole;          // It has the shape of the allocation,
  MlirOperation collapse; // or of this reshape of it.
  bool is_settled;        // Its elements are as they were when the call began.
} Binding;

typedef struct {
  Arena *arena, scratch;
  Plan *plan;
  Sizes sizes;
  Kernels kernels;
  Placement placement;
  Map bindings, cpu_kernels, kernel_numbers;
  Ints last_uses; // For each slot.
  bool is_stuck, has_written;
  MlirOperation op;
} Planner;

static int new_slot(Planner *planner) {
  PUSH(&planner->scratch, planner->last_uses, planner->plan->instructions.count);
  return planner->plan->slot_count++;
}

static Binding *bind_value(Planner *planner, MlirValue value, Binding binding) {
  Binding *stored = arena_copy(&planner->scratch, &binding, sizeof binding);
  map_put(&planner->scratch, &planner->bindings, value.ptr, 0, stored);
  planner->is_stuck |= type_of(value) == NPU_NO_TYPE || rank_of(value) > NPU_MAX_RANK;
  return stored;
}

static Binding binding_of(const Planner *planner, MlirValue value) {
  return *(const Binding *)map_get(&planner->bindings, value.ptr, 0);
}

static Binding use(Planner *planner, MlirValue value) {
  Binding binding = binding_of(planner, value);
  int now = planner->plan->instructions.count;
  if (binding.buffer) {
    planner->is_stuck |= binding.version != binding.buffer->version;
    planner->last_uses.items[binding.buffer->slot] = now;
  }
  FOR_EACH (slot, binding.copies)
    planner->last_uses.items[*slot] = now;
  return binding;
}

static Instruction instruction_on(Planner *planner, Action action, int first_operand, int end) {
  Instruction instruction = {.action = action,
                             .result = -1,
                             .where = location_text(planner->arena, location_of(planner->op))};
  for (int i = first_operand; i < end; i++)
    PUSH(planner->arena, instruction.operands, use(planner, operand(planner->op, i)).slot);
  return instruction;
}

static int emit(Planner *planner, Instruction instruction, bool has_result) {
  planner->has_written |= writes_arguments(&instruction);
  if (has_result)
    instruction.result = new_slot(planner);
  PUSH(planner->arena, planner->plan->instructions, instruction);
  return instruction.result;
}

static NpuTensor *describe(Planner *planner, MlirValue value) {
  NpuTensor *tensor = NEW(planner->arena, NpuTensor, 1);
  tensor->type = type_of(value);
  tensor->rank =
      (int)min64(max64(shape_of(mlirValueGetType(value), tensor->sizes), 0), NPU_MAX_RANK);
  return tensor;
}

static int emit_constant(Planner *planner, NpuType type, Bits bits) {
  NpuTensor constant = {.data = arena_copy(planner->arena, &bits, sizeof bits), .type = type};
  return emit(planner,
              (Instruction){.action = DO_CONSTANT,
                            .tensor = arena_copy(planner->arena, &constant, sizeof constant)},
              true);
}

static bool add_constant(Planner *planner, MlirOperation op) {
  NpuTensor *tensor = NEW(planner->arena, NpuTensor, 1);
  if (!tensor_of_attribute(planner->arena, attribute(op, "value"), tensor))
    return false;
  bind_value(
      planner, result(op, 0),
      (Binding){emit(planner, (Instruction){.action = DO_CONSTANT, .tensor = tensor}, true)});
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
    operands[i] = body_leaf(&body, OP_INPUT, type_of(operand(op, i)),
                            (Bits)binding_of(planner, operand(op, i)).slot);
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
  return answer != NO_NODE && bind_value(planner, result(op, 0), (Binding){slots[answer]});
}

static bool add_size(Planner *planner, MlirOperation op) {
  Bits dim;
  if (!constant_bits(operand(op, 1), &dim) || dim >= (Bits)rank_of(operand(op, 0)))
    return false;
  Instruction instruction = {.action = DO_SIZE, .dim = (int)dim};
  PUSH(planner->arena, instruction.operands, binding_of(planner, operand(op, 0)).slot);
  return bind_value(planner, result(op, 0), (Binding){emit(planner, instruction, true)});
}

static bool add_item(Planner *planner, MlirOperation op) {
  return operand_count(op) == 1 &&
         bind_value(planner, result(op, 0),
                    (Binding){emit(planner, instruction_on(planner, DO_ITEM, 0, 1), true)});
}

static bool add_assert(Planner *planner, MlirOperation op) {
  Instruction instruction = instruction_on(planner, DO_ASSERT, 0, 1);
  MlirOperation comparison = definition(operand(op, 0));
  instruction.message = c_string(planner->arena, mlirStringAttrGetValue(attribute(op, "msg")));
  for (int i = 0;
       i < 2 && op_is(comparison, "arith.cmpi") && type_of(operand(comparison, 0)) == NPU_INDEX;
       i++)
    PUSH(planner->arena, instruction.operands, binding_of(planner, operand(comparison, i)).slot);
  emit(planner, instruction, false);
  return true;
}

static bool add_allocation(Planner *planner, MlirOperation op) {
  Instruction instruction = instruction_on(planner, DO_ALLOCATE, 0, operand_count(op));
  instruction.tensor = describe(planner, result(op, 0));
  Buffer *buffer = NEW(&planner->scratch, Buffer, 1);
  buffer->allocation = planner->plan->instructions.count;
  buffer->slot = emit(planner, instruction, true);
  PUSH(planner->arena, planner->plan->owners, buffer->slot);
  return bind_value(planner, result(op, 0),
                    (Binding){.slot = buffer->slot, .buffer = buffer, .is_whole = true});
}

static bool add_alias(Planner *planner, MlirOperation op) {
  Binding source = binding_of(planner, operand(op, 0));
  source.is_settled &= is_tensor(operand(op, 0)) || !planner->has_written;
  return is_shaped(result(op, 0)) && bind_value(planner, result(op, 0), source);
}

// The instruction gives a view of its first operand, or a copy where no view will do.
static Binding *add_view(Planner *planner, Instruction instruction, bool may_copy) {
  Binding source = binding_of(planner, operand(planner->op, 0));
  instruction.is_settled = source.is_settled;
  Binding view = {.slot = emit(planner, instruction, true),
                  .version = source.version,
                  .buffer = source.buffer,
                  .is_settled = source.is_settled};
  FOR_EACH (slot, source.copies)
    PUSH(&planner->scratch, view.copies, *slot);
  if (may_copy) {
    PUSH(&planner->scratch, view.copies, view.slot);
    PUSH(planner->arena, planner->plan->owners, view.slot);
  }
  return bind_value(planner, result(planner->op, 0), view);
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
  instruction.runs = runs_of(planner, op);
  instruction.on_host = is_on_host(&planner->placement, result(op, 0));
  NpuTensor *shape = describe(planner, result(op, 0));
  for (int dim = 0; !collapses && dim < shape->rank; dim++)
    shape->sizes[dim] = mlirDenseI64ArrayGetElement(attribute(op, "static_output_shape"), dim);
  instruction.tensor = shape;
  bool of_whole = binding_of(planner, operand(op, 0)).is_whole;
  add_view(planner, instruction, collapses)->collapse = collapses && of_whole ? op : NO_OP;
  return true;
}

static bool slice_instruction(Planner *planner, MlirOperation op, int source, MlirValue part,
                              Instruction *instruction) {
  Window *window = NEW(planner->arena, Window, 1);
  *instruction = instruction_on(planner, DO_SLICE, source, operand_count(op));
  instruction->window = window;
  if (!window_read(op, window))
    return false;
  instruction->kept_dims = window_kept_dims(window, mlirValueGetType(part));
  return true;
}

static bool add_slice(Planner *planner, MlirOperation op) {
  Instruction instruction;
  return slice_instruction(planner, op, 0, result(op, 0), &instruction) &&
         add_view(planner, instruction, false);
}

static bool add_transfer(Planner *planner, MlirOperation op) {
  Instruction instruction = instruction_on(planner, DO_TRANSFER, 0, 1);
  instruction.on_host = op_is(op, "npu.to_host");
  Binding source = binding_of(planner, operand(op, 0)),
          *moved = add_view(planner, instruction, true);
  moved->is_whole = source.is_whole;
  moved->collapse = source.collapse;
  return true;
}

static void bind_written(Planner *planner, MlirValue value, Binding destination) {
  planner->is_stuck |= !destination.buffer;
  if (destination.buffer)
    destination.version = ++destination.buffer->version;
  bind_value(planner, value, destination);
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
  Binding whole = binding_of(planner, operand(op, 1));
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
  use(planner, operand(op, 0));
  use(planner, operand(op, 1));
  emit(planner, copy, false);
  bind_written(planner, result(op, 0), whole);
  return true;
}

static bool add_store(Planner *planner, MlirOperation op) {
  emit(planner, instruction_on(planner, DO_COPY, 0, 2), false);
  return is_memref(operand(op, 1));
}

static CpuKernel *cpu_kernel_for(Planner *planner, const Loop *loop) {
  CpuKernel *kernel = map_get(&planner->cpu_kernels, loop, 0);
  if (!kernel) {
    kernel = cpu_kernel_create(planner->arena, loop);
    map_put(&planner->scratch, &planner->cpu_kernels, loop, 0, kernel);
    PUSH(planner->arena, planner->plan->kernels, kernel);
  }
  return kernel;
}

// `loop` names the op's operands itself, or as the arguments of the kernel that the op launches.
static bool add_loop(Planner *planner, MlirOperation op, const Loop *loop, bool launches) {
  if (!loop || loop->inputs.count + loop->outputs.count > MAX_KERNEL_ARGUMENTS)
    return false;
  int first_output = glue_first_destination(op);
  Instruction instruction = instruction_on(planner, DO_LAUNCH, 0, 0);
  instruction.kernel = cpu_kernel_for(planner, loop);
  instruction.kernel_number =
      launches ? *(const int *)map_get(&planner->kernel_numbers, kernel_op(loop).ptr, 0) : -1;
  for (int i = 0; i < loop->inputs.count + loop->outputs.count; i++) {
    const Access *access = loop_operand(loop, i);
    MlirValue value = launches                 ? operand(op, argument_number(access))
                      : i < loop->inputs.count ? access->value
                                               : operand(op, first_output + i - loop->inputs.count);
    PUSH(planner->arena, instruction.operands, use(planner, value).slot);
  }
  for (int i = 0; launches && i < operand_count(op); i++)
    PUSH(planner->arena, instruction.arguments, use(planner, operand(op, i)).slot);
  for (int i = first_output; i < operand_count(op); i++) {
    const Buffer *buffer = binding_of(planner, operand(op, i)).buffer;
    instruction.may_overlap |= !buffer || buffer->version;
    if (buffer && !launches)
      planner->plan->instructions.items[buffer->allocation].on_host = loop->on_host;
  }
  emit(planner, instruction, false);
  for (int i = first_output, next = 0; i < operand_count(op); i++)
    if (is_tensor(operand(op, i)))
      bind_written(planner, result(op, next++), binding_of(planner, operand(op, i)));
  return true;
}

static bool add_launch(Planner *planner, MlirOperation op) {
  return add_loop(planner, op, kernel_of_launch(&planner->kernels, op), true);
}

static bool add_host_loop(Planner *planner, MlirOperation op) {
  LoopReader reader = {.sizes = &planner->sizes, .placement = &planner->placement};
  return is_loop_op(op) && add_loop(planner, op, loop_read(&reader, op), false);
}

static void add_result(Planner *planner, MlirOperation op, int position) {
  MlirValue value = operand(op, position);
  Binding binding = use(planner, value);
  PlanResult planned = {.slot = binding.slot,
                        .buffer = -1,
                        .layout.rank = (int)max64(rank_of(value), 0),
                        .on_host = is_on_host(&planner->placement, value)};
  MlirAttribute order =
      signature_attribute(mlirOperationGetParentOperation(op), "res_attrs", position, "npu.order");
  for (int dim = 0; dim < planned.layout.rank; dim++) {
    planned.layout.ends[dim] = dim + 1;
    planned.layout.order[dim] = order.ptr ? (int)mlirDenseI64ArrayGetElement(order, dim) : dim;
  }
  if (binding.buffer && !binding.buffer->is_returned &&
      (binding.is_whole || binding.collapse.ptr)) {
    // The buffer is made with the result's shape and layout, and seen through the reshape.
    Runs *layout = arena_copy(planner->arena, &planned.layout, sizeof planned.layout);
    if (!binding.is_whole)
      reshape_runs(binding.collapse, layout->ends);
    planner->plan->instructions.items[binding.buffer->allocation].runs = layout;
    binding.buffer->is_returned = true;
    planned.buffer = binding.buffer->slot;
  }
  PUSH(planner->arena, planner->plan->results, planned);
}

static bool add_return(Planner *planner, MlirOperation op) {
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
    {"func.return", add_return},
};

static bool add_op(Planner *planner, MlirOperation op) {
  planner->op = op;
  for (int i = 0; i < COUNT(HANDLERS); i++)
    if (op_is(op, HANDLERS[i].name))
      return HANDLERS[i].add(planner, op);
  return is_structured(op) ? add_host_loop(planner, op) : add_scalar_op(planner, op);
}

static bool add_function(Planner *planner, MlirOperation function) {
  MlirBlock block = first_block(function);
  int number = 0;
  bool stores = false;
  FOR_OPS (op, mlirOperationGetBlock(function))
    if (op_is(op, "npu.kernel")) {
      map_put(&planner->scratch, &planner->kernel_numbers, op.ptr, 0,
              arena_copy(&planner->scratch, &number, sizeof number));
      number++;
    }
  placement_visit(&planner->placement, function);
  for (int i = 0; i < mlirBlockGetNumArguments(block); i++) {
    bind_value(planner, mlirBlockGetArgument(block, i),
               (Binding){.slot = new_slot(planner), .is_settled = true});
    stores |= is_memref(mlirBlockGetArgument(block, i));
  }
  FOR_OPS (op, block)
    if (!placement_visit(&planner->placement, op) || !add_op(planner, op) || planner->is_stuck)
      return false;
  plan_schedule(planner->arena, planner->plan, planner->last_uses.items, stores);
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
