#include "runtime/planner.h"

int new_slot(Planner *planner) {
  PUSH(&planner->scratch, planner->last_uses, planner->plan->instructions.count);
  return planner->plan->slot_count++;
}

const Keeper *add_owner(Planner *planner, int slot, const Keeper *others) {
  PUSH(planner->arena, planner->plan->owners, slot);
  return arena_copy(&planner->scratch, &(Keeper){slot, others}, sizeof(Keeper));
}

Binding *bind_value(Planner *planner, MlirValue value, Binding binding) {
  Binding *stored = arena_copy(&planner->scratch, &binding, sizeof binding);
  map_put(&planner->scratch, &planner->bindings, value.ptr, 0, stored);
  planner->is_stuck |=
      !is_object(value) && (type_of(value) == NPU_NO_TYPE || rank_of(value) > NPU_MAX_RANK);
  return stored;
}

void bind_written(Planner *planner, MlirValue value, Binding destination) {
  planner->is_stuck |= !destination.buffer || destination.buffer->has_layout;
  if (destination.buffer)
    destination.version = ++destination.buffer->version;
  bind_value(planner, value, destination);
}

Binding *binding_of(const Planner *planner, MlirValue value) {
  Binding *binding = map_get(&planner->bindings, value.ptr, 0);
  INVARIANT(binding, "ops are planned in order");
  return binding;
}

Binding *keep(Planner *planner, MlirValue value) {
  Binding *binding = binding_of(planner, value);
  const Buffer *buffer = binding->is_memory ? NULL : binding->buffer;
  planner->is_stuck |= buffer && binding->version != buffer->version;
  if (buffer && buffer->lent_at) // The tensor is still needed, so it cannot be written over.
    planner->plan->instructions.items[buffer->lent_at].lend.must_copy = true;
  for (const Keeper *keeper = binding->keepers; keeper; keeper = keeper->next)
    planner->last_uses.items[keeper->slot] = planner->plan->instructions.count;
  return binding;
}

int slot_of(Planner *planner, MlirValue value) {
  const Binding *binding = binding_of(planner, value);
  if (binding->origin)
    binding->origin->slot = binding->slot;
  return binding->slot;
}

int use(Planner *planner, MlirValue value) {
  keep(planner, value);
  return slot_of(planner, value);
}

Instruction instruction_on(Planner *planner, Action action, int first, int end) {
  Instruction instruction = {.action = action,
                             .result = NO_SLOT,
                             .where = location_text(planner->arena, location_of(planner->op))};
  for (int i = first; i < end; i++)
    PUSH(planner->arena, instruction.operands, use(planner, operand(planner->op, i)));
  return instruction;
}

int emit(Planner *planner, Instruction instruction, bool has_result) {
  planner->has_written |= instruction.stored.count || instruction.action == DO_CALL;
  instruction.result = has_result ? new_slot(planner) : NO_SLOT;
  PUSH(planner->arena, planner->plan->instructions, instruction);
  return instruction.result;
}

Binding *add_view(Planner *planner, Instruction instruction, bool may_copy) {
  const Binding *source = binding_of(planner, operand(planner->op, 0));
  instruction.is_settled |= source->is_settled;
  instruction.on_host = is_on_host(&planner->placement, result(planner->op, 0));
  Binding view = binding_at(emit(planner, instruction, true));
  view.version = source->version;
  view.buffer = source->buffer;
  view.keepers = may_copy ? add_owner(planner, view.slot, source->keepers) : source->keepers;
  view.is_settled = source->is_settled;
  view.is_memory = source->is_memory;
  return bind_value(planner, result(planner->op, 0), view);
}

NpuTensor *shape_of_slot(Planner *planner, MlirValue value) {
  NpuTensor *tensor = NEW(planner->arena, NpuTensor, 1);
  tensor->type = type_of(value);
  tensor->rank =
      (int)min64(max64(shape_of(mlirValueGetType(value), tensor->sizes), 0), NPU_MAX_RANK);
  return tensor;
}

Runs *runs_in_order(Planner *planner, int rank, MlirAttribute order) {
  Runs *layout = NEW(planner->arena, Runs, 1);
  layout->rank = rank;
  for (int dim = 0; dim < rank; dim++) {
    layout->ends[dim] = dim + 1;
    layout->order[dim] = order.ptr ? (int)mlirDenseI64ArrayGetElement(order, dim) : dim;
  }
  return layout;
}

bool claim_buffer(Planner *planner, const Binding *binding, const Runs *layout, bool is_kept) {
  Buffer *buffer = binding->buffer;
  if (!buffer || buffer->has_layout || !(binding->is_whole || binding->collapse.ptr))
    return false;
  // The buffer is made with the value's shape and layout, and seen through the reshape.
  Runs *own = arena_copy(planner->arena, layout, sizeof *layout);
  if (!binding->is_whole)
    reshape_runs(binding->collapse, own->ends);
  Allocation *allocation = &planner->plan->instructions.items[buffer->allocation].allocation;
  allocation->layout = own;
  allocation->is_kept = is_kept;
  buffer->is_spare = !is_kept;
  return buffer->has_layout = true;
}
