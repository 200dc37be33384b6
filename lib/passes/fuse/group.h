// The groups that group.c chooses and group_write.c builds.
#ifndef NPU_PASSES_FUSE_GROUP_H
#define NPU_PASSES_FUSE_GROUP_H

#include "analysis/views.h"
#include "passes/fuse/fusion.h"
#include "passes/fuse/space.h"

typedef struct Group {
  struct Group *parent; // Set once it has joined another.
  Member *first, *last, *anchor;
  Space space;
  const Loop *loop; // All its work, if it reduces or has one member.
  bool is_closed, reads_mutable;
  int count, nodes, cost, inputs, outputs, widest_operand, widest_value;
  int blocked_for; // The last step that read it in a way that cannot be fused.
} Group;

typedef struct {
  Fusion *fusion;
  Job *job;
  int *positions;      // For each view: the step that it now follows.
  int *foreign_before; // How many matmuls, reductions and the like come before each step.
  int last_check;
  Map last_reader, last_of_size, last_for_taker, group_inputs;
} Grouper;

static inline Group *group_of(const Member *member) {
  Group *root = member->group;
  while (root && root->parent)
    root = root->parent;
  for (Group *at = member->group, *next; at != root; at = next) {
    next = at->parent;
    at->parent = root;
  }
  return root;
}

static inline int position_of_group(const Grouper *grouper, const Group *group) {
  return (int)(group->anchor - grouper->fusion->members);
}

static inline bool can_hoist(MlirOperation op) {
  return is_tensor_view(op) && operand_count(op) == 1;
}

void write_groups(Grouper *grouper);

#endif
