// Builds one loop for each group, and moves views so that every value is ready where it is read.
#include "passes/fuse/group.h"

#include "kernel/stages.h"

#include <stdlib.h>

static int position_of(const Grouper *grouper, MlirValue value) {
  int index = job_index(grouper->job, job_source(grouper->job, value));
  const Group *group = index < 0 ? NULL : group_of(&grouper->fusion->members[index]);
  return group ? position_of_group(grouper, group) : index < 0 ? -1 : grouper->positions[index];
}

// A view must follow a producer that moved down.
static void sink_views(Grouper *grouper) {
  for (int i = 0; i < grouper->job->steps.count; i++) {
    MlirOperation op = grouper->job->steps.items[i].op;
    grouper->positions[i] = i;
    if (!is_tensor_view(op) || block_of(operand(op, 0)).ptr != mlirOperationGetBlock(op).ptr)
      continue;
    int ready = position_of(grouper, operand(op, 0));
    if (ready <= i)
      continue;
    MlirOperation source = definition(operand(op, 0));
    mlirOperationMoveAfter(op,
                           is_tensor_view(source) ? source : grouper->job->steps.items[ready].op);
    grouper->positions[i] = ready;
    grouper->job->is_out_of_order = true;
  }
}

static void hoist_views(Grouper *grouper, MlirValue value, const Group *group) {
  MlirOperation op = value.ptr ? definition(value) : NO_OP;
  int position = position_of_group(grouper, group);
  if (!op.ptr || !can_hoist(op) || position_of(grouper, value) <= position ||
      mlirOperationGetBlock(op).ptr != mlirOperationGetBlock(group->anchor->loop->op).ptr)
    return;
  hoist_views(grouper, operand(op, 0), group);
  mlirOperationMoveBefore(op, group->anchor->loop->op);
  grouper->positions[job_index(grouper->job, job_step(grouper->job, op))] = position;
}

static int by_address(const void *a, const void *b) {
  const Member *x = *(Member *const *)a, *y = *(Member *const *)b;
  return (x > y) - (x < y);
}

// `nodes` gets, for each member, the node of each of its outputs.
static Loop *build_group(Grouper *grouper, const Group *group, int **nodes) {
  Arena *arena = &grouper->job->arena;
  Member **members = NEW(arena, Member *, group->count);
  MlirLocation *locations = NEW(arena, MlirLocation, group->count);
  int count = 0;
  for (Member *member = group->first; member; member = member->next)
    members[count++] = member;
  qsort((void *)members, (size_t)count, sizeof(Member *), by_address);
  Loop *fused = loop_new(arena, group->anchor->loop, group->space.rank, group->space.sizes);
  for (int m = 0; m < count; m++) {
    const Loop *loop = members[m]->loop;
    IndexMap counters = space_counters(arena, (Space){loop->rank, loop->sizes}, group->space);
    int *replaced = NEW(arena, int, loop->inputs.count), output;
    for (int i = 0; i < loop->inputs.count; i++) {
      const Member *producer =
          fusion_producer(grouper->fusion, loop->inputs.items[i].value, &output);
      replaced[i] = producer && group_of(producer) == group
                        ? nodes[producer - grouper->fusion->members][output]
                        : NO_NODE;
    }
    const int *renumbered = loop_absorb(fused, loop, counters, replaced);
    int *own = nodes[members[m] - grouper->fusion->members] = NEW(arena, int, loop->outputs.count);
    for (int i = 0; i < loop->outputs.count; i++) {
      own[i] = renumbered[loop->outputs.items[i].node];
      if (members[m]->uses[i].escapes || members[m]->uses[i].open_reads)
        loop_copy_output(fused, loop->outputs.items[i], counters, own[i]);
    }
    locations[m] = loop->location;
  }
  fused->location = mlirLocationFusedGet(mlirLocationGetContext(locations[0]), count, locations,
                                         mlirAttributeGetNull());
  return fused;
}

// The group's loop has an output for each result of each member.
static Loop *build_stages(Grouper *grouper, const Group *group) {
  Loop *loop = loop_clone(group->loop);
  loop->op = group->anchor->loop->op;
  int kept = 0, number;
  bool has_row_output = false;
  FOR_EACH (output, loop->outputs) {
    const Member *member = fusion_producer(grouper->fusion, output->value, &number);
    if (member->uses[number].escapes || member->uses[number].open_reads) {
      has_row_output |= is_per_row(loop, output);
      loop->outputs.items[kept++] = *output;
    }
  }
  loop->outputs.count = kept;
  loop = loop_compact(loop);
  if (!has_row_output && !loop_has_op(loop, OP_REDUCE))
    loop->reduced = 0;
  return loop;
}

static bool needs_writing(const Group *group) {
  const Member *member = group->first;
  bool unused_output = false;
  for (int i = 0; i < member->loop->outputs.count; i++)
    unused_output |= !member->uses[i].escapes && !member->uses[i].open_reads;
  return group->count > 1 || member->loop->is_stale || unused_output;
}

void write_groups(Grouper *grouper) {
  Job *job = grouper->job;
  int **nodes = NEW(&job->arena, int *, job->steps.count);
  VEC(Loop *) fused = {0};
  sink_views(grouper);
  for (int i = 0; i < job->steps.count; i++) {
    const Group *group = group_of(&grouper->fusion->members[i]);
    if (!group || position_of_group(grouper, group) != i || !needs_writing(group))
      continue;
    Loop *loop =
        group->loop->reduced ? build_stages(grouper, group) : build_group(grouper, group, nodes);
    FOR_EACH (input, loop->inputs)
      hoist_views(grouper, input->value, group);
    FOR_EACH (output, loop->outputs)
      hoist_views(grouper, output->init, group);
    if (loop->outputs.count)
      PUSH(&job->arena, fused, loop);
    grouper->fusion->changed = true;
  }
  for (int i = fused.count; i-- > 0;)
    job_replace(job, fused.items[i]);
}
