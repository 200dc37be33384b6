#include "kernel/loop.h"

#include "kernel/stages.h"

IndexMap index_map_new(Arena *arena, int rows, int axes) {
  return (IndexMap){rows, axes, NEW(arena, int64_t, rows *(axes + 1))};
}

IndexMap index_map_identity(Arena *arena, int axes) {
  IndexMap map = index_map_new(arena, axes, axes);
  for (int i = 0; i < axes; i++)
    map_row(map, i)[1 + i] = 1;
  return map;
}

IndexMap index_map_split(Arena *arena, int axes, int axis, int64_t inner) {
  IndexMap counters = index_map_new(arena, axes, axes + 1);
  for (int i = 0; i < axes; i++)
    map_row(counters, i)[1 + i + (i >= axis)] = 1;
  map_row(counters, axis)[1 + axis] = inner;
  return counters;
}

IndexMap index_map_compose(Arena *arena, IndexMap outer, IndexMap inner) {
  IndexMap map = index_map_new(arena, outer.rows, inner.axes);
  for (int row = 0; row < outer.rows; row++) {
    const int64_t *from = map_row(outer, row);
    int64_t *to = map_row(map, row);
    to[0] = from[0];
    for (int counter = 0; counter < outer.axes; counter++)
      for (int i = 0; from[1 + counter] && i <= inner.axes; i++)
        to[i] += from[1 + counter] * map_row(inner, counter)[i];
  }
  return map;
}

static size_t map_bytes(IndexMap map) {
  return sizeof(int64_t) * (size_t)map.rows * (size_t)(map.axes + 1);
}

bool index_map_equal(IndexMap a, IndexMap b) {
  return a.rows == b.rows &&
         (!a.rows || (a.axes == b.axes && !memcmp(a.entries, b.entries, map_bytes(a))));
}

int row_terms(IndexMap map, int row, int axes[NPU_MAX_RANK]) {
  const int64_t *scales = map_row(map, row) + 1;
  int count = 0;
  for (int counter = 0; counter < map.axes; counter++) {
    if (!scales[counter])
      continue;
    int at = count++;
    for (; at > 0 && scales[axes[at - 1]] < scales[counter]; at--)
      axes[at] = axes[at - 1];
    axes[at] = counter;
  }
  return count;
}

unsigned axes_through(IndexMap map, unsigned rows) {
  unsigned axes = 0;
  for (int row = 0; row < map.rows; row++)
    for (int axis = 0; rows & 1U << row && axis < map.axes; axis++)
      axes |= map_row(map, row)[1 + axis] ? 1U << axis : 0;
  return axes;
}

int row_counter(IndexMap map, int row) {
  const int64_t *entries = map_row(map, row);
  int found = -1;
  for (int counter = 0; counter < map.axes; counter++) {
    if (!entries[1 + counter])
      continue;
    if (found >= 0 || entries[1 + counter] != 1)
      return -1;
    found = counter;
  }
  return entries[0] ? -1 : found;
}

Loop *loop_new(Arena *arena, const Loop *like, int rank, const Size *sizes) {
  Loop *loop = NEW(arena, Loop, 1);
  *loop = (Loop){.op = like->op,
                 .location = like->location,
                 .on_host = like->on_host,
                 .is_kernel = like->is_kernel,
                 .is_stale = true,
                 .rank = rank,
                 .reduced = like->reduced,
                 .sizes = arena_copy(arena, sizes, sizeof(Size) * (size_t)rank),
                 .body = {.arena = arena, .location = like->location}};
  return loop;
}

int loop_add_input(Loop *loop, Access input) {
  FOR_EACH (known, loop->inputs)
    if (same(known->value, input.value) && known->kind == input.kind &&
        index_map_equal(known->map, input.map))
      return (int)(known - loop->inputs.items);
  input.init = NO_VALUE;
  PUSH(loop->body.arena, loop->inputs, input);
  return loop->inputs.count - 1;
}

int loop_read_input(Loop *loop, Access input) {
  return body_leaf(&loop->body, OP_INPUT, input.type, (Bits)loop_add_input(loop, input));
}

