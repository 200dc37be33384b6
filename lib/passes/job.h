// One sweep of a pass: the ops under a root, with each pointwise or reducing op read as a loop.
//
// Nothing is erased until job_end. Replace loops from last to first: a loop names the old results
// of its producers, and replacing those later updates the new op too.
#ifndef NPU_PASSES_JOB_H
#define NPU_PASSES_JOB_H

#include "kernel/loop_read.h"
#include "kernel/loop_write.h"
#include "target/target.h"

typedef struct {
  MlirOperation op;
  Loop *loop;           // Null unless a loop can express the op.
  const char *obstacle; // Why a pointwise or reducing op has no loop.
  bool is_checked;      // This job put a check on sizes before it.
} Step;

typedef struct {
  Arena arena;
  MlirOperation root;
  const Target *target;
  Target host_limits; // The target, with room for as many operands as the CPU back end takes.
  Sizes sizes;
  Placement placement;
  VEC(Step) steps; // In order, parents first.
  Map step_of_op;
  bool is_out_of_order; // Some dead op comes before an op that it uses.
  Ops obsolete;         // Erased at the end although they have effects.
} Job;

// Runs `sweep` on the root, then erases what is dead. Graph ops are promoted first, and the checks
// on sizes and fill values are added, since rewriting a loop may drop what they follow from.
typedef bool Sweep(Job *job, void *state);
bool job_run(MlirOperation root, const Target *target, Sweep *sweep, void *state);
// The same, without adding or erasing anything.
bool job_inspect(MlirOperation root, const Target *target, Sweep *sweep, void *state);

// These give NULL for an op that is not a step, and for a block argument.
Step *job_step(const Job *job, MlirOperation op);
static inline Step *job_source(const Job *job, MlirValue value) {
  return job_step(job, definition(value));
}
static inline int job_index(const Job *job, const Step *step) {
  return step ? (int)(step - job->steps.items) : -1;
}

static inline const Target *limits_for(const Job *job, const Loop *loop) {
  return loop->on_host ? &job->host_limits : job->target;
}

bool reads_mutable(const Job *job, const Loop *loop);

// Writes the loop just before its op, and gives that op's users the new results.
void job_replace(Job *job, const Loop *loop);
void job_give_results(Job *job, const Loop *loop, const MlirValue *results);
// Writes graph ops, and arith or math ops on tensors, as linalg. Returns whether there were any.
bool write_stale_loops(Job *job);

// Promotes graph ops. `converts` also makes the conversions of their tensor operands explicit.
bool promote_types(MlirOperation root, bool converts);
// As host_ops, after promoting any graph ops.
bool promoted_host_ops(Arena *arena, MlirOperation root, Ops *ops);

#endif
