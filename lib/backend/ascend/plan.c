// Chooses a kernel's form, its exported parameters and the compiler's flags.
#include "backend/ascend/ascend.h"
#include "kernel/stages.h"

#include <inttypes.h>

enum { LONG_BODY = 100 };

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

bool is_ascend(const Target *target) { return starts_with(target->chip, "Ascend9"); }

bool is_a5(const Target *target) {
  return starts_with(target->chip, "Ascend950") || starts_with(target->chip, "Ascend910_95");
}

int axes_by_dimension(const Access *access, int axes[NPU_MAX_RANK]) {
  int count = 0;
  for (int dim = 0; dim < access->map.rows; dim++)
    if (row_counter(access->map, dim) >= 0)
      axes[count++] = row_counter(access->map, dim);
  return count;
}

bool is_free_size(const Access *access, int dim) {
  if (access->kind == ACCESS_TABLE)
    return dim_of(access->value, dim) == DYNAMIC;
  return access->shape[dim] == DYNAMIC && row_counter(access->map, dim) < 0;
}

// Whether the operand is the loop's box without some of its axes.
static bool is_broadcast(const Loop *loop, const Access *access) {
  if (access->kind != ACCESS_ELEMENT || !is_projection(loop, access))
    return false;
  int axes[NPU_MAX_RANK], count = axes_by_dimension(access, axes);
  for (int i = 1; i < count; i++)
    if (axes[i] <= axes[i - 1])
      return false;
  return true;
}

// For these the scheduler counts buffers well enough; with selects it overflows local memory.
static bool is_float_arithmetic(const Loop *loop) {
  FOR_EACH (node, loop->body.nodes)
    if (!is_float(node->type) && node->op != OP_CONSTANT)
      return false;
  return true;
}

static bool computes_on_scalars(const Loop *loop) {
  FOR_EACH (node, loop->body.nodes) {
    bool is_uniform = SCALAR_OPS[node->op].kind != KIND_LEAF;
    FOR_OPERANDS (i, node) {
      const Node *source = node_at(&loop->body, node->operands[i]);
      is_uniform &=
          source->op == OP_CONSTANT ||
          (source->op == OP_INPUT && loop->inputs.items[source->detail].kind == ACCESS_SCALAR);
    }
    if (is_uniform)
      return true;
  }
  return false;
}

// Flat, and so small that each value fits local memory whole, with room for scratch buffers.
static bool is_tiny(const Target *target, const Loop *loop) {
  FOR_EACH (input, loop->inputs)
    if (input->kind != ACCESS_SCALAR && !is_flat(loop, input))
      return false;
  int64_t elements = loop_elements(loop);
  return elements != DYNAMIC && !loop_has_op(loop, OP_INDEX) && !computes_on_scalars(loop) &&
         elements <= target->local_memory / (target->alignment * loop->body.nodes.count);
}

static bool has_dynamic_axis(const Loop *loop) {
  for (int i = 0; i < loop->rank; i++)
    if (loop->sizes[i].constant == DYNAMIC)
      return true;
  return false;
}

// The scheduler's broadcasts fail along dynamic sizes, and on A5 from rank 0.
static bool is_schedulable_input(const Loop *loop, const Access *input) {
  if (input->kind == ACCESS_SCALAR)
    return true;
  int axes[NPU_MAX_RANK], count = axes_by_dimension(input, axes);
  return is_broadcast(loop, input) && (count == loop->rank || (count && !has_dynamic_axis(loop)));
}

// The vendor's scheduler fails, or never ends, on some functions with several results.
static bool suits_scheduler(const Target *target, const Loop *loop) {
  if (loop->reduced) // It would choose the order of a sum.
    return false;
  if (has_dynamic_axis(loop) && loop_has_op(loop, OP_FMA)) // It takes that only with static sizes.
    return false;
  FOR_EACH (input, loop->inputs)
    if (!is_schedulable_input(loop, input))
      return false;
  const Access *output = loop->outputs.items;
  return loop->outputs.count == 1 && is_flat(loop, output) && is_broadcast(loop, output) &&
         loop_elements(loop) != 0 && (is_float_arithmetic(loop) || is_tiny(target, loop));
}

static const char *operand_type(const Loop *loop, const Access *access) {
  const char *element = TYPES[memory_type(access->type)].name;
  if (access->kind == ACCESS_SCALAR)
    return element;
  Text text = text_new(loop->body.arena);
  int axes[NPU_MAX_RANK], count = axes_by_dimension(access, axes);
  for (int i = 0; i < count; i++) {
    int64_t size = loop->sizes[axes[i]].constant;
    text_print(&text, size == DYNAMIC ? "?x" : "%" PRId64 "x", size);
  }
  return format(text.arena, "tensor<%s%s>", loop->rank ? text.data : "1x", element);
}

