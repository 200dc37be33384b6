// Rewrites launches, host loops, products and asserts, after bufferization, into calls to the
// runtime. A launch passes its operands as words: a scalar's bits, or a memref's address, offset,
// sizes and strides.
#include "reference/stock.h"

#include "kernel/fit.h"
#include "kernel/loop_read.h"
#include "kernel/loop_write.h"

typedef struct {
  Arena *arena, scratch;
  StockProgram *program;
  Sizes sizes;
  Kernels *kernels;
  Map buffers; // For each function: where its launches put their words.
  Ops obsolete;
} Rewriter;

enum { MAX_WORDS = MAX_KERNEL_ARGUMENTS * (2 + 2 * NPU_MAX_RANK) };

static void build_call(Rewriter *rewriter, MlirOperation op, const char *callee, MlirValue argument,
                       Site site) {
  Builder builder = builder_before(op);
  site.where = location_text(rewriter->arena, builder.location);
  BUILD(&builder, "func.call",
        OPERANDS(build_index(&builder, rewriter->program->sites.count), argument),
        .attributes = {{"callee", mlirFlatSymbolRefAttrGet(builder.context, ref(callee))}});
  PUSH(rewriter->arena, rewriter->program->sites, site);
  PUSH(&rewriter->scratch, rewriter->obsolete, op);
}

static void rewrite_assert(Rewriter *rewriter, MlirOperation op) {
  Builder builder = builder_before(op);
  MlirValue holds = BUILD_VALUE(&builder, "arith.index_castui", OPERANDS(operand(op, 0)),
                                RESULT(mlirIndexTypeGet(builder.context)));
  build_call(
      rewriter, op, CHECK_CALLBACK, holds,
      (Site){.message = c_string(rewriter->arena, mlirStringAttrGetValue(attribute(op, "msg")))});
}

static MlirValue address_of(Builder *builder, MlirValue memref) {
  return BUILD_VALUE(builder, "memref.extract_aligned_pointer_as_index", OPERANDS(memref),
                     RESULT(mlirIndexTypeGet(builder->context)));
}

static void append_scalar(Rewriter *rewriter, Builder *builder, MlirValue scalar, Values *words) {
  Body body = {.arena = &rewriter->scratch, .location = builder->location};
  NpuType type = type_of(scalar);
  int node = body_leaf(&body, OP_INPUT, type, 0);
  if (is_float(type))
    node = body_cast(&body, OP_BITCAST, node, integer_type(TYPES[type].bits, false));
  MlirValue values[3] = {build_host_scalar(builder, scalar)};
  PUSH(&rewriter->scratch, *words,
       body_write(builder, &body, body_cast(&body, OP_INDEX_CASTUI, node, NPU_INDEX), values));
}

static void append_memref(Rewriter *rewriter, Builder *builder, MlirValue memref, Values *words) {
  MlirType type = mlirValueGetType(memref), types[2 + 2 * NPU_MAX_RANK];
  int count = 2 + 2 * rank_of(memref);
  types[0] = mlirMemRefTypeContiguousGet(mlirShapedTypeGetElementType(type), 0, NULL,
                                         mlirMemRefTypeGetMemorySpace(type));
  for (int i = 1; i < count; i++)
    types[i] = mlirIndexTypeGet(builder->context);
  MlirOperation metadata = BUILD(builder, "memref.extract_strided_metadata", OPERANDS(memref),
                                 .results = types, .result_count = count);
  for (int i = 0; i < count; i++)
    PUSH(&rewriter->scratch, *words, i ? result(metadata, i) : address_of(builder, memref));
}

static MlirValue word_buffer(Rewriter *rewriter, MlirOperation op) {
  MlirOperation function = enclosing(op, "func.func");
  MlirValue buffer = {map_get(&rewriter->buffers, function.ptr, 0)};
  if (!buffer.ptr) {
    Builder builder = builder_before(mlirBlockGetFirstOperation(first_block(function)));
    MlirType type = mlirMemRefTypeContiguousGet(mlirIndexTypeGet(builder.context), 1,
                                                (int64_t[]){MAX_WORDS}, mlirAttributeGetNull());
    buffer = BUILD_VALUE(&builder, "memref.alloca", RESULT(type),
                         .attributes = {SEGMENTS(&builder, 0, 0)});
    map_put(&rewriter->scratch, &rewriter->buffers, function.ptr, 0, buffer.ptr);
  }
  return buffer;
}

