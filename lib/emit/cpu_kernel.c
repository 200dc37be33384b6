//   for each row:
//     compute what is uniform along it
//     for (start = 0; start < columns; start += lanes)
//       load, compute and store the vector at min(start, columns - lanes)
#include "emit/cpu_kernel.h"

#include "emit/cpu_ops.h"
#include "emit/expand.h"

// Several vectors at a time hide latency, but a long body has enough work in one.
enum { MOST_COST_FOR_FOUR = 100, MOST_COST_FOR_TWO = 200, CACHE_LINE = 64 };

typedef struct {
  VectorEmitter vectors;
  const uint8_t *modes;
  LLVMTypeRef word, pointer;
  LLVMValueRef *rows; // The start of the current row in each stream.
  LLVMValueRef column;
  int counter_streams[NPU_MAX_RANK];
} Generator;

int cpu_lanes(const CpuFeatures *features, const Loop *loop) {
  int widest = 2;
  FOR_EACH (node, loop->body.nodes)
    widest = (int)max64(widest, is_half(node->type) ? 4 : TYPES[node->type].bytes);
  int lanes = features->vector_bytes / (int)min64(widest, 4);
  int cost = (loop_cost(loop) + loop->inputs.count) * (widest == 8 ? 4 : 1);
  int vectors = cost <= MOST_COST_FOR_FOUR ? 4 : cost <= MOST_COST_FOR_TWO ? 2 : 1;
  return (int)min64((int64_t)vectors * lanes, MAX_LANES);
}

int counted_loops(const Loop *loop, int loops[NPU_MAX_RANK]) {
  int count = 0;
  FOR_EACH (node, loop->body.nodes)
    if (node->op == OP_INDEX)
      loops[count++] = (int)node->detail;
  return count;
}

static LLVMValueRef word(const Generator *generator, int64_t value) {
  return LLVMConstInt(generator->word, (uint64_t)value, true);
}

static LLVMValueRef load(Generator *generator, LLVMTypeRef type, LLVMValueRef address) {
  LLVMValueRef value = LLVMBuildLoad2(generator->vectors.builder, type, address, "");
  LLVMSetAlignment(value, 1);
  return value;
}

static LLVMValueRef advance(Generator *generator, LLVMValueRef address, LLVMValueRef bytes) {
  return LLVMBuildGEP2(generator->vectors.builder,
                       LLVMInt8TypeInContext(generator->vectors.context), address, &bytes, 1, "");
}

static LLVMValueRef load_field(Generator *generator, LLVMTypeRef type, LLVMValueRef base,
                               size_t offset) {
  return load(generator, type, advance(generator, base, word(generator, (int64_t)offset)));
}

// `offset` is in elements, from the current column.
static LLVMValueRef element_address(Generator *generator, int stream, NpuType type, int offset) {
  LLVMBuilderRef builder = generator->vectors.builder;
  LLVMValueRef stride = word(generator, generator->modes[stream] & STREAM_STRIDE);
  LLVMValueRef position = LLVMBuildAdd(
      builder, LLVMBuildMul(builder, generator->column, stride, ""), word(generator, offset), "");
  return LLVMBuildGEP2(builder, memory_type(&generator->vectors, type), generator->rows[stream],
                       &position, 1, "");
}

// Loads the vectors that the elements lie in. The last ends with the last element.
static Lanes load_stream(Generator *generator, int stream, NpuType type) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMTypeRef element = memory_type(vectors, type);
  int stride = generator->modes[stream], lanes = vectors->lanes, picks[MAX_LANES];
  if (stride == STREAM_UNIFORM)
    return from_memory(vectors, type,
                       splat(vectors, load(generator, element, generator->rows[stream])));
  LLVMValueRef pieces[MAX_STRIDE];
  int last = (lanes - 1) * stride + 1 - lanes, count = 0, start = 0;
  for (int i = 0; i < lanes; i++) {
    if (!count || i * stride >= start + lanes) {
      start = i * stride / lanes * lanes;
      start = start < last ? start : last;
      pieces[count++] = load(generator, vector_of(vectors, element),
                             element_address(generator, stream, type, start));
    }
    picks[i] = (count - 1) * lanes + i * stride - start;
  }
  return from_memory(vectors, type, pick_lanes(vectors, pieces, count, picks));
}

static Lanes read_counter(Generator *generator, int stream) {
  VectorEmitter *vectors = &generator->vectors;
  if (generator->modes[stream] == STREAM_DENSE)
    return load_stream(generator, stream, NPU_INDEX);
  LLVMValueRef first = LLVMBuildPtrToInt(vectors->builder, generator->rows[stream], generator->word,
                                         ""),
               steps[MAX_LANES];
  if (generator->modes[stream] == STREAM_FIXED)
    return (Lanes){splat(vectors, first)};
  for (int i = 0; i < vectors->lanes; i++)
    steps[i] = word(generator, i);
  return (Lanes){
      LLVMBuildAdd(vectors->builder,
                   splat(vectors, LLVMBuildAdd(vectors->builder, first, generator->column, "")),
                   LLVMConstVector(steps, (unsigned)vectors->lanes), "")};
}

