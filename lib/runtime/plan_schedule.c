// Frees each buffer after its last use. In a function that stores to its arguments, what can fail
// early goes first, so that a failure leaves them as they were.
#include "runtime/plan.h"

static bool can_go_first(const Instruction *instruction, bool follows_a_write) {
  switch (instruction->action) {
  case DO_CONSTANT:
  case DO_COMPUTE:
  case DO_SIZE:
  case DO_ASSERT:
    return true;
  case DO_ALLOCATE: // Moving the others would only raise the peak.
    return follows_a_write;
  default:
    return instruction->is_settled;
  }
}

static const bool *choose_first(Arena *scratch, const Plan *plan) {
  bool *waits = NEW(scratch, bool, plan->slot_count), follows_a_write = false,
       *is_first = NEW(scratch, bool, plan->instructions.count);
  for (int i = 0; i < plan->instructions.count; i++) {
    const Instruction *instruction = &plan->instructions.items[i];
    follows_a_write |= writes_arguments(instruction);
    is_first[i] = can_go_first(instruction, follows_a_write);
    FOR_EACH (slot, instruction->operands)
      is_first[i] &= !waits[*slot];
    if (instruction->result >= 0)
      waits[instruction->result] = !is_first[i];
  }
  return is_first;
}

void plan_schedule(Arena *arena, Plan *plan, const int *last_uses, bool stores) {
  Arena scratch = {0};
  int count = plan->instructions.count;
  const Instruction *old = plan->instructions.items;
  const bool *is_first = stores ? choose_first(&scratch, plan) : NEW(&scratch, bool, count);
  Ints *released = NEW(&scratch, Ints, count + 1);
  FOR_EACH (slot, plan->owners)
    PUSH(&scratch, released[last_uses[*slot]], *slot);
  plan->instructions.count = plan->instructions.capacity = 0;
  for (int i = 0; i < count; i++)
    if (is_first[i])
      PUSH(arena, plan->instructions, old[i]);
  for (int i = 0; i < count; i++) {
    if (!is_first[i])
      PUSH(arena, plan->instructions, old[i]);
    FOR_EACH (slot, released[i])
      PUSH(arena, plan->instructions, (Instruction){.action = DO_RELEASE, .result = *slot});
  }
  arena_free(&scratch);
}