static void add_operand(AscendPlan *plan, Role role, const char *name, const Access *access) {
  PUSH(plan->loop->body.arena, plan->parameters,
       (Parameter){role, argument_number(access), 0, name, operand_type(plan->loop, access),
                   access});
}

static bool reads_tensor(const Loop *loop) {
  FOR_EACH (input, loop->inputs)
    if (input->kind == ACCESS_ELEMENT)
      return true;
  return false;
}

static void plan_tensors(AscendPlan *plan) {
  const Loop *loop = plan->loop;
  for (int i = 0; i < loop->inputs.count; i++)
    add_operand(plan, ROLE_INPUT, format(loop->body.arena, "%%in%d", i), &loop->inputs.items[i]);
  if (plan->form == ASCEND_DYNAMIC && !reads_tensor(loop))
    add_operand(plan, ROLE_SHAPE, "%like", &loop->outputs.items[0]);
  for (int i = 0; i < loop->outputs.count; i++)
    add_operand(plan, ROLE_OUTPUT, format(loop->body.arena, "%%out%d", i), &loop->outputs.items[i]);
}

static void add_once(AscendPlan *plan, Parameter parameter) {
  FOR_EACH (known, plan->parameters)
    if (strcmp(known->name, parameter.name) == 0)
      return;
  PUSH(plan->loop->body.arena, plan->parameters, parameter);
}

static void add_size(AscendPlan *plan, MlirValue value, int dim, const char *name) {
  add_once(plan,
           (Parameter){ROLE_SIZE, (int)mlirBlockArgumentGetArgNumber(value), dim, name, "i64"});
}

static void plan_buffers(AscendPlan *plan) {
  const Loop *loop = plan->loop;
  Arena *arena = loop->body.arena;
  int count = loop->inputs.count + loop->outputs.count;
  for (int i = 0; i < count; i++) {
    const Access *access = loop_operand(loop, i);
    const char *element = TYPES[memory_type(access->type)].name;
    bool is_scalar = access->kind == ACCESS_SCALAR;
    add_once(plan, (Parameter){is_scalar ? ROLE_INPUT : ROLE_BUFFER, argument_number(access), 0,
                               format(arena, "%%arg%d", argument_number(access)),
                               is_scalar ? element : format(arena, "memref<?x%s>", element)});
  }
  for (int axis = 0; axis < loop->rank; axis++) {
    Extent extent = loop_extent(loop, axis);
    if (loop->sizes[axis].constant == DYNAMIC)
      add_size(plan, loop_operand(loop, extent.operand)->value, extent.dim,
               format(arena, "%%size%d", axis));
  }
  for (int i = 0; i < count; i++) {
    const Access *access = loop_operand(loop, i);
    for (int dim = 0; dim < rank_of(access->value); dim++)
      if (is_free_size(access, dim))
        add_size(plan, access->value, dim,
                 format(arena, "%%arg%d_size%d", argument_number(access), dim));
  }
}

static void plan_flags(const DeviceModule *module, AscendPlan *plan) {
  Arena *arena = module->arena;
  PUSH(arena, plan->flags, "-enable-hfusion-compile=true");
  PUSH(arena, plan->flags, format(arena, "-target=%s", module->target.chip));
  PUSH(arena, plan->flags, format(arena, "-block-dim=%" PRId64, plan->kernel->blocks));
  if (plan->form == ASCEND_DYNAMIC) {
    PUSH(arena, plan->flags, "--enable-static-bare-ptr=false");
    PUSH(arena, plan->flags, "--enable-symbol-analysis=true");
  }
  // On the 910B the default way to place barriers takes much more than linear time.
  if (!plan->is_a5 && plan->loop->body.nodes.count > LONG_BODY)
    PUSH(arena, plan->flags, "--enable-hivm-graph-sync-solver=false");
  // The scheduler does not count the scratch buffers of a division or a broadcast.
  PUSH(arena, plan->flags,
       plan->form == ASCEND_TILED ? "--enable-triton-kernel-compile=true"
                                  : "--hfusion-max-buffer-count-tuning=4");
}

AscendPlan ascend_plan(const DeviceModule *module, const DeviceKernel *kernel) {
  AscendPlan plan = {.target = &module->target, .kernel = kernel, .is_a5 = is_a5(&module->target)};
  plan.loop = ascend_expand(module->arena, kernel->loop, &module->target);
  plan.form = !suits_scheduler(&module->target, plan.loop) ? ASCEND_TILED
              : has_dynamic_axis(plan.loop)                ? ASCEND_DYNAMIC
                                                           : ASCEND_STATIC;
  (plan.form == ASCEND_TILED ? plan_buffers : plan_tensors)(&plan);
  plan_flags(module, &plan);
  return plan;
}
