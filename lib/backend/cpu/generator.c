//   for each row:
//     compute what is uniform along it
//     for (start = 0; start < columns; start += lanes)
//       load, compute and store the vector at min(start, columns - lanes)
//
// With a total for each column, the two loops change places, so that totals stay in registers.
#include "backend/cpu/generator.h"

#include "backend/cpu/ops.h"
#include "backend/cpu/totals.h"
#include "backend/expand.h"

// Several vectors at a time hide latency, but a long body has enough work in one.
enum { MOST_COST_FOR_FOUR = 100, MOST_COST_FOR_TWO = 200 };

int cpu_lanes(const CpuFeatures *features, const Loop *loop) {
  int widest = 2;
  FOR_EACH (node, loop->body.nodes)
    if (node->type != NPU_INDEX || SCALAR_OPS[node->op].kind != KIND_LEAF)
      widest = (int)max64(widest, is_half(node->type) ? 4 : TYPES[node->type].bytes);
  int lanes = features->vector_bytes / (int)min64(widest, 4);
  int cost = (loop_cost(loop) + loop->inputs.count) * (widest == 8 ? 4 : 1);
  int vectors = cost <= MOST_COST_FOR_FOUR ? 4 : cost <= MOST_COST_FOR_TWO ? 2 : 1;
  return (int)min64((int64_t)vectors * lanes, MAX_LANES);
}

int counted_axes(const Loop *loop, int axes[NPU_MAX_RANK]) {
  int count = 0;
  FOR_EACH (node, loop->body.nodes)
    if (node->op == OP_INDEX)
      axes[count++] = (int)node->detail;
  return count;
}

static bool *find_varying(const Generator *generator, Arena *arena) {
  const Body *body = &generator->vectors.loop->body;
  bool *varies = NEW(arena, bool, body->nodes.count);
  for (int n = 0; n < body->nodes.count; n++) {
    varies[n] = varies_along_row(generator, node_at(body, n));
    FOR_OPERANDS (i, node_at(body, n))
      varies[n] |= varies[node_at(body, n)->operands[i]];
  }
  return varies;
}

static bool takes_zeros(const Loop *loop) {
  FOR_EACH (node, loop->body.nodes)
    if (node->op == OP_GATHER || node->op == OP_REMF ||
        SCALAR_OPS[node->op].kind == KIND_DIVISION ||
        (SCALAR_OPS[node->op].kind == KIND_APPROXIMATE && node->op != OP_SCALE))
      return false;
  return true;
}

static void emit_nodes(Generator *generator, bool varying) {
  VectorEmitter *vectors = &generator->vectors;
  for (int n = 0; n < vectors->loop->body.nodes.count; n++) {
    const Node *node = node_at(&vectors->loop->body, n);
    if (generator->varies[n] != varying || node->op == OP_SUBSCRIPT || node->op == OP_REDUCE ||
        vectors->values[n].vector)
      continue;
    bool reads = SCALAR_OPS[node->op].kind == KIND_LEAF && node->op != OP_CONSTANT;
    vectors->values[n] = reads ? read_leaf(generator, node) : emit_node(vectors, node);
  }
}

// A loop that runs at least once, and carries the faults.
typedef struct {
  LLVMBasicBlockRef entry, head;
  LLVMValueRef counter, faults;
} Repeat;

static Repeat begin_repeat(Generator *generator) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBasicBlockRef from = LLVMGetInsertBlock(vectors->builder);
  Repeat repeat = {from, new_block(vectors)};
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

// Of the lanes in the last vector of a row, as an integer.
static LLVMValueRef last_mask(Generator *generator, LLVMValueRef columns) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBuilderRef builder = vectors->builder;
  LLVMValueRef spare = LLVMBuildAnd(builder, LLVMBuildNeg(builder, columns, ""),
                                    word(generator, vectors->lanes - 1), "");
  LLVMValueRef all = word(generator, (int64_t)(UINT64_MAX >> (64 - vectors->lanes)));
  return LLVMBuildTruncOrBitCast(builder, LLVMBuildLShr(builder, all, spare, ""),
                                 integer(vectors, vectors->lanes), "");
}

// `last` is the last column at which a whole vector starts; `mask` is null unless streams are
// masked.
static void place_vector(Generator *generator, LLVMValueRef start, LLVMValueRef last,
                         LLVMValueRef mask) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBuilderRef builder = vectors->builder;
  LLVMValueRef is_last = LLVMBuildICmp(builder, LLVMIntSGT, start, last, "");
  generator->column = mask ? start : LLVMBuildSelect(builder, is_last, last, start, "");
  if (mask)
    generator->mask = LLVMBuildBitCast(
        builder, LLVMBuildSelect(builder, is_last, mask, LLVMConstAllOnes(LLVMTypeOf(mask)), ""),
        vector_of(vectors, integer(vectors, 1)), "");
}

