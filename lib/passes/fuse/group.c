// Groups loops over the same elements, in one sweep from first to last.
//
// A group is written at its position. While nothing outside it has used a result, it is open: a
// loop that joins it moves that position down, and so no cycle can form. A loop may also move up
// into a closed group, if all else that it reads is ready there.
#include "passes/fuse/group.h"

#include "kernel/fit.h"
#include "kernel/stages.h"
#include "passes/fuse/companions.h"
#include "passes/fuse/merge.h"

enum {
  // Loops that share no operand save only a launch, which matters when they are small and cheap.
  SMALL_ELEMENTS = 1 << 14,
  SMALL_COST = 4,
  // A sibling's result waits in memory from the group's position on, so it must not move far.
  MOST_OPS_TO_CROSS = 3,
  TINY_ELEMENTS = 1 << 11,
  MOST_OPS_FOR_TINY_TO_CROSS = 8,
  TEMPORARIES = 3,
  // A norm's gradient reduces one tensor along its rows and along its columns, by turns.
  MOST_SIBLINGS = 2,
};

// The step after which a value is ready, or can be made ready by moving views up.
static int ready_position(const Grouper *grouper, MlirValue value) {
  while (can_hoist(definition(value)))
    value = operand(definition(value), 0);
  MlirOperation op = definition(value);
  int index = job_index(grouper->job, job_step(grouper->job, op));
  if (index < 0) // What this round built, it built from sizes and for this very step.
    return op.ptr && !op_is(op, "tensor.dim") && !op_is(op, "memref.dim")
               ? grouper->job->steps.count
           : op.ptr ? ready_position(grouper, operand(op, 0))
                    : -1;
  const Group *group = group_of(&grouper->fusion->members[index]);
  int position = group ? position_of_group(grouper, group) : index;
  return is_tensor_view(op) ? (int)max64(position, ready_position(grouper, operand(op, 0)))
                            : position;
}

static Group *producer_group(const Grouper *grouper, MlirValue value) {
  int output;
  const Member *producer = fusion_producer(grouper->fusion, value, &output);
  return producer ? group_of(producer) : NULL;
}

static void close_producer(const Grouper *grouper, MlirValue value, const Group *except) {
  Group *group = producer_group(grouper, value);
  if (group && group != except)
    group->is_closed = true;
}

static bool is_ready_in(const Grouper *grouper, const Loop *loop, const Group *group) {
  int ready = -1;
  FOR_EACH (input, loop->inputs) {
    if (producer_group(grouper, input->value) != group)
      ready = (int)max64(ready, ready_position(grouper, input->value));
    if (input->kind == ACCESS_TABLE ||
        (is_shaped(input->value) && !mlirShapedTypeHasStaticShape(mlirValueGetType(input->value))))
      ready = (int)max64(ready, grouper->last_check);
  }
  FOR_EACH (output, loop->outputs)
    if (output->init.ptr)
      ready = (int)max64(ready, ready_position(grouper, output->init));
  return ready < position_of_group(grouper, group);
}

static Group *new_group(Grouper *grouper, Member *member) {
  const Loop *loop = member->loop;
  Group *group = member->group = NEW(&grouper->job->arena, Group, 1);
  *group = (Group){.first = member,
                   .last = member,
                   .anchor = member,
                   .space = {loop->rank, loop->sizes},
                   .loop = loop,
                   .reads_mutable = reads_mutable(grouper->job, loop),
                   .count = 1,
                   .cost = loop_cost(loop),
                   .inputs = loop->inputs.count,
                   .outputs = loop->outputs.count,
                   .blocked_for = -1};
  FOR_EACH (node, loop->body.nodes) {
    group->nodes += node->op != OP_INPUT;
    group->widest_value = (int)max64(group->widest_value, working_bytes(node->type));
  }
  FOR_EACH (input, loop->inputs)
    group->widest_operand = (int)max64(group->widest_operand, input->map.rows);
  FOR_EACH (output, loop->outputs)
    group->widest_operand = (int)max64(group->widest_operand, output->map.rows);
  return group;
}

// An input that is read in order, or not by element, is the same operand for every member.
static bool is_shareable(const Loop *loop, const Access *input) {
  return input->kind != ACCESS_ELEMENT || is_flat(loop, input);
}

