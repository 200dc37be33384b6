#include "backend/cpu/stage_plan.h"

#include "kernel/stages.h"
#include "ops/formula.h"

enum { NO_SLOT = -1, LEAST_KEPT_COST = 5 };

typedef struct {
  Arena *arena, scratch;
  const CpuKernel *kernel;
  const Body *body;
  Staging staging;
  int last_stage;  // It writes the outputs for each element, so an input stays whole until then.
  bool *is_stored; // For each node: a later phase reads it from a slot.
  int *slots;      // For each node that a phase has stored so far.
  bool rounds_to_bf16; // That takes less work where a NaN's payload is known.
  StagePlan *plan;
} Planner;

// One phase, while it is built.
typedef struct {
  Loop *loop;
  Ints inputs, outputs; // Their sources.
  int first_read;
  int *renumbered;
} Draft;

static bool picks_floats(Opcode combiner) {
  return combines_floats(combiner) && combiner != OP_ADDF && combiner != OP_MULF;
}

// Floats are picked as integers that are in the same order, with -0 below +0. A NaN is the largest
// or smallest integer, whichever makes it win or lose; both of those are the bits of a NaN.
static int flip_negatives(Body *body, int bits) {
  NpuType type = node_type(body, bits);
  int magnitude = body_leaf(body, OP_CONSTANT, type, reduction_identity(OP_MINSI, type));
  return formula_on_nodes(body, "a ^ a >> WIDTH - 1 & b", (int[]){bits, magnitude, NO_NODE});
}

// What is combined in a reduction's place: floats, or integers of at least 32 bits.
static int encode(Body *body, Opcode combiner, int value) {
  NpuType type = node_type(body, value);
  if (picks_floats(combiner)) {
    NpuType key = integer_type(TYPES[type].bits, false);
    bool nan_is_largest = combiner == OP_MAXIMUMF || combiner == OP_MINNUMF;
    int nan = body_leaf(body, OP_CONSTANT, key,
                        reduction_identity(nan_is_largest ? OP_MINSI : OP_MAXSI, key));
    return body_apply(body, OP_SELECT, body_compare(body, CMPF_UNO, value, value), nan,
                      flip_negatives(body, body_cast(body, OP_BITCAST, value, key)));
  }
  if (TYPES[type].bits >= 32)
    return value;
  return body_cast(body, combiner == OP_MAXSI || combiner == OP_MINSI ? OP_EXTSI : OP_EXTUI, value,
                   NPU_I32);
}

static int decode(Body *body, const Node *reduction, int total) {
  if (picks_floats((Opcode)reduction->detail))
    return body_cast(body, OP_BITCAST, flip_negatives(body, total), reduction->type);
  return body_cast(body, is_float(reduction->type) ? OP_TRUNCF : OP_TRUNCI, total, reduction->type);
}

static Slot total_of(Planner *planner, const Node *reduction) {
  Opcode combiner = (Opcode)reduction->detail;
  if (is_float(reduction->type) && !picks_floats(combiner))
    return (Slot){SLOT_TOTAL, NPU_F64, combiner, reduction_identity(combiner, NPU_F64)};
  Body body = {.arena = &planner->scratch};
  int start = encode(&body, combiner,
                     body_leaf(&body, OP_CONSTANT, reduction->type,
                               reduction_identity(combiner, reduction->type)));
  if (picks_floats(combiner))
    combiner = combiner == OP_MAXIMUMF || combiner == OP_MAXNUMF ? OP_MAXSI : OP_MINSI;
  return (Slot){SLOT_TOTAL, node_type(&body, start), combiner, node_at(&body, start)->detail};
}

static int add_slot(Planner *planner, int node, Slot slot) {
  PUSH(planner->arena, planner->plan->slots, slot);
  planner->slots[node] = planner->plan->slots.count - 1;
  return planner->kernel->stream_count + planner->slots[node];
}

static int add_input(Planner *planner, Draft *draft, int source, AccessKind kind, NpuType type) {
  for (int i = draft->first_read; i < draft->inputs.count; i++)
    if (draft->inputs.items[i] == source)
      return i;
  PUSH(&planner->scratch, draft->inputs, source);
  PUSH(&planner->scratch, draft->loop->inputs, (Access){.kind = kind, .type = type});
  return draft->inputs.count - 1;
}

static void add_output(Planner *planner, Draft *draft, int source, NpuType type, int node) {
  PUSH(&planner->scratch, draft->outputs, source);
  PUSH(&planner->scratch, draft->loop->outputs,
       (Access){.kind = ACCESS_ELEMENT, .type = type, .node = node});
}

