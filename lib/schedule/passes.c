#include "schedule/passes.h"

bool is_reduction(const Passes *passes, int node) {
  const Body *body = &passes->loop->body;
  return passes->needed[node] && node_at(body, node)->op == OP_REDUCE &&
         !counts_steps(body, node_at(body, node));
}

static const Node *operand_of(const Body *body, const Node *node, int i) {
  return node_at(body, node->operands[i]);
}

static bool picks(const Body *body, int n, Opcode combiner, int x) {
  const Node *node = node_at(body, n);
  return node->op == OP_REDUCE && node->detail == combiner && node->operands[0] == x;
}

// sum(exp(x - m)), where m is the largest x, or a constant in place of that if it is infinite.
static Follower as_sum_of_exponentials(const Passes *passes, const Node *sum) {
  const Body *body = &passes->loop->body;
  const Node *power = operand_of(body, sum, 0);
  if (sum->detail != OP_ADDF || sum->type != NPU_F32 || power->op != OP_EXP ||
      operand_of(body, power, 0)->op != OP_SUBF)
    return (Follower){NO_NODE};
  int x = operand_of(body, power, 0)->operands[0], shift = operand_of(body, power, 0)->operands[1];
  int leader = node_at(body, shift)->op == OP_SELECT ? node_at(body, shift)->operands[2] : shift;
  bool follows = picks(body, leader, OP_MAXIMUMF, x) && !passes->staging.varies[shift] &&
                 passes->staging.after[shift] == passes->staging.after[leader] &&
                 (leader == shift || is_constant(body, node_at(body, shift)->operands[1]));
  return (Follower){follows ? leader : NO_NODE, NO_NODE, shift};
}

static bool compares(const Node *node, int predicate, int x) {
  return node->op == OP_CMPF && (int)node->detail == predicate && node->operands[0] == x;
}

// amin(x == m | x != x ? position : the identity), where m is the largest or the smallest x.
static Follower as_position(const Passes *passes, const Node *least) {
  const Body *body = &passes->loop->body;
  const Node *choice = operand_of(body, least, 0);
  if (least->detail != OP_MINSI || choice->op != OP_SELECT ||
      operand_of(body, choice, 0)->op != OP_ORI)
    return (Follower){NO_NODE};
  const Node *either = operand_of(body, choice, 0), *otherwise = operand_of(body, choice, 2);
  const Node *equal = operand_of(body, either, 0), *is_nan = operand_of(body, either, 1);
  int x = equal->operands[0], leader = equal->operands[1], position = choice->operands[1];
  bool follows = compares(equal, CMPF_OEQ, x) && compares(is_nan, CMPF_UNE, x) &&
                 is_nan->operands[1] == x && !passes->staging.after[position] &&
                 (picks(body, leader, OP_MAXIMUMF, x) || picks(body, leader, OP_MINIMUMF, x)) &&
                 otherwise->op == OP_CONSTANT &&
                 otherwise->detail == reduction_identity(OP_MINSI, least->type);
  return (Follower){follows ? leader : NO_NODE, position, leader};
}

// A follower ends with its leader, so all that reads it comes a pass earlier too.
static void find_followers(Passes *passes) {
  const Body *body = &passes->loop->body;
  int *after = passes->staging.after;
  for (int n = 0; n < body->nodes.count; n++) {
    const Node *node = node_at(body, n);
    after[n] = 0;
    FOR_OPERANDS (i, node)
      after[n] = (int)max64(after[n], after[node->operands[i]]);
    if (node->op != OP_REDUCE)
      continue;
    passes->followers[n] =
        (is_float(node->type) ? as_sum_of_exponentials : as_position)(passes, node);
    after[n] += !is_follower(passes, n);
  }
}

Passes passes_of(Arena *arena, const Loop *loop, bool may_follow) {
  Passes passes = {loop, loop_staging(arena, loop), needed_nodes(arena, loop),
                   NEW(arena, Follower, loop->body.nodes.count)};
  for (int n = 0; n < loop->body.nodes.count; n++)
    passes.followers[n].leader = NO_NODE;
  if (may_follow)
    find_followers(&passes);
  for (int n = 0; n < loop->body.nodes.count; n++)
    if (is_reduction(&passes, n))
      passes.count = (int)max64(passes.count, passes.staging.after[n]);
  // In the last pass, since an output may lie over an input.
  FOR_EACH (output, loop->outputs)
    if (!is_per_row(loop, output))
      passes.storing = passes.count =
          (int)max64(passes.count, passes.staging.after[output->node] + 1);
  return passes;
}

// Marks what the marked nodes need, as far as the reductions.
static const bool *with_operands(const Passes *passes, bool *marked) {
  const Body *body = &passes->loop->body;
  for (int n = body->nodes.count; n-- > 0;)
    if (marked[n] && is_follower(passes, n))
      marked[passes->followers[n].goal] = true;
    else if (marked[n] && node_at(body, n)->op != OP_REDUCE)
      FOR_OPERANDS (i, node_at(body, n))
        marked[node_at(body, n)->operands[i]] = true;
  return marked;
}

const bool *nodes_of_value(Arena *arena, const Passes *passes, int node) {
  bool *marked = NEW(arena, bool, passes->loop->body.nodes.count);
  marked[node] = true;
  return with_operands(passes, marked);
}

const bool *nodes_of_pass(Arena *arena, const Passes *passes, int pass) {
  const Loop *loop = passes->loop;
  bool *marked = NEW(arena, bool, loop->body.nodes.count);
  FOR_EACH (output, loop->outputs)
    marked[output->node] |= pass == passes->storing && !is_per_row(loop, output);
  for (int n = 0; n < loop->body.nodes.count; n++) {
    int step =
        is_follower(passes, n) ? passes->followers[n].step : node_at(&loop->body, n)->operands[0];
    if (reduces_in(passes, n, pass) && step != NO_NODE)
      marked[step] = true;
  }
  return with_operands(passes, marked);
}

const bool *nodes_of_row_outputs(Arena *arena, const Passes *passes) {
  const Loop *loop = passes->loop;
  bool *marked = NEW(arena, bool, loop->body.nodes.count);
  FOR_EACH (output, loop->outputs)
    marked[output->node] |= is_per_row(loop, output);
  return with_operands(passes, marked);
}