static Repeat begin_rows(Generator *generator, int stream_count) {
  for (int i = 0; i < stream_count; i++)
    generator->rows[i] =
        load_field(generator, generator->pointer, generator->streams, sizeof(Stream) * (size_t)i);
  Repeat rows = begin_repeat(generator);
  for (int i = 0; i < stream_count; i++) {
    LLVMValueRef first = generator->rows[i];
    generator->rows[i] = LLVMBuildPhi(generator->vectors.builder, generator->pointer, "");
    LLVMAddIncoming(generator->rows[i], &first, &rows.entry, 1);
  }
  return rows;
}

static void end_rows(Generator *generator, Repeat rows, int stream_count, LLVMValueRef count) {
  LLVMBasicBlockRef end_of_row = LLVMGetInsertBlock(generator->vectors.builder);
  for (int i = 0; i < stream_count; i++) {
    size_t at = sizeof(Stream) * (size_t)i + offsetof(Stream, row_step);
    LLVMValueRef next = advance(generator, generator->rows[i],
                                load_field(generator, generator->word, generator->streams, at));
    LLVMAddIncoming(generator->rows[i], &next, &end_of_row, 1);
  }
  end_repeat(generator, rows, 1, count);
}

static void emit_vector(Generator *generator, Accumulators totals) {
  emit_prefetches(generator);
  emit_nodes(generator, true);
  emit_stores(generator);
  accumulate(generator, totals);
}

static void emit_loops(Generator *generator, Arena *arena, LLVMValueRef function,
                       int stream_count) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMValueRef columns = generator->columns = LLVMGetParam(function, 1);
  LLVMValueRef last = LLVMBuildSub(vectors->builder, columns, word(generator, vectors->lanes), ""),
               mask = generator->modes[0] & STREAM_MASKED ? last_mask(generator, columns) : NULL;
  generator->streams = LLVMGetParam(function, 0);
  generator->takes_zeros = takes_zeros(vectors->loop);
  generator->varies = find_varying(generator, arena);
  if (totals_are_columns(generator)) {
    Repeat along = begin_repeat(generator);
    place_vector(generator, along.counter, last, mask);
    Repeat rows = begin_rows(generator, stream_count);
    Accumulators totals = begin_totals(generator, arena, rows.entry);
    emit_nodes(generator, false);
    emit_vector(generator, totals);
    end_rows(generator, rows, stream_count, LLVMGetParam(function, 2));
    end_totals(generator, totals);
    end_repeat(generator, along, vectors->lanes, columns);
  } else {
    Repeat rows = begin_rows(generator, stream_count);
    emit_nodes(generator, false);
    Repeat along = begin_repeat(generator);
    Accumulators totals = begin_totals(generator, arena, along.entry);
    place_vector(generator, along.counter, last, mask);
    emit_vector(generator, totals);
    end_repeat(generator, along, vectors->lanes, columns);
    end_totals(generator, totals);
    end_rows(generator, rows, stream_count, LLVMGetParam(function, 2));
  }
  LLVMBuildRet(vectors->builder, vectors->faults);
}

// A counter whose value the modes give is a constant, so only its part of a concatenation is left.
static const Loop *with_known_counters(Arena *arena, const Loop *loop, const uint8_t *modes) {
  Loop *copy = loop_new(arena, loop, loop->rank, loop->sizes);
  copy->inputs = loop->inputs;
  int *renumbered = NEW(arena, int, loop->body.nodes.count);
  modes += loop->inputs.count + loop->outputs.count;
  for (int n = 0; n < loop->body.nodes.count; n++) {
    Node node = *node_at(&loop->body, n);
    int mode = node.op == OP_INDEX ? *modes++ : 0;
    renumbered[n] = mode & STREAM_FIXED && mode & STREAM_STRIDE
                        ? body_number(&copy->body, NPU_INDEX, (mode & STREAM_STRIDE) - 1)
                        : body_import(&copy->body, node, renumbered);
  }
  FOR_EACH (output, loop->outputs) {
    PUSH(arena, copy->outputs, *output);
    copy->outputs.items[copy->outputs.count - 1].node = renumbered[output->node];
  }
  return copy;
}

void emit_cpu_kernel(LLVMModuleRef module, const char *name, const CpuFeatures *features,
                     const Loop *loop, int lanes, const uint8_t *modes) {
  Arena arena = {0};
  LLVMContextRef context = LLVMGetModuleContext(module);
  int counted[NPU_MAX_RANK], counters = counted_axes(loop, counted),
                             operands = loop->inputs.count + loop->outputs.count;
  const Loop *expanded =
      expand_loop(&arena, with_known_counters(&arena, loop, modes), cpu_expansion, NULL);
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