// Adds no node that the sum does not use, or compacting would never end.
static int import_index(Body *body, const int64_t *row, int axes) {
  int sum = row[0] ? body_leaf(body, OP_CONSTANT, NPU_INDEX, (Bits)row[0]) : NO_NODE;
  for (int counter = 0; counter < axes; counter++) {
    if (!row[1 + counter])
      continue;
    int term = body_leaf(body, OP_INDEX, NPU_INDEX, (Bits)counter);
    if (row[1 + counter] != 1)
      term = body_apply(body, OP_MULI, term,
                        body_leaf(body, OP_CONSTANT, NPU_INDEX, (Bits)row[1 + counter]), NO_NODE);
    sum = sum == NO_NODE ? term : body_apply(body, OP_ADDI, term, sum, NO_NODE);
  }
  return sum == NO_NODE ? body_leaf(body, OP_CONSTANT, NPU_INDEX, 0) : sum;
}

// A row of one element or none needs no reduction, and neither does the length of a static row.
static int import_reduction(Loop *loop, Node node, int value) {
  Body *body = &loop->body;
  if (!loop->reduced && node.detail == OP_ADDF) // A sum is never -0.
    return body_apply(body, OP_ADDF, body_number(body, node.type, 0), value, NO_NODE);
  if (!loop->reduced)
    return value;
  node.operands[0] = value;
  int64_t length = loop_row_elements(loop);
  if (!length)
    return body_leaf(body, OP_CONSTANT, node.type,
                     reduction_identity((Opcode)node.detail, node.type));
  return counts_steps(body, &node) && length != DYNAMIC
             ? body_leaf(body, OP_CONSTANT, node.type, bits_of_integer(node.type, length))
             : body_add(body, node);
}

int loop_import(Loop *into, const Loop *from, int node, IndexMap counters, const int *renumbered) {
  Node copy = *node_at(&from->body, node);
  into->body.location = copy.location;
  if (copy.op == OP_INDEX)
    return import_index(&into->body, map_row(counters, (int)copy.detail), counters.axes);
  if (copy.op == OP_INPUT) {
    Access input = from->inputs.items[copy.detail];
    input.map = index_map_compose(into->body.arena, input.map, counters);
    return loop_read_input(into, input);
  }
  if (copy.op == OP_REDUCE)
    return import_reduction(into, copy, renumbered[copy.operands[0]]);
  if (copy.op == OP_SUBSCRIPT || copy.op == OP_GATHER)
    copy.detail = (Bits)loop_add_input(into, from->inputs.items[copy.detail]);
  return body_import(&into->body, copy, renumbered);
}

bool *needed_nodes(Arena *arena, const Loop *loop) {
  bool *needed = NEW(arena, bool, loop->body.nodes.count);
  FOR_EACH (output, loop->outputs)
    needed[output->node] = true;
  mark_operands(&loop->body, needed, loop->body.nodes.count);
  return needed;
}

int *loop_absorb(Loop *into, const Loop *from, IndexMap counters, const int *replaced) {
  int count = from->body.nodes.count, *renumbered = NEW(into->body.arena, int, count);
  const bool *needed = needed_nodes(into->body.arena, from);
  for (int n = 0; n < count; n++) {
    const Node *node = node_at(&from->body, n);
    if (!needed[n])
      renumbered[n] = NO_NODE;
    else if (replaced && node->op == OP_INPUT && replaced[node->detail] != NO_NODE)
      renumbered[n] = replaced[node->detail];
    else
      renumbered[n] = loop_import(into, from, n, counters, renumbered);
  }
  return renumbered;
}

void loop_copy_output(Loop *into, Access output, IndexMap counters, int node) {
  output.map = index_map_compose(into->body.arena, output.map, counters);
  output.node = node;
  PUSH(into->body.arena, into->outputs, output);
}

Loop *loop_copy_into(Loop *into, const Loop *from, IndexMap counters, const int *replaced) {
  const int *renumbered = loop_absorb(into, from, counters, replaced);
  FOR_EACH (output, from->outputs)
    loop_copy_output(into, *output, counters, renumbered[output->node]);
  return into;
}

Loop *loop_clone(const Loop *loop) {
  Arena *arena = loop->body.arena;
  Loop *copy = loop_copy_into(loop_new(arena, loop, loop->rank, loop->sizes), loop,
                              index_map_identity(arena, loop->rank), NULL);
  keep_extents(copy, loop);
  return copy;
}

static bool has_unused_nodes(const Loop *loop) {
  return memchr(needed_nodes(loop->body.arena, loop), false, (size_t)loop->body.nodes.count) !=
         NULL;
}

