//   for each row:
//     compute what is uniform along it
//     load, compute and store each whole vector
//     the same for the rest of the row, in masked vectors
//
// A masked load does not train the CPU's prefetcher, so a long row must not be all of those. With a
// total for each column, the two loops change places, so that totals stay in registers.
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

// A loop that carries the faults.
typedef struct {
  LLVMBasicBlockRef entry, head, body, after;
  LLVMValueRef counter, faults;
} Repeat;

// Leaves the builder in the loop's head, which may take more phis.
static Repeat open_repeat(Generator *generator, LLVMValueRef first) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBasicBlockRef from = LLVMGetInsertBlock(vectors->builder);
  Repeat repeat = {from, new_block(vectors), new_block(vectors), new_block(vectors)};
  LLVMBuildBr(vectors->builder, repeat.head);
  LLVMPositionBuilderAtEnd(vectors->builder, repeat.head);
  repeat.counter = LLVMBuildPhi(vectors->builder, generator->word, "");
  repeat.faults = LLVMBuildPhi(vectors->builder, LLVMTypeOf(vectors->faults), "");
  LLVMAddIncoming(repeat.counter, &first, &from, 1);
  LLVMAddIncoming(repeat.faults, &vectors->faults, &from, 1);
  vectors->faults = repeat.faults;
  return repeat;
}

static void enter_repeat(Generator *generator, Repeat repeat, LLVMValueRef end) {
  LLVMBuilderRef builder = generator->vectors.builder;
  LLVMBuildCondBr(builder, LLVMBuildICmp(builder, LLVMIntSLT, repeat.counter, end, ""), repeat.body,
                  repeat.after);
  LLVMPositionBuilderAtEnd(builder, repeat.body);
}

static void end_repeat(Generator *generator, Repeat repeat, int step) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBasicBlockRef from = LLVMGetInsertBlock(vectors->builder);
  LLVMValueRef next = LLVMBuildAdd(vectors->builder, repeat.counter, word(generator, step), "");
  LLVMAddIncoming(repeat.counter, &next, &from, 1);
  LLVMAddIncoming(repeat.faults, &vectors->faults, &from, 1);
  LLVMBuildBr(vectors->builder, repeat.head);
  LLVMPositionBuilderAtEnd(vectors->builder, repeat.after);
  vectors->faults = repeat.faults;
}

// The columns of each row that take vectors of one kind.
typedef struct {
  int lanes;
  LLVMValueRef first, end;
  LLVMValueRef last; // The last column at which a whole vector starts; null if they all are whole.
  LLVMValueRef mask; // Of the vector after that, as an integer; null if that overlaps instead.
} Stretch;

typedef VEC(Stretch) Stretches;

static Stretch last_stretch(Generator *generator, int lanes, LLVMValueRef first, bool is_masked) {
  LLVMBuilderRef builder = generator->vectors.builder;
  LLVMValueRef columns = generator->columns;
  Stretch stretch = {lanes, first, columns,
                     LLVMBuildSub(builder, columns, word(generator, lanes), "")};
  if (!is_masked)
    return stretch;
  LLVMValueRef spare =
      LLVMBuildAnd(builder, LLVMBuildNeg(builder, columns, ""), word(generator, lanes - 1), "");
  LLVMValueRef all = word(generator, (int64_t)(UINT64_MAX >> (64 - lanes)));
  stretch.mask = LLVMBuildTruncOrBitCast(builder, LLVMBuildLShr(builder, all, spare, ""),
                                         integer(&generator->vectors, lanes), "");
  return stretch;
}

static Stretches cut_row(Generator *generator, Arena *arena, Widths widths) {
  Stretches stretches = {0};
  LLVMValueRef first = word(generator, 0);
  if (widths.whole && widths.masked) {
    LLVMValueRef end = LLVMBuildAnd(generator->vectors.builder, generator->columns,
                                    word(generator, -widths.whole), "");
    PUSH(arena, stretches, (Stretch){widths.whole, first, end});
    first = end;
  }
  Stretch last =
      last_stretch(generator, widths.masked ? widths.masked : widths.whole, first, widths.masked);
  PUSH(arena, stretches, last);
  return stretches;
}

static void begin_stretch(Generator *generator, const Stretch *stretch) {
  VectorEmitter *vectors = &generator->vectors;
  vectors->lanes = stretch->lanes;
  memset(vectors->values, 0, sizeof(Lanes) * (size_t)vectors->loop->body.nodes.count);
  generator->mask = NULL;
}

static void place_vector(Generator *generator, const Stretch *stretch, LLVMValueRef start) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBuilderRef builder = vectors->builder;
  generator->column = start;
  if (!stretch->last)
    return;
  LLVMValueRef is_last = LLVMBuildICmp(builder, LLVMIntSGT, start, stretch->last, "");
  if (!stretch->mask) {
    generator->column = LLVMBuildSelect(builder, is_last, stretch->last, start, "");
    return;
  }
  LLVMValueRef all = LLVMConstAllOnes(LLVMTypeOf(stretch->mask));
  generator->mask =
      LLVMBuildBitCast(builder, LLVMBuildSelect(builder, is_last, stretch->mask, all, ""),
                       vector_of(vectors, integer(vectors, 1)), "");
}