static Lanes gather(Generator *generator, const Node *node) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBuilderRef builder = vectors->builder;
  LLVMValueRef table = generator->rows[node->detail], offset = splat_integer(vectors, 64, 0),
               inside = splat_integer(vectors, 1, 1);
  int indices[NPU_MAX_RANK], rank = gather_indices(&vectors->loop->body, node, indices);
  for (int dim = 0; dim < rank; dim++) {
    LLVMValueRef index = vectors->values[indices[dim]].vector;
    LLVMValueRef size = load_field(generator, generator->word, table,
                                   offsetof(NpuTensor, sizes) + sizeof(int64_t) * (size_t)dim);
    LLVMValueRef stride = load_field(generator, generator->word, table,
                                     offsetof(NpuTensor, strides) + sizeof(int64_t) * (size_t)dim);
    inside = LLVMBuildAnd(builder, inside,
                          LLVMBuildICmp(builder, LLVMIntULT, index, splat(vectors, size), ""), "");
    offset =
        LLVMBuildAdd(builder, offset, LLVMBuildMul(builder, index, splat(vectors, stride), ""), "");
  }
  raise_if(vectors, LLVMBuildNot(builder, inside, ""), KERNEL_INDEX_OUT_OF_RANGE);
  LLVMTypeRef element = memory_type(vectors, node->type);
  LLVMValueRef addresses = LLVMBuildGEP2(
      builder, element, load_field(generator, generator->pointer, table, offsetof(NpuTensor, data)),
      &offset, 1, "");
  LLVMTypeRef types[] = {LLVMVectorType(element, (unsigned)vectors->lanes), LLVMTypeOf(addresses)};
  LLVMValueRef arguments[] = {addresses, inside, LLVMConstNull(types[0])};
  return from_memory(vectors, node->type,
                     call_intrinsic(vectors, "llvm.masked.gather", types, 2, arguments, 3));
}

static int stream_of(const Generator *generator, const Node *node) {
  return node->op == OP_INPUT   ? (int)node->detail
         : node->op == OP_INDEX ? generator->counter_streams[node->detail]
                                : -1;
}

static bool *find_varying(const Generator *generator, Arena *arena) {
  const Body *body = &generator->vectors.loop->body;
  bool *varies = NEW(arena, bool, body->nodes.count);
  for (int n = 0; n < body->nodes.count; n++) {
    int stream = stream_of(generator, node_at(body, n));
    varies[n] = stream >= 0 && generator->modes[stream] != STREAM_UNIFORM &&
                generator->modes[stream] != STREAM_FIXED;
    FOR_OPERANDS (i, node_at(body, n))
      varies[n] |= varies[node_at(body, n)->operands[i]];
  }
  return varies;
}

static void emit_nodes(Generator *generator, const bool *varies, bool varying) {
  VectorEmitter *vectors = &generator->vectors;
  for (int n = 0; n < vectors->loop->body.nodes.count; n++) {
    const Node *node = node_at(&vectors->loop->body, n);
    if (varies[n] != varying || node->op == OP_SUBSCRIPT)
      continue;
    vectors->values[n] =
        node->op == OP_INPUT    ? load_stream(generator, stream_of(generator, node), node->type)
        : node->op == OP_INDEX  ? read_counter(generator, stream_of(generator, node))
        : node->op == OP_GATHER ? gather(generator, node)
                                : emit_node(vectors, node);
  }
}

static void store(Generator *generator, int stream, NpuType type, int offset, LLVMValueRef vector) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMValueRef stored =
      LLVMBuildStore(vectors->builder, vector, element_address(generator, stream, type, offset));
  LLVMSetAlignment(stored, 1);
  if (!(generator->modes[stream] & STREAM_BYPASS))
    return;
  LLVMSetAlignment(stored,
                   (unsigned)min64(CACHE_LINE, (int64_t)vectors->lanes * TYPES[type].bytes));
  set_metadata(vectors, stored, "nontemporal", (LLVMMetadataRef[]){metadata_number(vectors, 1)}, 1);
}

static void emit_stores(Generator *generator) {
  VectorEmitter *vectors = &generator->vectors;
  const Loop *loop = vectors->loop;
  for (int first = 0, count; first < loop->outputs.count; first += count) {
    const Access *outputs = &loop->outputs.items[first];
    int stream = loop->inputs.count + first, lanes = vectors->lanes, picks[MAX_LANES];
    count = generator->modes[stream] & STREAM_STRIDE;
    LLVMValueRef values[MAX_STRIDE];
    for (int i = 0; i < count; i++)
      values[i] = to_memory(vectors, outputs->type, vectors->values[outputs[i].node].vector);
    for (int offset = 0; offset < count * lanes; offset += lanes) {
      for (int i = 0; i < lanes; i++)
        picks[i] = (offset + i) % count * lanes + (offset + i) / count;
      store(generator, stream, outputs->type, offset, pick_lanes(vectors, values, count, picks));
    }
  }
}

// A loop that runs at least once, and carries the faults.
typedef struct {
  LLVMBasicBlockRef head;
  LLVMValueRef counter, faults;
} Repeat;

