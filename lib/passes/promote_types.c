// --npu-promote-types gives each graph op the type that PyTorch would.
//
//   %y = npu.where %c, %one, %zero : (tensor<3xi1>, f64, f64) -> tensor<3xf64>
//   %z = npu.add %y, %i : (tensor<3xf64>, tensor<3xi32>) -> tensor<3xf64>
// becomes
//   %y = npu.where %c, %one, %zero : (tensor<3xi1>, f64, f64) -> tensor<3xf32>
//   %f = npu.convert_element_type %i : (tensor<3xi32>) -> tensor<3xf32>
//   %z = npu.add %y, %f : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
#include "ops/graph_ops.h"
#include "passes/job.h"
#include "passes/passes.h"

typedef struct {
  Arena arena;
  Map restoring;  // The conversions that give a retyped value its old type back.
  Map references; // The ops that name each function.
  bool retyped_any;
} Promoter;

static MlirValue build_convert(Builder *builder, MlirValue tensor, NpuType type) {
  return BUILD_VALUE(builder, "npu.convert_element_type", OPERANDS(tensor),
                     RESULT(with_element_type(mlirValueGetType(tensor), type)));
}

// Graph ops follow the new type. Any other user gets the type that it expects.
static void retype(Promoter *promoter, MlirValue value, NpuType type) {
  VEC(MlirOpOperand) others = {0};
  FOR_USES (use, value)
    if (!graph_op_of(user(use)))
      PUSH(&promoter->arena, others, use);
  NpuType declared = type_of(value);
  mlirValueSetType(value, with_element_type(mlirValueGetType(value), type));
  promoter->retyped_any = true;
  if (!others.count)
    return;
  Builder builder = builder_after(definition(value));
  MlirValue restored = build_convert(&builder, value, declared);
  map_put(&promoter->arena, &promoter->restoring, restored.ptr, 0, value.ptr);
  FOR_EACH (use, others)
    mlirOperationSetOperand(user(*use), mlirOpOperandGetOperandNumber(*use), restored);
}

// A 0-D operand stays: on the host it follows the rule for scalars.
static void convert_operands(MlirOperation op, const GraphOp *row, NpuType common) {
  Builder builder = builder_before(op);
  for (int i = 0; i < operand_count(op); i++) {
    MlirValue value = operand(op, i);
    if (is_promoted(operand_role(row, i)) && rank_of(value) > 0 && type_of(value) != common)
      mlirOperationSetOperand(op, i, build_convert(&builder, value, common));
  }
}

static bool promote_op(Promoter *promoter, MlirOperation op, const GraphOp *row, bool converts) {
  NpuType common = graph_common_type(op, row);
  if (common == NPU_NO_TYPE)
    return false;
  NpuType declared = type_of(result(op, 0)), type = graph_result_type(row, common);
  if (type != declared) {
    warn(location_of(op), "'%s' is declared to give %s, but promotion gives %s; using %s",
         op_name(op), TYPES[declared].name, TYPES[type].name, TYPES[type].name);
    retype(promoter, result(op, 0), type);
  }
  if (converts && !keeps_declared_type(row))
    convert_operands(op, row, common);
  return true;
}

static MlirAttribute referenced_name(MlirOperation op) {
  MlirAttribute name =
      op_is(op, "func.constant") ? attribute(op, "value") : attribute(op, "callee");
  return name.ptr && mlirAttributeIsASymbolRef(name)
             ? mlirStringAttrGet(mlirAttributeGetContext(name),
                                 mlirSymbolRefAttrGetLeafReference(name))
             : mlirAttributeGetNull();
}

static Ops *references_to(Promoter *promoter, MlirAttribute name) {
  Ops *ops = map_get(&promoter->references, name.ptr, 0);
  if (!ops)
    map_put(&promoter->arena, &promoter->references, name.ptr, 0,
            ops = NEW(&promoter->arena, Ops, 1));
  return ops;
}