static LLVMValueRef stream_field(Generator *generator, LLVMTypeRef type, int stream, size_t field) {
  return load_field(generator, type, generator->streams, sizeof(Stream) * (size_t)stream + field);
}

static Repeat open_rows(Generator *generator) {
  for (int i = 0; i < generator->stream_count; i++)
    generator->rows[i] = stream_field(generator, generator->pointer, i, offsetof(Stream, data));
  Repeat rows = open_repeat(generator, word(generator, 0));
  for (int i = 0; i < generator->stream_count; i++) {
    LLVMValueRef first = generator->rows[i];
    generator->rows[i] = LLVMBuildPhi(generator->vectors.builder, generator->pointer, "");
    LLVMAddIncoming(generator->rows[i], &first, &rows.entry, 1);
  }
  return rows;
}

static void end_rows(Generator *generator, Repeat rows) {
  LLVMBasicBlockRef end_of_row = LLVMGetInsertBlock(generator->vectors.builder);
  for (int i = 0; i < generator->stream_count; i++) {
    LLVMValueRef next =
        advance(generator, generator->rows[i],
                stream_field(generator, generator->word, i, offsetof(Stream, row_step)));
    LLVMAddIncoming(generator->rows[i], &next, &end_of_row, 1);
  }
  end_repeat(generator, rows, 1);
}

static void emit_vector(Generator *generator, Accumulators totals) {
  emit_prefetches(generator);
  emit_nodes(generator, true);
  emit_stores(generator);
  accumulate(generator, totals);
}

static void emit_down_columns(Generator *generator, Arena *arena, const Stretch *stretch,
                              LLVMValueRef row_count) {
  begin_stretch(generator, stretch);
  Repeat along = open_repeat(generator, stretch->first);
  enter_repeat(generator, along, stretch->end);
  place_vector(generator, stretch, along.counter);
  Accumulators totals = begin_totals(generator, arena);
  Repeat rows = open_rows(generator);
  carry_totals(generator, totals, rows.entry);
  enter_repeat(generator, rows, row_count);
  emit_nodes(generator, false);
  emit_vector(generator, totals);
  end_rows(generator, rows);
  end_totals(generator, totals);
  end_repeat(generator, along, stretch->lanes);
}

static void emit_along_rows(Generator *generator, Arena *arena, Stretches stretches,
                            LLVMValueRef row_count) {
  Repeat rows = open_rows(generator);
  enter_repeat(generator, rows, row_count);
  begin_stretch(generator, stretches.items);
  Accumulators totals = begin_totals(generator, arena);
  FOR_EACH (stretch, stretches) {
    begin_stretch(generator, stretch);
    narrow_totals(generator, totals);
    emit_nodes(generator, false);
    Repeat along = open_repeat(generator, stretch->first);
    carry_totals(generator, totals, along.entry);
    enter_repeat(generator, along, stretch->end);
    place_vector(generator, stretch, along.counter);
    emit_vector(generator, totals);
    end_repeat(generator, along, stretch->lanes);
  }
  end_totals(generator, totals);
  end_rows(generator, rows);
}

static void emit_loops(Generator *generator, Arena *arena, LLVMValueRef function, Widths widths) {
  VectorEmitter *vectors = &generator->vectors;
  generator->streams = LLVMGetParam(function, 0);
  generator->columns = LLVMGetParam(function, 1);
  generator->takes_zeros = takes_zeros(vectors->loop);
  generator->varies = find_varying(generator, arena);
  for (int i = 0; i < generator->stream_count; i++)
    if (generator->modes[i] & STREAM_AHEAD)
      generator->aheads[i] = stream_field(generator, generator->word, i, offsetof(Stream, ahead));
  Stretches stretches = cut_row(generator, arena, widths);
  if (totals_are_columns(generator))
    FOR_EACH (stretch, stretches)
      emit_down_columns(generator, arena, stretch, LLVMGetParam(function, 2));
  else
    emit_along_rows(generator, arena, stretches, LLVMGetParam(function, 2));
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
                     const Loop *loop, Widths widths, const uint8_t *modes) {
  Arena arena = {0};
  LLVMContextRef context = LLVMGetModuleContext(module);
  int counted[NPU_MAX_RANK], counters = counted_axes(loop, counted),
                             operands = loop->inputs.count + loop->outputs.count;
  const Loop *expanded =
      expand_loop(&arena, with_known_counters(&arena, loop, modes), cpu_expansion, NULL);
  Generator generator = {.vectors = {context, module, LLVMCreateBuilderInContext(context), features,
                                     expanded,
                                     .values = NEW(&arena, Lanes, expanded->body.nodes.count)},
                         .modes = modes,
                         .word = LLVMInt64TypeInContext(context),
                         .pointer = LLVMPointerTypeInContext(context, 0),
                         .stream_count = operands + counters,
                         .rows = NEW(&arena, LLVMValueRef, operands + counters),
                         .aheads = NEW(&arena, LLVMValueRef, operands + counters)};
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
  emit_loops(&generator, &arena, function, widths);
  LLVMDisposeBuilder(vectors->builder);
  arena_free(&arena);
}