// Adds a node to the phase, with all that it needs and that no earlier phase has stored.
static int bring(Planner *planner, Draft *draft, int n) {
  if (draft->renumbered[n] != NO_NODE)
    return draft->renumbered[n];
  Body *body = &draft->loop->body;
  Node node = *node_at(planner->body, n);
  if (planner->slots[n] != NO_SLOT) {
    Slot slot = planner->plan->slots.items[planner->slots[n]];
    int source = planner->kernel->stream_count + planner->slots[n];
    int read = body_leaf(body, OP_INPUT, slot.type,
                         (Bits)add_input(planner, draft, source, ACCESS_ELEMENT, slot.type));
    bool is_encoded = slot.kind == SLOT_TOTAL || slot.kind == SLOT_LENGTH;
    if (slot.kind == SLOT_ROW && slot.type == NPU_F32 && planner->rounds_to_bf16)
      read = formula_on_nodes(body, "a != a ? NAN : a", (int[]){read, NO_NODE, NO_NODE});
    return draft->renumbered[n] = is_encoded ? decode(body, &node, read) : read;
  }
  INVARIANT(node.op != OP_REDUCE, "a reduction ends before it is read");
  FOR_OPERANDS (i, &node)
    bring(planner, draft, node.operands[i]);
  if (node.op == OP_INPUT || node.op == OP_GATHER || node.op == OP_SUBSCRIPT) {
    const Access *input = &planner->kernel->loop->inputs.items[node.detail];
    node.detail = (Bits)add_input(planner, draft, (int)node.detail, input->kind, input->type);
  }
  return draft->renumbered[n] = body_import(body, node, draft->renumbered);
}

static Draft begin_phase(Planner *planner) {
  const Loop *whole = planner->kernel->loop;
  int count = planner->body->nodes.count;
  Draft draft = {loop_new(&planner->scratch, whole, whole->rank, whole->sizes),
                 .renumbered = NEW(&planner->scratch, int, count)};
  draft.loop->reduced = 0;
  for (int n = 0; n < count; n++)
    draft.renumbered[n] = NO_NODE;
  return draft;
}

static void end_phase(Planner *planner, const Draft *draft, Phase phase) {
  if (!draft->outputs.count)
    return;
  const CpuKernel *whole = planner->kernel;
  const CpuKernel *kernel = phase.kernel = cpu_kernel_create(planner->arena, draft->loop);
  int *sources = NEW(planner->arena, int, kernel->stream_count), inputs = draft->inputs.count;
  for (int s = 0; s < kernel->operand_count; s++)
    sources[s] = s < inputs ? draft->inputs.items[s] : draft->outputs.items[s - inputs];
  for (int s = kernel->operand_count; s < kernel->stream_count; s++)
    for (int i = whole->operand_count; i < whole->stream_count; i++)
      if (whole->counted[i - whole->operand_count] == kernel->counted[s - kernel->operand_count])
        sources[s] = i;
  phase.sources = sources;
  phase.first_read = draft->first_read;
  phase.first_total += inputs;
  PUSH(planner->arena, planner->plan->phases, phase);
}

static void write_outputs(Planner *planner, Draft *draft, bool per_row) {
  const Loop *loop = planner->kernel->loop;
  for (int s = loop->inputs.count; s < planner->kernel->operand_count; s++) {
    const Access *output = loop_operand(loop, s);
    if (is_per_row(loop, output) == per_row)
      add_output(planner, draft, s, output->type, bring(planner, draft, output->node));
  }
}

// A value for each row gets a slot once its stage has ended, if elements read it.
static void add_row_phase(Planner *planner, int after, bool writes_outputs) {
  Draft draft = begin_phase(planner);
  if (writes_outputs)
    write_outputs(planner, &draft, true);
  for (int n = 0; n < planner->body->nodes.count; n++)
    if (planner->is_stored[n] && !planner->staging.varies[n] &&
        planner->staging.after[n] == after) {
      int node = bring(planner, &draft, n);
      NpuType type = node_type(planner->body, n);
      add_output(planner, &draft, add_slot(planner, n, (Slot){SLOT_ROW, type}), type, node);
    }
  end_phase(planner, &draft, (Phase){.is_per_row = true, .first_total = draft.outputs.count});
}

static bool reduces_in(const Planner *planner, int n, int stage) {
  const Node *node = node_at(planner->body, n);
  return node->op == OP_REDUCE && planner->staging.after[n] == stage + 1 &&
         !counts_steps(planner->body, node);
}

// A stage that works in the cache would leave memory idle. So the stages after the first take turns
// to fetch the next block's inputs, and the one before the last fetches the lines that it will
// write.
static void add_prefetches(Planner *planner, Draft *draft, int stage) {
  const Loop *loop = planner->kernel->loop;
  for (int s = 0, turn = 0; planner->last_stage && s < planner->kernel->operand_count; s++) {
    const Access *access = loop_operand(loop, s);
    if (access_axes(access) != every_axis(loop))
      continue;
    int taker = s < loop->inputs.count ? 1 + turn++ % planner->last_stage : planner->last_stage - 1;
    if (taker == stage)
      draft->first_read = add_input(planner, draft, s, ACCESS_ELEMENT, access->type) + 1;
  }
}

