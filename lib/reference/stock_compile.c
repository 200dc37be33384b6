#include "reference/stock.h"

#include "backend/cpu/jit.h"
#include "runtime/session.h"

#include <stdlib.h>

#define FUSE "convert-elementwise-to-linalg,linalg-fuse-elementwise-ops,canonicalize,cse"
#define TO_GENERICS "convert-elementwise-to-linalg,linalg-generalize-named-ops"
// These two patterns make invalid views of a tensor with a size that turns out to be 0.
#define SIMPLIFY                                                                                   \
  "canonicalize{disable-patterns=CollapseShapeOpMemRefCastFolder,"                                 \
  "\"(anonymous namespace)::SubViewOpMemRefCastFolder\"}"
#define BUFFERIZE                                                                                  \
  "convert-elementwise-to-linalg,empty-tensor-to-alloc-tensor,"                                    \
  "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops "               \
  "function-boundary-type-conversion=identity-layout-map}," SIMPLIFY
// The steps of buffer-deallocation-pipeline, which has no way to leave a pattern out.
#define DEALLOCATE                                                                                 \
  "expand-realloc{emit-deallocs=false},ownership-based-buffer-deallocation," SIMPLIFY              \
  ",buffer-deallocation-simplification,bufferization-lower-deallocations,cse," SIMPLIFY            \
  ",func.func(optimize-allocation-liveness)"
// Half types go through f32 one op at a time, so that each op rounds as it is written.
#define TO_LOOPS                                                                                   \
  "convert-bufferization-to-memref,convert-linalg-to-loops,expand-strided-metadata,"               \
  "convert-vector-to-scf,lower-affine,convert-scf-to-cf,math-extend-to-supported-types,"           \
  "arith-emulate-unsupported-floats{source-types=bf16 target-type=f32}"
#define TO_LLVM                                                                                    \
  "arith-expand{include-bf16},convert-vector-to-llvm,convert-math-to-llvm,convert-math-to-libm,"   \
  "convert-math-to-funcs,convert-scf-to-cf,finalize-memref-to-llvm{use-generic-functions},"        \
  "convert-to-llvm,reconcile-unrealized-casts"

// Gives the function a known name, and leaves all else to be dropped unless the function uses it.
static void isolate_entry(MlirOperation module, MlirOperation function) {
  MlirContext context = mlirOperationGetContext(module);
  for (MlirOperation op = mlirBlockGetFirstOperation(first_block(module)), next; op.ptr;
       op = next) {
    next = mlirOperationGetNextInBlock(op);
    if (attribute(op, "sym_name").ptr)
      mlirOperationSetAttributeByName(op, ref("sym_visibility"),
                                      string_attribute(context, "private"));
    else if (op_is(op, "builtin.module"))
      erase_op(op);
  }
  // This fails only around unregistered ops, which a session does not parse.
  mlirSymbolTableReplaceAllSymbolUses(symbol_name(function), ref(ENTRY_NAME), module);
  mlirOperationSetAttributeByName(function, ref("sym_name"), string_attribute(context, ENTRY_NAME));
  mlirOperationRemoveAttributeByName(function, ref("sym_visibility"));
  mlirOperationSetAttributeByName(function, ref("llvm.emit_c_interface"), mlirUnitAttrGet(context));
}

// The caller's tensors are not ours to overwrite.
static void protect_arguments(Arena *arena, MlirOperation function) {
  MlirContext context = mlirOperationGetContext(function);
  MlirBlock block = first_block(function);
  MlirNamedAttribute constant = {mlirIdentifierGet(context, ref("bufferization.writable")),
                                 mlirBoolAttrGet(context, false)};
  VEC(MlirAttribute) attributes = {0};
  for (int i = 0; i < mlirBlockGetNumArguments(block); i++)
    PUSH(arena, attributes,
         mlirDictionaryAttrGet(context, is_tensor(mlirBlockGetArgument(block, i)), &constant));
  mlirOperationSetAttributeByName(function, ref("arg_attrs"),
                                  mlirArrayAttrGet(context, attributes.count, attributes.items));
}

// Upstream refuses to free buffers around unstructured loops or beside the user's own frees. They
// are then freed when the function returns.
static bool can_deallocate(Arena *arena, MlirOperation module) {
  Ops ops = host_ops(arena, module);
  FOR_EACH (op, ops)
    if (op_is(*op, "memref.dealloc") || mlirOperationGetNumSuccessors(*op))
      return false;
  return true;
}

