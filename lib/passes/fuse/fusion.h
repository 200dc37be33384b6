// The state that the parts of --npu-fuse-pointwise share.
#ifndef NPU_PASSES_FUSE_FUSION_H
#define NPU_PASSES_FUSE_FUSION_H

#include "passes/job.h"

typedef struct Member Member;

typedef struct {
  bool escapes;   // Something other than a loop in its block needs it in memory.
  int open_reads; // Reads by loops outside its group.
} OutputUse;

// A loop on tensors, and what is known of its neighbours.
struct Member {
  Loop *loop;       // NULL for other steps, and once all its work has moved into its readers.
  int epoch;        // How many stores come before it.
  bool is_measured; // This round has added a read of a result's size, which no step stands for.
  OutputUse *uses;
  VEC(Member *) readers;
  struct Group *group;
  Member *next; // In its group.
};

// Loops that share nothing are joined last, so that they keep nothing from the reduction beside it.
typedef enum { JOIN_NEIGHBOURS, JOIN_STAGES, JOIN_ANY_POINTWISE } Phase;

typedef struct {
  Job *job;
  Member *members; // One for each step.
  Phase phase;
  bool changed;
} Fusion;

// The pass itself, which also says whether it changed anything.
bool fuse_loops(MlirOperation root, const Target *target, bool *any_changed);

// The live member whose output `value` is a view of, and that output's number; or NULL.
Member *fusion_producer(const Fusion *fusion, MlirValue value, int *output);
// Whether the input is the producer's output, element for element, in the order of memory.
bool reads_in_order(const Loop *loop, const Access *input, const Loop *producer, int output);
// Whether the work of `from` may be done where `to` is.
bool can_move(const Fusion *fusion, const Member *from, const Member *to);

// Points matmuls at the sources of their transposed operands. Returns whether there were any.
bool absorb_transposes(Job *job);
// Recomputes producers inside their readers, where that pays.
void recompute_producers(Fusion *fusion);
// Joins loops over the same elements, and writes all that changed.
void group_loops(Fusion *fusion);

#endif
