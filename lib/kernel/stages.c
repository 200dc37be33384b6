#include "kernel/stages.h"

Staging loop_staging(Arena *arena, const Loop *loop) {
  int count = loop->body.nodes.count;
  Staging staging = {NEW(arena, bool, count), NEW(arena, int, count), 0};
  for (int n = 0; n < count; n++) {
    const Node *node = node_at(&loop->body, n);
    if (node->op == OP_INPUT)
      staging.varies[n] = !is_per_row(loop, &loop->inputs.items[node->detail]);
    else if (node->op == OP_INDEX)
      staging.varies[n] = is_reduced(loop, (int)node->detail);
    FOR_OPERANDS (i, node) {
      staging.varies[n] |= staging.varies[node->operands[i]];
      staging.after[n] = (int)max64(staging.after[n], staging.after[node->operands[i]]);
    }
    if (node->op == OP_REDUCE) {
      staging.varies[n] = false;
      staging.count = (int)max64(staging.count, ++staging.after[n]);
    }
  }
  return staging;
}

bool stores_elements(const Loop *loop) {
  FOR_EACH (output, loop->outputs)
    if (!is_per_row(loop, output))
      return true;
  return false;
}

Extent loop_extent(const Loop *loop, int axis) {
  for (int i = 0; i < loop->inputs.count + loop->outputs.count; i++)
    for (int dim = 0; dim < loop_operand(loop, i)->map.rows; dim++)
      if (row_counter(loop_operand(loop, i)->map, dim) == axis)
        return (Extent){i, dim};
  return (Extent){-1, -1};
}

static bool lacks_extent(const Loop *loop, int axis) {
  return loop->sizes[axis].constant == DYNAMIC && loop_extent(loop, axis).operand < 0;
}

bool has_extents(const Loop *loop) {
  for (int axis = 0; axis < loop->rank; axis++)
    if (is_reduced(loop, axis) && loop->sizes[axis].constant == DYNAMIC &&
        (unsigned)loop_extent(loop, axis).operand >= (unsigned)loop->inputs.count)
      return false;
  return true;
}

void keep_extents(Loop *copy, const Loop *from) {
  for (int axis = 0; axis < copy->rank; axis++) {
    int source =
        is_reduced(copy, axis) && lacks_extent(copy, axis) ? loop_extent(from, axis).operand : -1;
    if (source >= 0)
      loop_add_input(copy, *loop_operand(from, source));
  }
}

bool counts_steps(const Body *body, const Node *reduction) {
  const Node *step = node_at(body, reduction->operands[0]);
  return reduction->detail == OP_ADDI && step->op == OP_CONSTANT && step->detail == 1;
}