// Counts what the member's reads save once it is in `group`; `applies` also records it.
static void count_savings(Grouper *grouper, const Member *member, const Group *group, bool applies,
                          int *inputs, int *outputs) {
  FOR_EACH (input, member->loop->inputs) {
    int output;
    Member *producer = fusion_producer(grouper->fusion, input->value, &output);
    if (producer && group_of(producer) == group) {
      OutputUse *use = &producer->uses[output];
      --*inputs;
      *outputs -= use->open_reads == 1 && !use->escapes;
      use->open_reads -= applies;
    } else if (is_shareable(member->loop, input) &&
               map_get(&grouper->group_inputs, input->value.ptr, (intptr_t)group) &&
               member->group->count == 1) {
      --*inputs;
    }
  }
}

static bool fits(const Target *target, const Group *group, bool on_host) {
  int operands = group->inputs + group->outputs;
  return group->nodes + group->inputs <= MAX_KERNEL_NODES &&
         operands <= operand_limit(target, group->space.rank) &&
         (on_host ||
          (int64_t)(operands + TEMPORARIES) * group->widest_value <= step_byte_limit(target));
}

// Returns whether the two pointwise groups can be one, and makes `joined` that.
static bool join_spaces(Grouper *grouper, const Member *member, const Group *group, Group *joined) {
  const Group *own = group_of(member);
  if (!space_refine(&grouper->job->arena, group->space, own->space, &joined->space))
    return false;
  joined->widest_operand = (int)max64(group->widest_operand, own->widest_operand);
  joined->widest_value = (int)max64(group->widest_value, own->widest_value);
  bool refines = joined->space.rank != group->space.rank || joined->space.rank != own->space.rank;
  joined->nodes += own->nodes;
  joined->inputs += own->inputs;
  joined->outputs += own->outputs;
  Group trial = *joined;
  count_savings(grouper, member, group, false, &trial.inputs, &trial.outputs);
  return (!refines || joined->space.rank + joined->widest_operand <= NPU_MAX_RANK) &&
         fits(limits_for(grouper->job, member->loop), &trial, member->loop->on_host);
}

static bool is_only_reader(const Grouper *grouper, const Member *member, const Group *group) {
  FOR_EACH (output, group->loop->outputs) {
    int number, reads = 0;
    const Member *producer = fusion_producer(grouper->fusion, output->value, &number);
    FOR_EACH (input, member->loop->inputs)
      reads += same(view_source(input->value), output->value);
    if (producer->uses[number].escapes || producer->uses[number].open_reads != reads)
      return false;
  }
  return true;
}

// The same where one of them reduces. A kernel's size is bounded, so building it each time is
// linear.
static bool join_stages(Grouper *grouper, const Member *member, const Group *group, Group *joined) {
  Sizes *sizes = &grouper->job->sizes;
  const Loop *own = group_of(member)->loop;
  const Loop *loop = joined->loop =
      grouper->fusion->phase == JOIN_STAGES
          ? loop_merge(sizes, group->loop, own, is_only_reader(grouper, member, group))
          : loop_merge_companions(sizes, group->loop, own);
  for (int i = 0; loop && i < loop->inputs.count + loop->outputs.count; i++)
    if (loop_operand(loop, i)->kind == ACCESS_ELEMENT &&
        !has_projecting_view(loop, loop_operand(loop, i)))
      return false;
  return loop && within_limits(limits_for(grouper->job, loop), loop);
}

// Tries to put the member's group into `group`, which keeps its position only if it is closed.
static bool join(Grouper *grouper, Member *member, Group *group) {
  Group *own = group_of(member), joined = *group;
  const Member *anchor = group->anchor;
  bool reduces = group->loop->reduced || own->loop->reduced;
  if (group == own || group->blocked_for == member - grouper->fusion->members)
    return false;
  // Whichever of the two moves must stay in its block, on its side, and between the same stores.
  if (!can_move(grouper->fusion, member, anchor) ||
      (group->reads_mutable && anchor->epoch != member->epoch) ||
      (own->reads_mutable && anchor->epoch != member->epoch && group->is_closed))
    return false;
  if (!(reduces ? join_stages : join_spaces)(grouper, member, group, &joined))
    return false;
  count_savings(grouper, member, group, true, &joined.inputs, &joined.outputs);
  joined.count += own->count;
  joined.cost += own->cost;
  joined.reads_mutable |= own->reads_mutable;
  joined.anchor = group->is_closed ? group->anchor : member;
  joined.last = own->last;
  group->last->next = own->first;
  *group = joined;
  own->parent = group;
  return true;
}