static Repeat begin_repeat(Generator *generator) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBasicBlockRef from = LLVMGetInsertBlock(vectors->builder);
  Repeat repeat = {new_block(vectors)};
  LLVMBuildBr(vectors->builder, repeat.head);
  LLVMPositionBuilderAtEnd(vectors->builder, repeat.head);
  repeat.counter = LLVMBuildPhi(vectors->builder, generator->word, "");
  repeat.faults = LLVMBuildPhi(vectors->builder, LLVMTypeOf(vectors->faults), "");
  LLVMAddIncoming(repeat.counter, (LLVMValueRef[]){word(generator, 0)}, &from, 1);
  LLVMAddIncoming(repeat.faults, &vectors->faults, &from, 1);
  vectors->faults = repeat.faults;
  return repeat;
}

static void end_repeat(Generator *generator, Repeat repeat, int step, LLVMValueRef end) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBasicBlockRef from = LLVMGetInsertBlock(vectors->builder), after = new_block(vectors);
  LLVMValueRef next = LLVMBuildAdd(vectors->builder, repeat.counter, word(generator, step), "");
  LLVMAddIncoming(repeat.counter, &next, &from, 1);
  LLVMAddIncoming(repeat.faults, &vectors->faults, &from, 1);
  LLVMBuildCondBr(vectors->builder, LLVMBuildICmp(vectors->builder, LLVMIntSLT, next, end, ""),
                  repeat.head, after);
  LLVMPositionBuilderAtEnd(vectors->builder, after);
}

static void emit_loops(Generator *generator, Arena *arena, LLVMValueRef function,
                       int stream_count) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBuilderRef builder = vectors->builder;
  LLVMValueRef streams = LLVMGetParam(function, 0), columns = LLVMGetParam(function, 1);
  LLVMValueRef last = LLVMBuildSub(builder, columns, word(generator, vectors->lanes), "");
  const bool *varies = find_varying(generator, arena);

  Repeat rows = begin_repeat(generator);
  for (int i = 0; i < stream_count; i++) {
    size_t at = sizeof(Stream) * (size_t)i;
    LLVMValueRef step =
        load_field(generator, generator->word, streams, at + offsetof(Stream, row_step));
    generator->rows[i] = advance(generator, load_field(generator, generator->pointer, streams, at),
                                 LLVMBuildMul(builder, step, rows.counter, ""));
  }
  emit_nodes(generator, varies, false);
  Repeat along = begin_repeat(generator);
  generator->column = call_intrinsic(vectors, "llvm.smin", &generator->word, 1,
                                     (LLVMValueRef[]){along.counter, last}, 2);
  emit_nodes(generator, varies, true);
  emit_stores(generator);
  end_repeat(generator, along, vectors->lanes, columns);
  end_repeat(generator, rows, 1, LLVMGetParam(function, 2));
  LLVMBuildRet(builder, vectors->faults);
}

void emit_cpu_kernel(LLVMModuleRef module, const char *name, const CpuFeatures *features,
                     const Loop *loop, int lanes, const uint8_t *modes) {
  Arena arena = {0};
  LLVMContextRef context = LLVMGetModuleContext(module);
  int counted[NPU_MAX_RANK], counters = counted_loops(loop, counted),
                             operands = loop->inputs.count + loop->outputs.count;
  const Loop *expanded = expand_loop(&arena, loop, cpu_expansion, NULL);
  Generator generator = {.vectors = {context, module, LLVMCreateBuilderInContext(context), features,
                                     expanded, lanes,
                                     NEW(&arena, Lanes, expanded->body.nodes.count)},

                         .modes = modes,
                         .word = LLVMInt64TypeInContext(context),
                         .pointer = LLVMPointerTypeInContext(context, 0),
                         .rows = NEW(&arena, LLVMValueRef, operands + counters)};
  for (int i = 0; i < counters; i++)
    generator.counter_streams[counted[i]] = operands + i;

  VectorEmitter *vectors = &generator.vectors;
  LLVMTypeRef parameters[] = {generator.pointer, generator.word, generator.word, generator.pointer};
  LLVMValueRef function = LLVMAddFunction(
      module, name, LLVMFunctionType(LLVMInt32TypeInContext(context), parameters, 4, false));
  LLVMAddAttributeAtIndex(
      function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
      LLVMCreateEnumAttribute(context,
                              LLVMGetEnumAttributeKindForName("nounwind", strlen("nounwind")), 0));
  LLVMPositionBuilderAtEnd(vectors->builder, LLVMAppendBasicBlockInContext(context, function, ""));
  vectors->fallback = LLVMGetParam(function, 3);
  vectors->faults = LLVMConstNull(LLVMInt32TypeInContext(context));
  for (int i = 0; i < 2; i++)
    vectors->scratch[i] =
        LLVMBuildAlloca(vectors->builder, LLVMArrayType2(generator.word, MAX_LANES), "");
  emit_loops(&generator, &arena, function, operands + counters);
  LLVMDisposeBuilder(vectors->builder);
  arena_free(&arena);
}
