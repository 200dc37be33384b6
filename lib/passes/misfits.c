#include "passes/misfits.h"

#include "kernel/fit.h"

typedef struct {
  Job *job;
  Misfits found;
} Search;

static void add(Search *search, Misfit misfit) {
  FOR_EACH (known, search->found)
    if (known->location.ptr == misfit.location.ptr && strcmp(known->cause, misfit.cause) == 0)
      return;
  PUSH(&search->job->arena, search->found, misfit);
}

static bool lacks_type(const Search *search, NpuType type) {
  return type != NPU_INDEX && !type_in(search->job->target->element_types, type);
}

static void check_type(Search *search, MlirLocation location, NpuType type) {
  if (lacks_type(search, type))
    add(search, (Misfit){location, LACKS_TYPE, TYPES[type].name});
}

static void check_value(Search *search, MlirOperation op, MlirValue value) {
  if (!lacks_type(search, type_of(value)))
    return;
  const char *name = type_text(&search->job->arena, glue_element_type(mlirValueGetType(value)));
  add(search, (Misfit){location_of(op), LACKS_TYPE, name});
}

static void add_lacking_op(Search *search, MlirLocation location, Opcode op, NpuType type) {
  add(search,
      (Misfit){location, LACKS_OP,
               format(&search->job->arena, "'%s' on %s", SCALAR_OPS[op].name, TYPES[type].name)});
}

// What is the same at every step would be prepared on the host in any case.
static bool *varying_nodes(Arena *arena, const Loop *loop) {
  bool *varies = NEW(arena, bool, loop->body.nodes.count);
  for (int n = 0; n < loop->body.nodes.count; n++) {
    const Node *node = node_at(&loop->body, n);
    varies[n] = node->op == OP_INPUT ? rank_of(loop->inputs.items[node->detail].value) > 0
                                     : node->op == OP_INDEX;
    FOR_OPERANDS (i, node)
      varies[n] |= varies[node->operands[i]];
  }
  return varies;
}

static TypeSet tensor_types(const Loop *loop) {
  TypeSet types = 0;
  for (int i = 0; i < loop->inputs.count + loop->outputs.count; i++)
    if (i >= loop->inputs.count || rank_of(loop_operand(loop, i)->value) > 0)
      types |= type_bit(loop_operand(loop, i)->type);
  return types;
}

static void check_host_loop(Search *search, const Loop *loop) {
  const Target *target = search->job->target;
  const bool *varies = varying_nodes(&search->job->arena, loop);
  TypeSet stored = tensor_types(loop), named = 0;
  for (int n = 0; n < loop->body.nodes.count; n++) {
    const Node *node = node_at(&loop->body, n);
    if (node->op >= OP_SUBSCRIPT || !varies[n] || target_has_node(target, &loop->body, node))
      continue;
    NpuType from = node_operand_type(&loop->body, node);
    NpuType type = lacks_type(search, node->type) ? node->type : from;
    if (!lacks_type(search, type)) {
      add_lacking_op(search, node->location, node->op, type);
    } else if (is_float(type) || type_in(stored, type)) { // Positions would have been narrowed.
      check_type(search, node->location, type);
      named |= type_bit(type);
    }
  }
  for (NpuType type = NPU_BOOL; type < NPU_NO_TYPE; type++)
    if (type_in(stored & ~named, type))
      check_type(search, loop->location, type);
  if (search->found.count)
    return;
  Obstacle obstacle = find_obstacle(target, loop);
  add(search, obstacle.what
                  ? (Misfit){obstacle.location, LACKS_OP, obstacle.what}
                  : (Misfit){loop->location, RUNS_ON_HOST, "it works on tensors of the host"});
}

static bool is_on_device(const Search *search, MlirValue value) {
  return is_shaped(value) && !is_on_host(&search->job->placement, value);
}

static void check_tensors(Search *search, MlirOperation op) {
  bool reads_device = false, is_used = false;
  for (int i = 0; i < operand_count(op); i++)
    if (is_on_device(search, operand(op, i))) {
      check_value(search, op, operand(op, i));
      reads_device = true;
    }
  for (int i = 0; i < result_count(op); i++)
    is_used |= mlirValueGetFirstUse(result(op, i)).ptr != NULL;
  for (int i = 0; i < result_count(op); i++) {
    MlirValue value = result(op, i);
    // A 0-D result is the host's, but the device computes it.
    bool is_computed = is_on_device(search, value) || (reads_device && rank_of(value) == 0);
    if (is_computed && (!is_used || mlirValueGetFirstUse(value).ptr))
      check_value(search, op, value);
  }
}

static void check_body(Search *search, MlirOperation op) {
  FOR_BLOCKS (block, op)
    FOR_OPS (inner, block) {
      if (!result_count(inner) || !operand_count(inner))
        continue;
      Opcode code = opcode_named(ref(op_name(inner)));
      NpuType type = type_of(operand(inner, operand_count(inner) - 1));
      check_value(search, op, result(inner, 0));
      if (code != NO_OPCODE && type_in(search->job->target->lacks[code], type))
        add_lacking_op(search, location_of(op), code, type);
    }
}

static bool moves_one_element(MlirOperation op) {
  return op_is(op, "tensor.extract") || op_is(op, "tensor.insert") || op_is(op, "memref.load") ||
         op_is(op, "memref.store") || op_is(op, "affine.load") || op_is(op, "affine.store");
}

static bool is_in_host_loop(MlirOperation op) {
  static const char *const loops[] = {"scf.for",        "scf.while",  "scf.parallel",
                                      "scf.forall",     "affine.for", "affine.parallel",
                                      "tensor.generate"};
  for (int i = 0; i < COUNT(loops); i++)
    if (enclosing(op, loops[i]).ptr)
      return true;
  return false;
}

// Control flow, views and allocations compute nothing, whatever their types.
bool computes(MlirOperation op) {
  static const char *const dialects[] = {"builtin.", "func.",   "scf.",    "cf.",
                                         "affine.",  "tensor.", "memref.", "bufferization."};
  for (int i = 0; i < COUNT(dialects); i++)
    if (op_in(op, dialects[i]))
      return false;
  return op_in(op, "npu.") ? op_is(op, "npu.call") || is_loop_op(op) : !op_is(op, "arith.constant");
}

const char *work_name(MlirOperation op) {
  return op_is(op, "npu.call") ? mlirStringAttrGetValue(attribute(op, "name")).data : op_name(op);
}

Misfits find_misfits(Job *job, const Step *step) {
  Search search = {job};
  MlirOperation op = step->op;
  if (step->loop) {
    if (step->loop->on_host && step->loop->rank > 0)
      check_host_loop(&search, step->loop);
    // One element is a scalar too, but a tensor that holds it is the device's.
    for (int i = 0; !search.found.count && i < step->loop->outputs.count; i++)
      if (rank_of(step->loop->outputs.items[i].value) > 0)
        check_type(&search, step->loop->location, step->loop->outputs.items[i].type);
  } else if (moves_one_element(op) && is_in_host_loop(op)) {
    add(&search,
        (Misfit){location_of(op), RUNS_ON_HOST, "it runs on the host, an element at a time"});
  } else if (computes(op)) {
    check_tensors(&search, op);
    check_body(&search, op);
    if (!search.found.count && step->obstacle && is_pointwise(op))
      add(&search,
          (Misfit){location_of(op), RUNS_ON_HOST, format(&job->arena, "it %s", step->obstacle)});
  }
  return search.found;
}