static bool is_near(const Grouper *grouper, const Member *member, const Group *group) {
  int64_t elements = loop_elements(member->loop);
  bool is_tiny = elements != DYNAMIC && elements <= TINY_ELEMENTS;
  return grouper->foreign_before[member - grouper->fusion->members] -
             grouper->foreign_before[position_of_group(grouper, group)] <=
         (is_tiny ? MOST_OPS_FOR_TINY_TO_CROSS : MOST_OPS_TO_CROSS);
}

static bool is_small(const Loop *loop) {
  int64_t elements = loop_elements(loop);
  return !loop->on_host && !loop->reduced && elements != DYNAMIC && elements <= SMALL_ELEMENTS;
}

typedef VEC(Member *) Members;

// Whether loops that share the input may go through it together.
static bool reads_whole(const Grouper *grouper, const Loop *loop, const Access *input) {
  if (grouper->fusion->phase != JOIN_STAGES)
    return !loop->reduced && is_flat(loop, input);
  return input->kind == ACCESS_ELEMENT && access_axes(input) == every_axis(loop);
}

// Producers, then siblings.
static Members find_neighbours(Grouper *grouper, Member *member) {
  Arena *arena = &grouper->job->arena;
  const Loop *loop = member->loop;
  Members found = {0};
  int output;
  FOR_EACH (input, loop->inputs) {
    Member *producer = fusion_producer(grouper->fusion, input->value, &output);
    if (!producer || !producer->group)
      continue;
    if ((grouper->fusion->phase == JOIN_STAGES ||
         reads_in_order(loop, input, producer->loop, output)) &&
        !is_mutable(&grouper->job->placement, input->value))
      PUSH(arena, found, producer);
    else
      group_of(producer)->blocked_for = (int)(member - grouper->fusion->members);
  }
  FOR_EACH (written, loop->outputs)
    close_producer(grouper, written->init, NULL);
  FOR_EACH (input, loop->inputs) {
    for (int back = 0; back < MOST_SIBLINGS && reads_whole(grouper, loop, input); back++) {
      Member *sibling = map_get(&grouper->last_reader, input->value.ptr, back);
      if (sibling && is_near(grouper, member, group_of(sibling)))
        PUSH(arena, found, sibling);
    }
  }
  return found;
}

static bool try_group(Grouper *grouper, Member *member, Group *group) {
  return (!group->is_closed || is_ready_in(grouper, member->loop, group)) &&
         join(grouper, member, group);
}

static bool try_neighbour(Grouper *grouper, Member *member, const Member *neighbour, bool closed) {
  Group *group = group_of(neighbour);
  bool reduces = group->loop->reduced || group_of(member)->loop->reduced;
  return group->is_closed == closed && reduces == (grouper->fusion->phase == JOIN_STAGES) &&
         try_group(grouper, member, group);
}

// One of the two must be little more than a copy, which costs the other no registers.
static void join_companion(Grouper *grouper, Member *member) {
  const Loop *loop = member->loop;
  MlirOperation taker = taker_of(loop);
  if (!taker.ptr)
    return;
  const Member *last = map_get(&grouper->last_for_taker, taker.ptr, companion_key(loop));
  map_put(&grouper->job->arena, &grouper->last_for_taker, taker.ptr, companion_key(loop), member);
  Group *group = last ? group_of(last) : NULL, *own = group_of(member);
  // A group of several pointwise loops has no loop yet, so it waits for the next round.
  if (group && own->count == 1 && (group->count == 1 || group->loop->reduced) &&
      min64(own->cost, group->cost) <= SMALL_COST && is_near(grouper, member, group) &&
      have_equal_extents(group->loop, loop))
    try_group(grouper, member, group);
}

