#include "passes/legalize/hoist.h"

#include "kernel/fit.h"
#include "kernel/stages.h"

typedef enum {
  VARYING,
  UNIFORM,  // The same in each step.
  HOSTBOUND // Uniform, and computed from something that a kernel cannot take.
} Uniformity;

static Uniformity input_uniformity(const Job *job, const Access *input) {
  if (input->kind == ACCESS_SCALAR)
    return type_in(job->target->scalar_types, input->type) ? UNIFORM : HOSTBOUND;
  return rank_of(input->value) == 0 && is_on_host(&job->placement, input->value) ? HOSTBOUND
                                                                                 : VARYING;
}

bool reads_unpassable_scalar(const Job *job, const Loop *loop) {
  FOR_EACH (input, loop->inputs)
    if (input_uniformity(job, input) == HOSTBOUND)
      return true;
  return false;
}

static Uniformity *classify(Job *job, const Loop *loop) {
  Uniformity *classes = NEW(&job->arena, Uniformity, loop->body.nodes.count);
  for (int n = 0; n < loop->body.nodes.count; n++) {
    const Node *node = node_at(&loop->body, n);
    bool legal = target_has_node(job->target, &loop->body, node);
    OpKind kind = SCALAR_OPS[node->op].kind;
    if (node->op == OP_INPUT)
      classes[n] = input_uniformity(job, &loop->inputs.items[node->detail]);
    else if (node->op == OP_CONSTANT)
      classes[n] = UNIFORM;
    // The host's math library may round otherwise than the device's.
    else if (kind != KIND_LEAF && !(kind == KIND_APPROXIMATE && legal))
      classes[n] = legal ? UNIFORM : HOSTBOUND;
    FOR_OPERANDS (i, node)
      if (classes[n] != VARYING && classes[node->operands[i]] != UNIFORM)
        classes[n] = classes[node->operands[i]];
  }
  return classes;
}

// The smallest scalar type of the target that holds every value of `type`.
static NpuType carrier_type(const Target *target, NpuType type) {
  static const NpuType carriers[] = {NPU_I32, NPU_I64, NPU_F32, NPU_F64};
  if (type_in(target->scalar_types, type))
    return type;
  for (int i = 0; i < COUNT(carriers); i++)
    if (type_in(target->scalar_types, carriers[i]) && is_float(carriers[i]) == is_float(type) &&
        TYPES[carriers[i]].bits >= TYPES[type].bits)
      return carriers[i];
  return type;
}

typedef struct {
  Job *job;
  Loop *from, *to;
  Builder builder;
  MlirValue *on_host; // For each node of `from`, and the casts that are added to it.
  int *renumbered;
} Hoister;

static void pass_by_value(Hoister *hoister, int n) {
  Body *body = &hoister->from->body;
  NpuType type = node_type(body, n), carrier = carrier_type(hoister->job->target, type);
  body->location = hoister->to->body.location = node_at(body, n)->location;
  int widened = body_convert(body, n, type, carrier);
  MlirValue scalar = body_write(&hoister->builder, body, widened, hoister->on_host);
  int read = loop_read_input(hoister->to, scalar_access(scalar));
  hoister->renumbered[n] = body_convert(&hoister->to->body, read, carrier, type);
}

Loop *hoist_loop(Job *job, const Loop *loop) {
  IndexMap counters = index_map_identity(&job->arena, loop->rank);
  Loop *from = loop_clone(loop);
  const Uniformity *classes = classify(job, from);
  int count = from->body.nodes.count;
  Hoister hoister = {job,
                     from,
                     loop_new(&job->arena, loop, loop->rank, loop->sizes),
                     builder_before(loop->op),
                     NEW(&job->arena, MlirValue, 3 * count),
                     NEW(&job->arena, int, count)};
  bool *on_device = NEW(&job->arena, bool, count);
  FOR_EACH (output, from->outputs)
    on_device[output->node] = true;
  for (int n = count; n-- > 0;)
    if (on_device[n] && classes[n] != HOSTBOUND)
      FOR_OPERANDS (i, node_at(&from->body, n))
        on_device[node_at(&from->body, n)->operands[i]] = true;
  for (int n = 0; n < count; n++) {
    Node node = *node_at(&from->body, n);
    if (node.op == OP_INPUT && classes[n] != VARYING)
      hoister.on_host[n] =
          build_host_scalar(&hoister.builder, from->inputs.items[node.detail].value);
    if (on_device[n] && classes[n] == HOSTBOUND)
      pass_by_value(&hoister, n);
    else if (on_device[n])
      hoister.renumbered[n] = loop_import(hoister.to, from, n, counters, hoister.renumbered);
  }
  FOR_EACH (output, from->outputs)
    loop_copy_output(hoister.to, *output, counters, hoister.renumbered[output->node]);
  keep_extents(hoister.to, from);
  return loop_compact(hoister.to);
}