static bool all_functions_defined(MlirOperation module) {
  FOR_OPS (op, first_block(module))
    if (op_is(op, "func.func") && !first_block(op).ptr)
      return fail(location_of(op), "cannot run a call to '%s', which has no body",
                  symbol_name(op).data);
  return true;
}

// Only the plan can view memory in the ways that PyTorch does.
static bool has_no_eager_memory(MlirOperation module) {
  Arena arena = {0};
  Ops ops = host_ops(&arena, module);
  bool ok = true;
  FOR_EACH (op, ops)
    if (ok && op_is(*op, "npu.view"))
      ok = fail(location_of(*op), "stock MLIR cannot run 'npu.view', which is how a size that is "
                                  "not known is reshaped or sliced; export with static sizes");
  arena_free(&arena);
  return ok;
}

// Upstream's passes also simplify what is inside kernels, so those are read first.
static bool read_kernels(Kernels *kernels, MlirOperation module) {
  Ops ops = host_ops(kernels->sizes->arena, module);
  FOR_EACH (op, ops)
    if (op_is(*op, "npu.launch") && !kernel_of_launch(kernels, *op))
      return false;
  return true;
}

static bool lower_to_buffers(Arena *arena, StockProgram *program, MlirOperation module,
                             MlirOperation function, bool takes_loops) {
  Arena scratch = {0};
  Kernels kernels = {.sizes = &(Sizes){.arena = &scratch}};
  protect_arguments(&scratch, function);
  guard_folds(module);
  bool ok = read_kernels(&kernels, module) && add_runtime_checks(module, takes_loops) &&
            run_pipeline(module, BUFFERIZE) &&
            (!can_deallocate(&scratch, module) || run_pipeline(module, DEALLOCATE));
  if (ok) {
    add_stack_checks(arena, program, module);
    detach_constants(arena, program, module);
  }
  ok = ok && add_callbacks(arena, program, module, &kernels, takes_loops);
  if (ok && takes_loops)
    outline_structured_ops(module);
  arena_free(&scratch);
  return ok;
}

static bool lower(Arena *arena, StockProgram *program, MlirOperation module, MlirOperation function,
                  NpuLowering lowering) {
  isolate_entry(module, function);
  if (!run_pipeline(module, "symbol-dce") || !all_functions_defined(module) ||
      !has_no_eager_memory(module) ||
      (lowering != NPU_KERNELS && !run_pipeline(module, "npu-lower-to-upstream")) ||
      (lowering == NPU_STOCK_FUSED && !run_pipeline(module, FUSE)) ||
      (lowering == NPU_STOCK_PERTURBED && !run_pipeline(module, TO_GENERICS)))
    return false;
  if (lowering == NPU_STOCK_PERTURBED)
    add_perturbations(module);
  if (!lower_to_buffers(arena, program, module, function, lowering == NPU_KERNELS) ||
      !run_pipeline(module, TO_LOOPS))
    return false;
  if (lowering != NPU_STOCK_FUSED) // A peer in benchmarks does no work for our sake.
    define_values(module);
  keep_values(module);
  return run_pipeline(module, TO_LLVM);
}

// On small tensors, optimising takes far longer than running.
static bool optimises(void) {
  const char *setting = getenv("NPU_MLIR_OPTIMISE_HOST");
  return !setting || strcmp(setting, "0") != 0;
}

StockProgram *stock_compile(Arena *arena, MlirModule module, MlirOperation function,
                            NpuLowering lowering) {
  StockProgram *program = NEW(arena, StockProgram, 1);
  MlirLocation location = location_of(function);
  program->uses_pool = lowering == NPU_KERNELS;
  if (!lower(arena, program, mlirModuleGetOperation(module), function, lowering))
    return NULL;
  cpu_features();
  program->engine = optimises() ? mlirExecutionEngineCreate(module, 3, 0, NULL, false, true)
                                : glue_create_unoptimised_engine(module);
  if (program->engine.ptr) {
    stock_register_callbacks(program->engine);
    FOR_EACH (constant, program->constants)
      mlirExecutionEngineRegisterSymbol(program->engine, ref(constant->symbol), constant->data);
    program->entry = (void (*)(void **))mlirExecutionEngineLookupPacked(
        program->engine, ref("_mlir_ciface_" ENTRY_NAME));
  }
  if (program->entry)
    return program;
  stock_destroy(program);
  fail(location, "stock MLIR cannot lower this function to machine code");
  return NULL;
}

void stock_destroy(StockProgram *program) {
  if (program->engine.ptr)
    mlirExecutionEngineDestroy(program->engine);
  FOR_EACH (site, program->sites)
    if (site->kernel)
      cpu_kernel_destroy(site->kernel);
}