Loop *loop_compact(const Loop *loop) {
  // A copy can fold further, and so leave more unused.
  while (has_unused_nodes(loop)) {
    Loop *copy = loop_clone(loop);
    copy->is_stale = loop->is_stale;
    copy->named_types = loop->named_types;
    loop = copy;
  }
  return (Loop *)loop;
}

Loop *loop_split_counter(const Loop *loop, int counter, int64_t inner) {
  Size sizes[NPU_MAX_RANK];
  IndexMap counters = index_map_split(loop->body.arena, loop->rank, counter, inner);
  for (int i = 0; i < loop->rank; i++)
    sizes[i + (i > counter)] = loop->sizes[i];
  sizes[counter].constant /= inner;
  sizes[counter + 1] = static_size(inner);
  Loop *split = loop_new(loop->body.arena, loop, loop->rank + 1, sizes);
  split->reduced = axes_through(counters, loop->reduced);
  return loop_copy_into(split, loop, counters, NULL);
}

static int64_t steps_along(const Loop *loop, unsigned axes) {
  int64_t count = 1;
  for (int i = 0; i < loop->rank; i++)
    if (axes & 1U << i && (loop->sizes[i].constant == DYNAMIC ||
                           __builtin_mul_overflow(count, loop->sizes[i].constant, &count)))
      return DYNAMIC;
  return count;
}

int64_t loop_elements(const Loop *loop) { return steps_along(loop, every_axis(loop)); }
int64_t loop_row_elements(const Loop *loop) { return steps_along(loop, loop->reduced); }

int loop_cost(const Loop *loop) {
  int cost = 0;
  FOR_EACH (node, loop->body.nodes)
    cost += SCALAR_OPS[node->op].cost;
  return cost;
}

bool loop_has_op(const Loop *loop, Opcode op) {
  FOR_EACH (node, loop->body.nodes)
    if (node->op == op)
      return true;
  return false;
}

bool is_flat(const Loop *loop, const Access *access) {
  if (access->kind != ACCESS_ELEMENT)
    return false;
  int next = loop->rank;
  for (int dim = access->map.rows; dim-- > 0;) {
    int axes[NPU_MAX_RANK], count = row_terms(access->map, dim, axes);
    const int64_t *row = map_row(access->map, dim);
    int64_t extent = 1;
    for (int i = count; i-- > 0;) {
      int64_t size = loop->sizes[axes[i]].constant;
      next--;
      if (axes[i] != next || row[1 + next] != extent || (size == DYNAMIC && count > 1))
        return false;
      extent = size == DYNAMIC ? DYNAMIC : extent * size;
    }
    if (row[0] || (extent != access->shape[dim] && extent != DYNAMIC))
      return false;
  }
  return next == 0;
}

bool is_projection(const Loop *loop, const Access *access) {
  for (int dim = 0; dim < access->map.rows; dim++) {
    int axes[NPU_MAX_RANK], counter = row_counter(access->map, dim);
    int64_t size = counter < 0 ? 1 : loop->sizes[counter].constant;
    if ((counter < 0 && row_terms(access->map, dim, axes)) ||
        (size != access->shape[dim] && size != DYNAMIC))
      return false;
  }
  return true;
}

static void append_word(Text *text, int64_t word) { text_append(text, &word, sizeof word); }

static void append_access(Text *text, const Access *access, bool shapes) {
  append_word(text, (int64_t)access->kind << 8 | access->type);
  if (!shapes)
    return;
  append_word(text, rank_of(access->value));
  for (int dim = 0; dim < rank_of(access->value); dim++)
    append_word(text, dim_of(access->value, dim));
  text_append(text, access->map.entries, map_bytes(access->map));
}

void loop_fingerprint(const Loop *loop, bool shapes, Text *text) {
  append_word(text, loop->inputs.count);
  append_word(text, loop->outputs.count);
  append_word(text, shapes ? (int64_t)loop->reduced << 8 | loop->rank : 0);
  for (int axis = 0; shapes && loop->reduced && axis < loop->rank; axis++)
    append_word(text, loop->sizes[axis].constant);
  FOR_EACH (input, loop->inputs)
    append_access(text, input, shapes);
  FOR_EACH (output, loop->outputs) {
    append_access(text, output, shapes);
    append_word(text, output->node);
  }
  FOR_EACH (node, loop->body.nodes) {
    int32_t words[] = {(int32_t)(node->op << 8 | node->type), node->operands[0], node->operands[1],
                       node->operands[2]};
    text_append(text, words, sizeof words);
    append_word(text, (int64_t)node->detail);
  }
}
