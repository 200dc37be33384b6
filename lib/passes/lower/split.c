// Cuts a body into runs of ops. A value that a later run needs goes through a new tensor.
#include "passes/lower/split.h"

#include "kernel/fit.h"

// One op to compute, or one output to write.
typedef struct {
  int node, output;
} Task;

typedef struct {
  Job *job;
  const Loop *loop;
  IndexMap counters;
  const int64_t *shape;
  VEC(Task) tasks;
  int *last_task;     // For each node: the last task that needs it.
  MlirValue *spilled; // For each node of an earlier run.
  int *renumbered;
  const Loop **seen_in;
} Splitter;

// These cost nothing to repeat, or cannot be stored.
static bool is_repeated(const Node *node) {
  return node->op == OP_INDEX || node->op >= OP_SUBSCRIPT;
}

static void note_need(Splitter *splitter, int n) {
  const Node *node = node_at(&splitter->loop->body, n);
  splitter->last_task[n] = splitter->tasks.count;
  if (node->op == OP_SUBSCRIPT)
    FOR_OPERANDS (i, node)
      note_need(splitter, node->operands[i]);
}

static void list_tasks(Splitter *splitter) {
  const Loop *loop = splitter->loop;
  for (int n = 0; n < loop->body.nodes.count; n++) {
    const Node *node = node_at(&loop->body, n);
    if (!is_repeated(node)) {
      FOR_OPERANDS (i, node)
        note_need(splitter, node->operands[i]);
      PUSH(&splitter->job->arena, splitter->tasks, (Task){n, -1});
    }
    for (int i = 0; i < loop->outputs.count; i++)
      if (loop->outputs.items[i].node == n) {
        note_need(splitter, n);
        PUSH(&splitter->job->arena, splitter->tasks, (Task){n, i});
      }
  }
}

static Access temporary(const Splitter *splitter, int n) {
  return (Access){.value = splitter->spilled[n],
                  .kind = ACCESS_ELEMENT,
                  .type = node_type(&splitter->loop->body, n),
                  .map = splitter->counters,
                  .shape = splitter->shape};
}

static int bring(Splitter *splitter, Loop *piece, int n) {
  if (splitter->seen_in[n] == piece)
    return splitter->renumbered[n];
  splitter->seen_in[n] = piece;
  if (splitter->spilled[n].ptr)
    return splitter->renumbered[n] = loop_read_input(piece, temporary(splitter, n));
  FOR_OPERANDS (i, node_at(&splitter->loop->body, n))
    bring(splitter, piece, node_at(&splitter->loop->body, n)->operands[i]);
  return splitter->renumbered[n] =
             loop_import(piece, splitter->loop, n, splitter->counters, splitter->renumbered);
}

static bool gives_output(const Splitter *splitter, Task task, int end) {
  return task.output >= 0 || splitter->last_task[task.node] >= end;
}

static Loop *build_piece(Splitter *splitter, int start, int end) {
  const Loop *loop = splitter->loop;
  Loop *piece = loop_new(&splitter->job->arena, loop, loop->rank, loop->sizes);
  for (int i = start; i < end; i++) {
    Task task = splitter->tasks.items[i];
    int node = bring(splitter, piece, task.node);
    if (gives_output(splitter, task, end))
      loop_copy_output(piece,
                       task.output >= 0 ? loop->outputs.items[task.output]
                                        : temporary(splitter, task.node),
                       splitter->counters, node);
  }
  return piece;
}

void split_loop(Job *job, const Loop *loop) {
  Arena *arena = &job->arena;
  int nodes = loop->body.nodes.count;
  int64_t *shape = NEW(arena, int64_t, loop->rank);
  for (int i = 0; i < loop->rank; i++)
    shape[i] = loop->sizes[i].constant;
  Splitter splitter = {.job = job,
                       .loop = loop,
                       .counters = index_map_identity(arena, loop->rank),
                       .shape = shape,
                       .last_task = NEW(arena, int, nodes),
                       .spilled = NEW(arena, MlirValue, nodes),
                       .renumbered = NEW(arena, int, nodes),
                       .seen_in = NEW(arena, const Loop *, nodes)};
  list_tasks(&splitter);
  Builder builder = builder_before(loop->op);
  MlirValue *results = NEW(arena, MlirValue, loop->outputs.count);
  for (int start = 0, length = MAX_KERNEL_NODES; start < splitter.tasks.count; start += length) {
    length = (int)min64(min64(2 * (int64_t)length, MAX_KERNEL_NODES), splitter.tasks.count - start);
    Loop *piece = build_piece(&splitter, start, start + length);
    while (length > 1 && !within_limits(limits_for(job, loop), piece)) {
      length -= (length + 3) / 4;
      piece = build_piece(&splitter, start, start + length);
    }
    const MlirValue *written = loop_write(&job->sizes, &builder, piece);
    for (int i = start; i < start + length; i++) {
      Task task = splitter.tasks.items[i];
      if (gives_output(&splitter, task, start + length))
        *(task.output >= 0 ? &results[task.output] : &splitter.spilled[task.node]) = *written++;
    }
  }
  job_give_results(job, loop, results);
}