// The promoted type that every return of the function has at `position`, if they agree.
static NpuType returned_type(Promoter *promoter, Ops returns, int position) {
  NpuType agreed = NPU_NO_TYPE;
  FOR_EACH (op, returns) {
    MlirValue promoted = {map_get(&promoter->restoring, operand(*op, position).ptr, 0)};
    if (!promoted.ptr || (agreed != NPU_NO_TYPE && agreed != type_of(promoted)))
      return NPU_NO_TYPE;
    agreed = type_of(promoted);
  }
  return agreed;
}

static void retype_call(MlirOperation call, int position, NpuType type) {
  MlirValue value = result(call, position);
  Builder builder = builder_after(call);
  MlirOperation restoring = definition(build_convert(&builder, value, type_of(value)));
  mlirValueReplaceAllUsesExcept(value, result(restoring, 0), 1, &restoring);
  mlirValueSetType(value, with_element_type(mlirValueGetType(value), type));
}

static void set_result_types(Promoter *promoter, MlirOperation function, MlirOperation a_return) {
  MlirBlock entry = first_block(function);
  int inputs = (int)mlirBlockGetNumArguments(entry), results = operand_count(a_return);
  MlirType *types = NEW(&promoter->arena, MlirType, inputs + results);
  for (int i = 0; i < inputs + results; i++)
    types[i] = mlirValueGetType(i < inputs ? mlirBlockGetArgument(entry, i)
                                           : operand(a_return, i - inputs));
  MlirType type = mlirFunctionTypeGet(mlirOperationGetContext(function), inputs, types, results,
                                      types + inputs);
  mlirOperationSetAttributeByName(function, ref("function_type"), mlirTypeAttrGet(type));
}

static void retype_function(Promoter *promoter, MlirOperation function) {
  Ops returns = {0}, calls = {0};
  FOR_BLOCKS (block, function)
    if (op_is(mlirBlockGetTerminator(block), "func.return"))
      PUSH(&promoter->arena, returns, mlirBlockGetTerminator(block));
  const Ops *references = references_to(promoter, attribute(function, "sym_name"));
  FOR_EACH (op, *references) {
    if (!op_is(*op, "func.call"))
      return; // Its type is written down somewhere that we cannot follow.
    if (enclosing(*op, "builtin.module").ptr == enclosing(function, "builtin.module").ptr)
      PUSH(&promoter->arena, calls, *op);
  }
  for (int i = 0; returns.count && i < operand_count(returns.items[0]); i++) {
    NpuType type = returned_type(promoter, returns, i);
    if (type == NPU_NO_TYPE)
      continue;
    FOR_EACH (op, returns)
      mlirOperationSetOperand(*op, i, operand(definition(operand(*op, i)), 0));
    FOR_EACH (call, calls)
      retype_call(*call, i, type);
    set_result_types(promoter, function, returns.items[0]);
  }
}

static void retype_functions(Promoter *promoter, Ops ops) {
  FOR_EACH (op, ops) {
    MlirAttribute name = referenced_name(*op);
    Ops *references = name.ptr ? references_to(promoter, name) : NULL;
    if (references)
      PUSH(&promoter->arena, *references, *op);
  }
  FOR_EACH (op, ops)
    if (op_is(*op, "func.func"))
      retype_function(promoter, *op);
}

static bool promote_ops(Promoter *promoter, Ops ops, bool converts) {
  FOR_EACH (op, ops) {
    const GraphOp *row = graph_op_of(*op);
    if (row && !promote_op(promoter, *op, row, converts))
      return false;
  }
  return true;
}

bool promote_types(MlirOperation root, bool converts) {
  Promoter promoter = {0};
  Ops ops = host_ops(&promoter.arena, root);
  bool ok, changed = false;
  do { // Blocks need not be listed in the order in which they run.
    promoter.retyped_any = false;
    ok = promote_ops(&promoter, ops, false);
    changed |= promoter.retyped_any;
  } while (ok && promoter.retyped_any);
  if (ok && converts)
    ok = promote_ops(&promoter, ops, true);
  if (ok && changed) {
    retype_functions(&promoter, ops);
    erase_dead_ops(root);
  }
  arena_free(&promoter.arena);
  return ok;
}

bool run_promote_types(MlirOperation root, const char *request) {
  Target target;
  return (!*request || target_select(root, request, &target)) && promote_types(root, true);
}
