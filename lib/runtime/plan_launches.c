// Plans launches, host loops and products, and lets a kernel write over what a call has given or
// read.
#include "kernel/fit.h"
#include "kernel/loop_read.h"
#include "runtime/planner.h"

static CpuKernel *cpu_kernel_for(Planner *planner, const Loop *loop) {
  CpuKernel *kernel = map_get(&planner->cpu_kernels, loop, 0);
  if (!kernel) {
    kernel = cpu_kernel_create(planner->arena, loop);
    map_put(&planner->scratch, &planner->cpu_kernels, loop, 0, kernel);
    PUSH(planner->arena, planner->plan->kernels, kernel);
  }
  return kernel;
}

// Whether the input is all that the launch uses of its buffer, and is read where `output` is
// written.
static bool can_write_over(Planner *planner, const Loop *loop, const Access *input,
                           const Access *output) {
  const Buffer *buffer = binding_of(planner, operand(planner->op, argument_number(input)))->buffer;
  if (!buffer || input->kind != ACCESS_ELEMENT || input->type != output->type ||
      !index_map_equal(input->map, output->map))
    return false;
  int readers = 0;
  for (int i = 0; i < loop->inputs.count + loop->outputs.count; i++)
    readers +=
        binding_of(planner, operand(planner->op, argument_number(loop_operand(loop, i))))->buffer ==
        buffer;
  return readers == 1;
}

static void offer_donations(Planner *planner, const Loop *loop) {
  FOR_EACH (output, loop->outputs) {
    const Binding *to = binding_of(planner, operand(planner->op, argument_number(output)));
    if (!to->is_whole || to->buffer->version)
      continue;
    FOR_EACH (input, loop->inputs) {
      if (!can_write_over(planner, loop, input, output))
        continue;
      const Binding *from = binding_of(planner, operand(planner->op, argument_number(input)));
      if (from->slot < to->slot) // It must be described by the time of the allocation.
        PUSH(&planner->scratch, planner->donations,
             (Donation){planner->plan->instructions.count, to->buffer->allocation, from->slot,
                        from->buffer});
    }
  }
}

// Whether each dimension of the input moves with the same one of the output, as in a pool.
static bool is_pattern_for(const Access *input, const Access *output) {
  bool is_alike = input->kind == ACCESS_ELEMENT && input->map.rows == output->map.rows;
  for (int dim = 0; is_alike && dim < output->map.rows; dim++) {
    int axis = row_counter(output->map, dim);
    is_alike = axis < 0 || map_row(input->map, dim)[1 + axis];
  }
  return is_alike;
}

static void choose_patterns(Planner *planner, const Loop *loop) {
  FOR_EACH (output, loop->outputs) {
    const Binding *to = binding_of(planner, operand(planner->op, argument_number(output)));
    if (!to->is_whole || to->buffer->version || output->map.rows < 2)
      continue;
    Allocation *allocation = &planner->plan->instructions.items[to->buffer->allocation].allocation;
    FOR_EACH (input, loop->inputs) {
      int slot = binding_of(planner, operand(planner->op, argument_number(input)))->slot;
      if (allocation->pattern == NO_SLOT && slot < to->slot && is_pattern_for(input, output))
        allocation->pattern = slot;
    }
  }
}

void accept_donations(Planner *planner) {
  Instruction *instructions = planner->plan->instructions.items;
  Map given = {0};
  FOR_EACH (offer, planner->donations) {
    Allocation *allocation = &instructions[offer->allocation].allocation;
    if (!offer->from->is_spare || allocation->is_kept ||
        planner->last_uses.items[offer->from->slot] != offer->launch ||
        allocation->donor != NO_SLOT || map_get(&given, offer->from, 0))
      continue;
    map_put(&planner->scratch, &given, offer->from, 0, offer);
    allocation->donor = offer->slot;
    allocation->donor_owner = offer->from->slot;
    allocation->donor_is_foreign = offer->from->allocation < 0;
    instructions[offer->launch].launch.may_overlap = true;
  }
}

