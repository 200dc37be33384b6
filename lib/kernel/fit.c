#include "kernel/fit.h"

#include "kernel/loop_write.h"

// One tile is computed while the next is loaded.
enum { BUFFERS = 2 };

static bool lacks_op(const Target *target, const Body *body, const Node *node) {
  TypeSet lacks =
      target->lacks[node->op] | (node->op == OP_REDUCE ? target->lacks[node->detail] : 0);
  return type_in(lacks, node_operand_type(body, node)) ||
         (SCALAR_OPS[node->op].kind == KIND_CAST && type_in(lacks, node->type));
}

bool target_has_node(const Target *target, const Body *body, const Node *node) {
  return type_in(target->element_types, node->type) &&
         type_in(target->element_types, node_operand_type(body, node)) &&
         !lacks_op(target, body, node);
}

static const char *access_obstacle(const Target *target, const Loop *loop, const Access *access) {
  if (!type_in(target->element_types, access->type))
    return TYPES[access->type].name;
  if (access->kind == ACCESS_SCALAR && !type_in(target->scalar_types, access->type))
    return format(loop->body.arena, "%s scalars", TYPES[access->type].name);
  if (access->kind == ACCESS_ELEMENT &&
      type_in(target->lacks[OP_GATHER], TYPES[access->type].signless) &&
      !has_projecting_view(loop, access))
    return "computed indices";
  return NULL;
}

Obstacle find_obstacle(const Target *target, const Loop *loop) {
  FOR_EACH (node, loop->body.nodes) {
    if (node->op >= OP_SUBSCRIPT || target_has_node(target, &loop->body, node))
      continue;
    NpuType type = node_operand_type(&loop->body, node);
    if (!type_in(target->element_types, node->type))
      type = node->type;
    bool lacks_type = !type_in(target->element_types, type);
    // The casts around it are not why a body needs a type.
    if (lacks_type && SCALAR_OPS[node->op].kind == KIND_CAST)
      continue;
    return (Obstacle){format(loop->body.arena, lacks_type ? "%2$s for '%1$s'" : "'%1$s' on %2$s",
                             SCALAR_OPS[node->op].name, TYPES[type].name),
                      node->location};
  }
  const char *what = NULL;
  for (int i = 0; !what && i < loop->inputs.count; i++)
    what = access_obstacle(target, loop, &loop->inputs.items[i]);
  for (int i = 0; !what && i < loop->outputs.count; i++)
    what = access_obstacle(target, loop, &loop->outputs.items[i]);
  FOR_EACH (node, loop->body.nodes)
    if (!what && !type_in(target->element_types, node->type))
      what = TYPES[node->type].name;
  return (Obstacle){what, loop->location};
}

int operand_limit(const Target *target, int rank) {
  return (int)max64(4, target->max_arguments - rank);
}

// An aligned tile of the smallest type.
static int64_t smallest_tile(const Target *target) { return target->alignment; }

int64_t step_byte_limit(const Target *target) {
  return target->local_memory / (BUFFERS * smallest_tile(target));
}

int *last_uses(const Loop *loop) {
  int *last = NEW(loop->body.arena, int, loop->body.nodes.count);
  for (int n = 0; n < loop->body.nodes.count; n++) {
    last[n] = n;
    FOR_OPERANDS (i, node_at(&loop->body, n))
      last[node_at(&loop->body, n)->operands[i]] = n;
  }
  return last;
}

static bool needs_buffer(const Loop *loop, const Node *node) {
  return node->op != OP_CONSTANT &&
         !(node->op == OP_INPUT && loop->inputs.items[node->detail].kind == ACCESS_SCALAR);
}

// An input takes its buffer at its first use.
int64_t loop_step_bytes(const Loop *loop) {
  int count = loop->body.nodes.count, *last = last_uses(loop);
  int *held = NEW(loop->body.arena, int, count);
  int64_t live = 0, peak = 8;
  for (int n = 0; n < count; n++) {
    const Node *node = node_at(&loop->body, n);
    if (node->op > OP_SUBSCRIPT)
      continue;
    FOR_OPERANDS (i, node) {
      const Node *source = node_at(&loop->body, node->operands[i]);
      if (!held[node->operands[i]] && needs_buffer(loop, source))
        live += held[node->operands[i]] = working_bytes(source->type);
    }
    live += held[n] = working_bytes(node->type);
    peak = max64(peak, live);
    for (int i = 0; i <= 3; i++) {
      int value = i < 3 ? node->operands[i] : n;
      if (value != NO_NODE && last[value] == n) {
        live -= held[value];
        held[value] = 0;
      }
    }
  }
  return peak;
}

bool within_limits(const Target *target, const Loop *loop) {
  return loop->body.nodes.count <= MAX_KERNEL_NODES &&
         loop->inputs.count + loop->outputs.count <= operand_limit(target, loop->rank) &&
         (loop->on_host || loop_step_bytes(loop) <= step_byte_limit(target));
}

bool tile_fits(const Target *target, const Loop *loop, int64_t tile) {
  return tile <= target->local_memory / (BUFFERS * loop_step_bytes(loop));
}

Tiling choose_tiling(const Target *target, const Loop *loop) {
  int64_t elements = loop_elements(loop), blocks = min64(target->cores, target->max_blocks);
  int64_t largest = target->local_memory / (BUFFERS * loop_step_bytes(loop));
  int64_t tile = smallest_tile(target);
  // Powers of two, as Triton needs; no larger than it takes to give each core one tile.
  while (2 * tile <= largest && (elements == DYNAMIC || tile < ceil_div(elements, blocks)))
    tile *= 2;
  return (Tiling){tile,
                  elements == DYNAMIC ? blocks : max64(1, min64(blocks, ceil_div(elements, tile)))};
}

static int64_t access_traffic(const Loop *loop, const Access *access) {
  int64_t bytes = access->kind == ACCESS_SCALAR ? 0 : TYPES[access->type].bytes;
  for (int counter = 0; counter < loop->rank; counter++) {
    bool varies = access->kind == ACCESS_TABLE;
    for (int dim = 0; dim < access->map.rows; dim++)
      varies |= map_row(access->map, dim)[1 + counter] != 0;
    bytes *= varies ? loop->sizes[counter].constant : 1;
  }
  return bytes;
}

int64_t loop_traffic(const Loop *loop) {
  int64_t elements = loop_elements(loop), bytes = 0;
  if (elements == DYNAMIC || elements > INT64_MAX >> 20)
    return DYNAMIC;
  FOR_EACH (input, loop->inputs)
    bytes += access_traffic(loop, input);
  FOR_EACH (output, loop->outputs)
    bytes += access_traffic(loop, output);
  return bytes;
}
