// Plans the ops of analysis/calls.h. The plan takes views by itself, and asks the host for an
// object only where a call or the return needs one.
#include "runtime/planner.h"

int object_of(Planner *planner, MlirValue value, bool is_tracked) {
  Binding *binding = keep(planner, value);
  if (binding->object != NO_SLOT)
    return binding->object;
  if (!is_shaped(value))
    return binding->slot;
  Instruction instruction = instruction_on(planner, DO_OBJECT, 0, 0);
  PUSH(planner->arena, instruction.operands, slot_of(planner, value));
  instruction.is_tracked = is_tracked;
  int slot = emit(planner, instruction, true);
  const Keeper *keepers = add_owner(planner, slot, binding->keepers);
  if (is_tracked) { // The host may tell one such object from another.
    binding->object = slot;
    binding->keepers = keepers;
  }
  return slot;
}

static void add_call_result(Planner *planner, MlirOperation op, int position, CallResult *planned) {
  MlirValue value = result(op, position);
  MlirAttribute order = call_order(op, position);
  *planned =
      (CallResult){.object = new_slot(planner),
                   .slot = NO_SLOT,
                   .shape = shape_of_slot(planner, value),
                   .layout = order.ptr ? runs_in_order(planner, rank_of(value), order) : NULL,
                   .is_number = is_number(value)};
  // A kernel's number has no owner, so it cannot share a slot with its object.
  Binding binding = binding_at(planned->is_number ? new_slot(planner) : planned->object);
  binding.object = planned->object;
  binding.origin = planned;
  binding.keepers = add_owner(planner, planned->object, NULL);
  binding.is_memory = true;
  binding.buffer = NEW(&planner->scratch, Buffer, 1);
  *binding.buffer = (Buffer){.slot = planned->object, .allocation = -1, .has_layout = true};
  bind_value(planner, value, binding);
}

bool add_call(Planner *planner, MlirOperation op) {
  Instruction instruction = instruction_on(planner, DO_CALL, 0, 0);
  for (int i = 0; i < operand_count(op); i++)
    PUSH(planner->arena, instruction.operands,
         object_of(planner, operand(op, i), !call_only_reads(op, i)));
  for (int i = 0; i < operand_count(op); i++) {
    keep(planner, operand(op, i));
    planner->last_uses.items[instruction.operands.items[i]] = planner->plan->instructions.count;
  }
  Call *call = &instruction.call;
  *call = (Call){.number = attribute(op, "number").ptr ? (int)integer_attribute(op, "number") : 0,
                 .results = {NEW(planner->arena, CallResult, result_count(op)), result_count(op)},
                 .only_numbers = is_number_call(op),
                 .is_known = call_is_known(op)};
  for (int i = 0; i < result_count(op); i++)
    add_call_result(planner, op, i, &call->results.items[i]);
  if (!planner->plan->first_call) {
    planner->plan->first_call =
        c_string(planner->arena, mlirStringAttrGetValue(attribute(op, "name")));
    planner->plan->where_called = instruction.where;
  }
  emit(planner, instruction, false);
  return true;
}

bool add_memory_view(Planner *planner, MlirOperation op) {
  MlirValue source = operand(op, 0);
  ViewRule rule = view_rule(op);
  bool looks_up = rule.kind == VIEW_CURRENT;
  int object = looks_up ? object_of(planner, source, true) : NO_SLOT;
  Instruction instruction = instruction_on(planner, DO_VIEW, 0, operand_count(op));
  if (looks_up)
    instruction.operands.items[0] = object;
  instruction.view =
      (View){arena_copy(planner->arena, &rule, sizeof rule), shape_of_slot(planner, result(op, 0))};
  for (int dim = 0; dim < rank_of(source); dim++)
    instruction.view.dynamic_dims |= dim_of(source, dim) == DYNAMIC ? 1U << dim : 0;
  instruction.is_settled = true;
  Binding *view = add_view(planner, instruction, rule.kind == VIEW_RESHAPE);
  if (attribute(op, "tracked").ptr)
    object_of(planner, result(op, 0), true);
  view->is_memory = true;
  return true;
}

bool add_buffer(Planner *planner, MlirOperation op) {
  MlirValue tensor = operand(op, 0);
  BufferAccess access = buffer_access(op);
  Instruction instruction = instruction_on(planner, DO_LEND, 0, 1);
  const Binding *source = binding_of(planner, tensor);
  Lend *lend = &instruction.lend;
  *lend = (Lend){runs_in_order(planner, rank_of(tensor), attribute(op, "order")), NO_SLOT};
  bool is_claimed = claim_buffer(planner, source, lend->layout, access != BUFFER_READ);
  lend->must_copy =
      is_mutable(&planner->placement, tensor) || (access != BUFFER_READ && !is_claimed);
  if (is_claimed) {
    lend->allocation = access == BUFFER_READ ? NO_SLOT : source->buffer->slot;
    source->buffer->lent_at = access == BUFFER_WRITTEN ? planner->plan->instructions.count : 0;
  }
  Binding *memory = add_view(planner, instruction, true);
  planner->plan->instructions.items[planner->plan->instructions.count - 1].is_settled = false;
  memory->is_memory = true;
  memory->is_settled = false;
  memory->object = access == BUFFER_READ ? NO_SLOT : memory->slot;
  return true;
}

bool add_read(Planner *planner, MlirOperation op) {
  Binding source = *binding_of(planner, operand(op, 0));
  if (source.buffer && source.buffer->allocation < 0)
    source.buffer->is_spare = attribute(op, "spare").ptr;
  source.is_settled = true;
  return attribute(op, "settled").ptr && bind_value(planner, result(op, 0), source);
}