// The op in the kernel that can fail, unless the kernel was made for another launch.
static MlirLocation place_of_faults(MlirOperation op, const Loop *loop) {
  if (mlirLocationEqual(loop->location, location_of(op)))
    FOR_EACH (node, loop->body.nodes)
      if (SCALAR_OPS[node->op].kind == KIND_DIVISION || node->op == OP_GATHER)
        return node->location;
  return location_of(op);
}

static void add_destination(Planner *planner, Instruction *instruction, MlirValue destination,
                            bool on_host) {
  const Binding *binding = binding_of(planner, destination);
  bool is_own = binding->buffer && !binding->is_memory;
  instruction->launch.may_overlap |= !is_own || binding->buffer->version;
  if (!is_own)
    PUSH(planner->arena, instruction->stored, binding->slot);
  else if (on_host)
    planner->plan->instructions.items[binding->buffer->allocation].on_host = true;
}

// `loop` names the op's operands itself, or as the arguments of the kernel that the op launches.
static bool add_loop(Planner *planner, MlirOperation op, const Loop *loop, bool launches) {
  if (!loop || loop->inputs.count + loop->outputs.count > MAX_KERNEL_ARGUMENTS)
    return false;
  int first_output = glue_first_destination(op);
  Instruction instruction = {.action = DO_LAUNCH,
                             .where = location_text(planner->arena, place_of_faults(op, loop))};
  Launch *launch = &instruction.launch;
  *launch = (Launch){cpu_kernel_for(planner, loop), -1};
  if (launches)
    launch->number = *(const int *)map_get(&planner->kernel_numbers, kernel_op(loop).ptr, 0);
  for (int i = 0; i < loop->inputs.count + loop->outputs.count; i++) {
    const Access *access = loop_operand(loop, i);
    MlirValue value = launches                 ? operand(op, argument_number(access))
                      : i < loop->inputs.count ? access->value
                                               : operand(op, first_output + i - loop->inputs.count);
    PUSH(planner->arena, instruction.operands, use(planner, value));
  }
  for (int i = 0; launches && i < operand_count(op); i++)
    PUSH(planner->arena, launch->arguments, use(planner, operand(op, i)));
  for (int i = first_output; i < operand_count(op); i++)
    add_destination(planner, &instruction, operand(op, i), !launches && loop->on_host);
  if (launches && planner->plan->first_call) {
    choose_patterns(planner, loop);
    offer_donations(planner, loop);
  }
  emit(planner, instruction, false);
  for (int i = first_output, next = 0; i < operand_count(op); i++)
    if (is_tensor(operand(op, i)))
      bind_written(planner, result(op, next++), *binding_of(planner, operand(op, i)));
  return true;
}

bool add_launch(Planner *planner, MlirOperation op) {
  return add_loop(planner, op, kernel_of_launch(&planner->kernels, op), true);
}

static bool add_product(Planner *planner, MlirOperation op, const Product *product) {
  Instruction instruction = instruction_on(planner, DO_PRODUCT, 0, PRODUCT_OPERANDS);
  instruction.product = product;
  const Binding *sums = binding_of(planner, operand(op, 2));
  for (int i = 0; i < 2; i++)
    if (binding_of(planner, operand(op, i))->buffer == sums->buffer)
      return false;
  emit(planner, instruction, false);
  bind_written(planner, result(op, 0), *sums);
  return planner->plan->has_products = true;
}

bool add_host_loop(Planner *planner, MlirOperation op) {
  const Product *product = result_count(op) == 1 ? product_read(planner->arena, op) : NULL;
  if (product)
    return add_product(planner, op, product);
  LoopReader reader = {.sizes = &planner->sizes, .placement = &planner->placement};
  return is_loop_op(op) && add_loop(planner, op, loop_read(&reader, op), false);
}