static void note_reader(Grouper *grouper, MlirValue value, Member *member) {
  Arena *arena = &grouper->job->arena;
  const Member *last = map_get(&grouper->last_reader, value.ptr, 0);
  if (last && group_of(last) != group_of(member) && grouper->fusion->phase == JOIN_STAGES)
    map_put(arena, &grouper->last_reader, value.ptr, 1, last);
  map_put(arena, &grouper->last_reader, value.ptr, 0, member);
}

static void place_member(Grouper *grouper, Member *member) {
  const Loop *loop = member->loop;
  Arena *arena = &grouper->job->arena;
  Group *alone = new_group(grouper, member);
  Members neighbours = find_neighbours(grouper, member);
  FOR_EACH (neighbour, neighbours)
    try_neighbour(grouper, member, *neighbour, false);
  FOR_EACH (neighbour, neighbours)
    if (!alone->parent)
      try_neighbour(grouper, member, *neighbour, true);
  Member *stranger =
      is_small(loop) ? map_get(&grouper->last_of_size, grouper, loop_elements(loop)) : NULL;
  if (stranger && grouper->fusion->phase == JOIN_ANY_POINTWISE && !alone->parent &&
      !neighbours.count && is_near(grouper, member, group_of(stranger)) &&
      min64(alone->cost, group_of(stranger)->cost) <= SMALL_COST)
    try_neighbour(grouper, member, stranger, group_of(stranger)->is_closed);
  if (grouper->fusion->phase == JOIN_ANY_POINTWISE)
    join_companion(grouper, member);

  Group *group = group_of(member);
  group->is_closed |= member->is_measured;
  for (int i = 0; i < loop->rank; i++)
    close_producer(grouper, loop->sizes[i].value, group);
  FOR_EACH (input, loop->inputs) {
    close_producer(grouper, input->value, group);
    if (reads_whole(grouper, loop, input))
      note_reader(grouper, input->value, member);
    if (is_shareable(loop, input) && producer_group(grouper, input->value) != group)
      map_put(arena, &grouper->group_inputs, input->value.ptr, (intptr_t)group, member);
  }
  if (is_small(loop))
    map_put(arena, &grouper->last_of_size, grouper, loop_elements(loop), member);
}

static MlirWalkResult close_producers_of(MlirOperation op, void *grouper) {
  for (int i = 0; i < operand_count(op); i++)
    if (is_tensor(operand(op, i)))
      close_producer(grouper, operand(op, i), NULL);
  return MlirWalkResultAdvance;
}

static void choose_groups(Grouper *grouper) {
  Job *job = grouper->job;
  for (int i = 0, foreign = 0; i < job->steps.count; i++) {
    MlirOperation op = job->steps.items[i].op;
    Member *member = &grouper->fusion->members[i];
    grouper->foreign_before[i] = foreign;
    if (job->steps.items[i].is_checked || op_is(op, "cf.assert"))
      grouper->last_check = i;
    if (member->loop) {
      foreign += member->loop->reduced && grouper->fusion->phase != JOIN_STAGES;
      place_member(grouper, member);
    } else if (!member->uses && !is_tensor_view(op) && !is_dead(op)) {
      bool has_body = is_structured(op);
      foreign += has_body || (op_is(op, "npu.call") && glue_effects(op));
      if (has_body)
        mlirOperationWalk(op, close_producers_of, grouper, MlirWalkPreOrder);
      else
        close_producers_of(op, grouper);
    }
  }
}

void group_loops(Fusion *fusion) {
  Job *job = fusion->job;
  int count = job->steps.count, output;
  for (int i = 0; i < count; i++)
    for (int k = 0; fusion->members[i].loop && k < fusion->members[i].loop->inputs.count; k++) {
      Member *producer =
          fusion_producer(fusion, fusion->members[i].loop->inputs.items[k].value, &output);
      if (producer)
        producer->uses[output].open_reads++;
    }
  Grouper grouper = {.fusion = fusion,
                     .job = job,
                     .positions = NEW(&job->arena, int, count),
                     .foreign_before = NEW(&job->arena, int, count),
                     .last_check = -1};
  choose_groups(&grouper);
  write_groups(&grouper);
}
