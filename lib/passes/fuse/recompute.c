// Moves a producer into loops that read it through a broadcast, transpose, slice or reshape.
#include "analysis/views.h"
#include "kernel/fit.h"
#include "kernel/inline.h"
#include "kernel/stages.h"
#include "passes/fuse/fusion.h"

// Costs are in cycles for one vector, times elements.
enum {
  LAUNCH_COST = 1 << 15,
  MEMORY_COST = 16,      // To write an element and read it back.
  TYPICAL_SIZE = 1 << 9, // Stands in for a `?`.
  MOST_READS = 4,
  // What a reduction's operand may cost, to be computed in each of its readers.
  MOST_CHEAP_COST = 8,
  MOST_CHEAP_READS = 8,
  MOST_TRIVIAL_COST = 2,
};

static double estimated_elements(const Loop *loop) {
  double count = 1;
  for (int i = 0; i < loop->rank; i++)
    count *= loop->sizes[i].constant == DYNAMIC ? TYPICAL_SIZE : (double)loop->sizes[i].constant;
  return count;
}

// Fills, copies, broadcasts and transposes.
static bool only_moves_data(const Loop *loop) {
  return loop->inputs.count <= 1 && loop->outputs.count == 1 && loop->body.nodes.count == 1;
}

static bool reads(const Access *input, const Loop *producer) {
  return definition(view_source(input->value)).ptr == producer->op.ptr;
}

static bool is_cheaper_than_memory(const Loop *loop) {
  int streams = 0;
  FOR_EACH (input, loop->inputs)
    streams += input->kind != ACCESS_SCALAR && access_axes(input) == every_axis(loop);
  return streams <= 1 && loop_cost(loop) <= MOST_CHEAP_COST;
}

// A GPU, which takes any number of blocks, does much more work in the time of one launch. That
// counts only once each reduction has joined its neighbours, which costs nothing.
static double launch_cost(const Fusion *fusion, const Loop *loop) {
  const Target *target = fusion->job->target;
  bool is_wide = !loop->on_host && target->max_blocks >= INT32_MAX;
  return LAUNCH_COST *
         (is_wide && fusion->phase == JOIN_ANY_POINTWISE ? 4 * (double)target->cores : 1);
}

static bool pays(const Fusion *fusion, const Member *producer) {
  const Loop *loop = producer->loop;
  double evaluations = 0, elements = estimated_elements(loop);
  int count = 0;
  bool all_in_order = true, feeds_reduction = false;
  FOR_EACH (reader, producer->readers)
    FOR_EACH (input, (*reader)->loop->inputs) {
      if (!reads(input, loop))
        continue;
      int output = (int)mlirOpResultGetResultNumber(view_source(input->value));
      all_in_order &= reads_in_order((*reader)->loop, input, loop, output);
      evaluations += estimated_elements((*reader)->loop);
      feeds_reduction |= (*reader)->loop->reduced != 0;
      count++;
    }
  // Reductions along different axes are never one kernel, so what they share would go to memory.
  if (feeds_reduction && all_in_order)
    return count == 1 || (count <= MOST_CHEAP_READS && is_cheaper_than_memory(loop));
  // Such as the cast of a norm's weights, which hides behind the reads of the rows.
  if (feeds_reduction && loop->inputs.count <= 1 && loop_cost(loop) <= MOST_TRIVIAL_COST)
    return count <= MOST_READS;
  int cost = loop_cost(loop) + (int)max64(loop->inputs.count - 1, 0);
  // Grouping takes what is read in order, and computes nothing twice.
  return !all_in_order && count <= MOST_READS &&
         (evaluations - elements) * cost <= launch_cost(fusion, loop) + elements * MEMORY_COST;
}

static Loop *inlined(Fusion *fusion, const Member *producer, const Member *reader) {
  Job *job = fusion->job;
  if (!can_move(fusion, producer, reader))
    return NULL;
  FOR_EACH (input, reader->loop->inputs)
    if (input->kind == ACCESS_TABLE && reads(input, producer->loop))
      return NULL;
  Loop *loop = loop_inline(&job->sizes, reader->loop, producer->loop);
  if (!loop || !within_limits(limits_for(job, loop), loop))
    return NULL;
  FOR_EACH (input, loop->inputs)
    if (input->kind == ACCESS_ELEMENT && !has_projecting_view(loop, input))
      return NULL;
  MlirLocation both[] = {reader->loop->location, producer->loop->location};
  loop->location =
      mlirLocationFusedGet(mlirLocationGetContext(both[0]), 2, both, mlirAttributeGetNull());
  return loop;
}

static void commit(Fusion *fusion, const Member *producer, Member *reader, Loop *loop) {
  reader->loop = loop;
  int output;
  FOR_EACH (input, producer->loop->inputs) {
    Member *source = fusion_producer(fusion, input->value, &output);
    if (source)
      PUSH(&fusion->job->arena, source->readers, reader);
  }
}

// Leaves each live reader in the list once.
static void tidy_readers(Fusion *fusion, Member *producer, const Member **last_seen_by) {
  int kept = 0;
  FOR_EACH (reader, producer->readers) {
    const Member **seen = &last_seen_by[*reader - fusion->members];
    if ((*reader)->loop && *seen != producer)
      producer->readers.items[kept++] = *reader;
    *seen = producer;
  }
  producer->readers.count = kept;
}

// Such a copy will be written by the loop that computes its source. Readers that went past it would
// have that loop computed again.
static bool copies_fresh_result(const Fusion *fusion, const Loop *copy) {
  int output;
  const Access *input = copy->inputs.items;
  const Member *source = copy->inputs.count ? fusion_producer(fusion, input->value, &output) : NULL;
  return source && !only_moves_data(source->loop) &&
         reads_in_order(copy, input, source->loop, output);
}

// Returns whether the producer has no readers left.
static bool recompute(Fusion *fusion, Member *producer, bool escapes) {
  int count = producer->readers.count, moved = 0;
  bool is_free =
      only_moves_data(producer->loop) && !(escapes && copies_fresh_result(fusion, producer->loop));
  if (!count || (!is_free && (escapes || !pays(fusion, producer))))
    return !count;
  Loop **loops = NEW(&fusion->job->arena, Loop *, count);
  for (int i = 0; i < count; i++)
    moved += (loops[i] = inlined(fusion, producer, producer->readers.items[i])) != NULL;
  for (int i = 0; i < count && (is_free || moved == count); i++)
    if (loops[i])
      commit(fusion, producer, producer->readers.items[i], loops[i]);
  return moved == count;
}

void recompute_producers(Fusion *fusion) {
  Job *job = fusion->job;
  const Member **last_seen_by = NEW(&job->arena, const Member *, job->steps.count);
  for (int i = job->steps.count; i-- > 0;) {
    Member *producer = &fusion->members[i];
    if (!producer->loop || producer->loop->reduced)
      continue;
    bool escapes = false, can_change = false;
    for (int k = 0; k < producer->loop->outputs.count; k++) {
      escapes |= producer->uses[k].escapes;
      can_change |= is_mutable(&job->placement, producer->loop->outputs.items[k].value);
    }
    tidy_readers(fusion, producer, last_seen_by);
    if (!can_change && recompute(fusion, producer, escapes) && !escapes)
      producer->loop = NULL;
  }
}
