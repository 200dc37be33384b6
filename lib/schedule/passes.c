#include "schedule/passes.h"

bool is_reduction(const Passes *passes, int node) {
  const Body *body = &passes->loop->body;
  return passes->needed[node] && node_at(body, node)->op == OP_REDUCE &&
         !counts_steps(body, node_at(body, node));
}

Passes passes_of(Arena *arena, const Loop *loop) {
  Passes passes = {loop, loop_staging(arena, loop), needed_nodes(arena, loop)};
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
static const bool *with_operands(const Body *body, bool *marked) {
  for (int n = body->nodes.count; n-- > 0;)
    if (marked[n] && node_at(body, n)->op != OP_REDUCE)
      FOR_OPERANDS (i, node_at(body, n))
        marked[node_at(body, n)->operands[i]] = true;
  return marked;
}

const bool *nodes_of_pass(Arena *arena, const Passes *passes, int pass) {
  const Loop *loop = passes->loop;
  bool *marked = NEW(arena, bool, loop->body.nodes.count);
  FOR_EACH (output, loop->outputs)
    marked[output->node] |= pass == passes->storing && !is_per_row(loop, output);
  for (int n = 0; n < loop->body.nodes.count; n++)
    if (reduces_in(passes, n, pass))
      marked[node_at(&loop->body, n)->operands[0]] = true;
  return with_operands(&loop->body, marked);
}

const bool *nodes_of_row_outputs(Arena *arena, const Passes *passes) {
  const Loop *loop = passes->loop;
  bool *marked = NEW(arena, bool, loop->body.nodes.count);
  FOR_EACH (output, loop->outputs)
    marked[output->node] |= is_per_row(loop, output);
  return with_operands(&loop->body, marked);
}