static void add_element_phase(Planner *planner, int stage) {
  Draft draft = begin_phase(planner);
  add_prefetches(planner, &draft, stage);
  int count = planner->body->nodes.count;
  for (int n = 0; n < count; n++)
    if (reduces_in(planner, n, stage))
      bring(planner, &draft, node_at(planner->body, n)->operands[0]);
  if (stage == planner->last_stage)
    write_outputs(planner, &draft, false);
  for (int n = 0; n < count; n++)
    if (planner->is_stored[n] && planner->slots[n] == NO_SLOT && draft.renumbered[n] != NO_NODE) {
      NpuType type = node_type(planner->body, n);
      add_output(planner, &draft, add_slot(planner, n, (Slot){SLOT_KEPT, type}), type,
                 draft.renumbered[n]);
    }
  Phase phase = {.first_total = draft.outputs.count};
  for (int n = 0; n < count; n++) {
    if (!reduces_in(planner, n, stage))
      continue;
    const Node *reduction = node_at(planner->body, n);
    Body *body = &draft.loop->body;
    Slot total = total_of(planner, reduction);
    int step = encode(body, (Opcode)reduction->detail, draft.renumbered[reduction->operands[0]]);
    add_output(planner, &draft, add_slot(planner, n, total), total.type,
               body_reduce(body, total.combiner, step));
    phase.sums_floats |= is_float(total.type);
  }
  end_phase(planner, &draft, phase);
}

// Cycles to compute each element's value from the operands and the slots.
static const int *find_costs(Planner *planner) {
  int *costs = NEW(&planner->scratch, int, planner->body->nodes.count);
  for (int n = 0; n < planner->body->nodes.count; n++) {
    const Node *node = node_at(planner->body, n);
    if (!planner->staging.varies[n])
      continue;
    int cost = planner->is_stored[n] || node->op == OP_INPUT ? 1 : SCALAR_OPS[node->op].cost;
    FOR_OPERANDS (i, node)
      cost += planner->is_stored[n] ? 0 : costs[node->operands[i]];
    costs[n] = (int)min64(cost, LEAST_KEPT_COST);
  }
  return costs;
}

// Its operand takes less memory, and says that rounding it again changes nothing.
static bool widens_element(const Planner *planner, int n) {
  return node_at(planner->body, n)->op == OP_EXTF && planner->staging.varies[n];
}

// Walks back from what a stage computes, and stops at what is better read from a slot.
static void choose_stored(Planner *planner, int stage, bool keeps, bool *was_computed) {
  const Loop *loop = planner->kernel->loop;
  int count = planner->body->nodes.count;
  bool *needed = NEW(&planner->scratch, bool, count);
  const int *costs = find_costs(planner);
  for (int n = 0; n < count; n++)
    if (reduces_in(planner, n, stage))
      needed[node_at(planner->body, n)->operands[0]] = true;
  FOR_EACH (output, loop->outputs)
    needed[output->node] |= stage == planner->last_stage && !is_per_row(loop, output);
  for (int n = count; n-- > 0;) {
    const Node *node = node_at(planner->body, n);
    if (!needed[n])
      continue;
    bool is_worth_it = planner->staging.varies[n]
                           ? keeps && was_computed[n] && costs[n] >= LEAST_KEPT_COST
                           : planner->staging.after[n] > 0;
    planner->is_stored[n] |= is_worth_it && node->op != OP_SUBSCRIPT && !widens_element(planner, n);
    was_computed[n] = true;
    FOR_OPERANDS (i, node)
      needed[node->operands[i]] |= !planner->is_stored[n];
  }
}

StagePlan *stage_plan_create(Arena *arena, const CpuKernel *kernel, bool keeps) {
  const Loop *loop = kernel->loop;
  int count = loop->body.nodes.count;
  Planner planner = {
      .arena = arena, .kernel = kernel, .body = &loop->body, .plan = NEW(arena, StagePlan, 1)};
  planner.staging = loop_staging(&planner.scratch, loop);
  planner.is_stored = NEW(&planner.scratch, bool, count);
  planner.slots = NEW(&planner.scratch, int, count);
  planner.last_stage = (int)max64(planner.staging.count - 1, 0);
  FOR_EACH (output, loop->outputs)
    if (!is_per_row(loop, output))
      planner.last_stage = (int)max64(planner.last_stage, planner.staging.after[output->node]);
  for (int n = 0; n < count; n++) {
    const Node *node = node_at(&loop->body, n);
    planner.slots[n] = NO_SLOT;
    planner.rounds_to_bf16 |= node->op == OP_TRUNCF && node->type == NPU_BF16;
    if (node->op == OP_REDUCE && counts_steps(&loop->body, node))
      add_slot(&planner, n, (Slot){SLOT_LENGTH, NPU_I64});
  }
  bool *was_computed = NEW(&planner.scratch, bool, count);
  for (int stage = 0; stage <= planner.last_stage; stage++)
    choose_stored(&planner, stage, keeps, was_computed);
  for (int stage = 0; stage <= planner.last_stage; stage++) {
    add_element_phase(&planner, stage);
    add_row_phase(&planner, stage + 1, stage == planner.last_stage);
  }
  arena_free(&planner.scratch);
  return planner.plan;
}

void stage_plan_destroy(StagePlan *plan) {
  FOR_EACH (phase, plan->phases)
    cpu_kernel_destroy(phase->kernel);
}
