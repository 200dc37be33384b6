// Frees each buffer after its last use. Between two calls, if there are stores, what can fail early
// goes first, so that a failure leaves all of them unmade.
#include "runtime/planner.h"

typedef struct {
  Planner *planner;
  const Instruction *old;
  bool *is_first; // For each instruction.
  bool *waits;    // For each slot: it is set by an instruction that has not been placed yet.
  Ints *released; // After each instruction.
} Scheduler;

static bool ends_stretch(const Instruction *instruction) {
  return instruction->action == DO_CALL && !instruction->call.only_numbers;
}

static bool can_go_first(const Instruction *instruction, bool follows_a_store) {
  switch (instruction->action) {
  case DO_CONSTANT:
  case DO_COMPUTE:
  case DO_SIZE:
  case DO_ASSERT:
    return true;
  case DO_CALL:
    return instruction->call.only_numbers;
  case DO_ALLOCATE: // Moving the others would only raise the peak.
    return follows_a_store && instruction->allocation.donor == NO_SLOT;
  default:
    return instruction->is_settled;
  }
}

static void set_waiting(Scheduler *scheduler, const Instruction *instruction, bool waits) {
  if (instruction->result != NO_SLOT)
    scheduler->waits[instruction->result] = waits;
  for (int i = 0; instruction->action == DO_CALL && i < instruction->call.results.count; i++) {
    const CallResult *planned = &instruction->call.results.items[i];
    scheduler->waits[planned->object] = waits;
    if (planned->slot != NO_SLOT)
      scheduler->waits[planned->slot] = waits;
  }
}

static bool waits_for_pattern(const Scheduler *scheduler, const Instruction *instruction) {
  const Allocation *allocation = &instruction->allocation;
  return instruction->action == DO_ALLOCATE && !allocation->layout &&
         allocation->pattern != NO_SLOT && scheduler->waits[allocation->pattern];
}

static void place_first(Scheduler *scheduler, int start, int end) {
  bool follows_a_store = false;
  for (int i = start; i < end; i++) {
    const Instruction *instruction = &scheduler->old[i];
    follows_a_store |= instruction->stored.count > 0;
    bool is_first = can_go_first(instruction, follows_a_store);
    FOR_EACH (slot, instruction->operands)
      is_first &= !scheduler->waits[*slot];
    set_waiting(scheduler, instruction, !is_first);
    scheduler->is_first[i] = is_first;
    if (!is_first)
      continue;
    Instruction moved = *instruction;
    if (waits_for_pattern(scheduler, instruction))
      moved.allocation.pattern = NO_SLOT;
    PUSH(scheduler->planner->arena, scheduler->planner->plan->instructions, moved);
  }
}

static void place_stretch(Scheduler *scheduler, int start, int end) {
  Planner *planner = scheduler->planner;
  bool stores = false;
  for (int i = start; i < end; i++)
    stores |= scheduler->old[i].stored.count > 0;
  if (stores)
    place_first(scheduler, start, end);
  for (int i = start; i < end; i++) {
    if (!scheduler->is_first[i])
      PUSH(planner->arena, planner->plan->instructions, scheduler->old[i]);
    set_waiting(scheduler, &scheduler->old[i], false);
    FOR_EACH (slot, scheduler->released[i])
      PUSH(planner->arena, planner->plan->instructions,
           (Instruction){.action = DO_RELEASE, .result = *slot});
  }
}

void plan_schedule(Planner *planner) {
  Plan *plan = planner->plan;
  Arena *scratch = &planner->scratch;
  int count = plan->instructions.count;
  Scheduler scheduler = {planner, plan->instructions.items, NEW(scratch, bool, count),
                         NEW(scratch, bool, plan->slot_count), NEW(scratch, Ints, count + 1)};
  FOR_EACH (slot, plan->owners)
    PUSH(scratch, scheduler.released[planner->last_uses.items[*slot]], *slot);
  plan->instructions.count = plan->instructions.capacity = 0;
  for (int start = 0, end; start < count; start = end) {
    for (end = start + 1; end < count && !ends_stretch(&scheduler.old[end - 1]);)
      end++;
    place_stretch(&scheduler, start, end);
  }
}