static void build_launch(Rewriter *rewriter, MlirOperation op, Site site, Values operands) {
  Builder builder = builder_before(op);
  Values words = {0};
  FOR_EACH (value, operands) {
    (is_shaped(*value) ? append_memref : append_scalar)(rewriter, &builder, *value, &words);
    PUSH(rewriter->arena, site.ranks, rank_of(*value));
  }
  MlirValue buffer = word_buffer(rewriter, op);
  for (int i = 0; i < words.count; i++)
    BUILD(&builder, "memref.store", OPERANDS(words.items[i], buffer, build_index(&builder, i)));
  build_call(rewriter, op, LAUNCH_CALLBACK, address_of(&builder, buffer), site);
}

static void rewrite_loop(Rewriter *rewriter, MlirOperation op, const Loop *loop, bool launches) {
  Site site = {.kernel = cpu_kernel_create(rewriter->arena, loop)};
  Values operands = {0};
  for (int i = 0; i < site.kernel->operand_count; i++) {
    const Access *access = loop_operand(loop, i);
    PUSH(&rewriter->scratch, operands,
         launches ? operand(op, argument_number(access)) : access->value);
  }
  build_launch(rewriter, op, site, operands);
}

static bool is_strided(MlirValue memref) {
  int64_t strides[NPU_MAX_RANK], offset;
  return mlirLogicalResultIsSuccess(
      mlirMemRefTypeGetStridesAndOffset(mlirValueGetType(memref), strides, &offset));
}

static bool rewrite_product(Rewriter *rewriter, MlirOperation op) {
  Site site = {.product = product_read(rewriter->arena, op)};
  Values operands = {0};
  for (int i = 0; site.product && i < PRODUCT_OPERANDS; i++) {
    if (!is_memref(operand(op, i)) || !is_strided(operand(op, i)))
      return false;
    PUSH(&rewriter->scratch, operands, operand(op, i));
  }
  if (site.product)
    build_launch(rewriter, op, site, operands);
  return site.product != NULL;
}

static MlirWalkResult collect(MlirOperation op, void *data) {
  Rewriter *rewriter = data;
  if (op_is(op, "npu.kernel"))
    return MlirWalkResultSkip;
  if (op_is(op, "cf.assert") || op_is(op, "npu.launch") || is_structured(op))
    PUSH(&rewriter->scratch, rewriter->obsolete, op);
  return MlirWalkResultAdvance;
}

static bool rewrite(Rewriter *rewriter, MlirOperation op, bool takes_loops) {
  LoopReader reader = {.sizes = &rewriter->sizes};
  bool launches = op_is(op, "npu.launch");
  if (op_is(op, "cf.assert")) {
    rewrite_assert(rewriter, op);
    return true;
  }
  if (!enclosing(op, "func.func").ptr)
    return fail(location_of(op), "cannot run pointwise work outside a func.func");
  if (!launches && ((takes_loops && rewrite_product(rewriter, op)) || !is_loop_op(op)))
    return true;
  const Loop *loop = launches      ? kernel_of_launch(rewriter->kernels, op)
                     : takes_loops ? loop_read(&reader, op)
                                   : NULL;
  if (loop && loop->inputs.count + loop->outputs.count <= MAX_KERNEL_ARGUMENTS)
    rewrite_loop(rewriter, op, loop, launches);
  return loop || !launches;
}

bool add_callbacks(Arena *arena, StockProgram *program, MlirOperation module, Kernels *kernels,
                   bool takes_loops) {
  Rewriter rewriter = {.arena = arena, .program = program, .kernels = kernels};
  rewriter.sizes.arena = &rewriter.scratch;
  mlirOperationWalk(module, collect, &rewriter, MlirWalkPreOrder);
  Ops found = rewriter.obsolete;
  rewriter.obsolete = (Ops){0};
  bool ok = true;
  FOR_EACH (op, found)
    ok = ok && rewrite(&rewriter, *op, takes_loops);
  FOR_OPS (op, first_block(module))
    if (ok && op_is(op, "npu.kernel"))
      PUSH(&rewriter.scratch, rewriter.obsolete, op);
  FOR_EACH (op, rewriter.obsolete)
    erase_op(*op);
  MlirContext context = mlirOperationGetContext(module);
  MlirType words[] = {mlirIndexTypeGet(context), mlirIndexTypeGet(context)};
  declare_function(module, LAUNCH_CALLBACK, mlirFunctionTypeGet(context, 2, words, 0, NULL));
  declare_function(module, CHECK_CALLBACK, mlirFunctionTypeGet(context, 2, words, 0, NULL));
  arena_free(&rewriter.scratch);
  return ok;
}
