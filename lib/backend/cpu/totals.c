// Along a row, element i of a float sum goes to partial sum i % MAX_LANES, however many lanes the
// kernel has, and those are added in halves. So its bits depend neither on the rest of the kernel
// nor on the CPU.
#include "backend/cpu/totals.h"

#include "backend/cpu/ops.h"

enum { LEAST_LANES = 4 };

// The vectors take turns. Adding halves gives the same wherever the turns end.
struct Accumulator {
  const Node *node;
  int stream, count;
  LLVMValueRef parts[MAX_LANES / LEAST_LANES];
};

static const struct {
  int instruction; // An LLVMOpcode, or 0 for the intrinsic of this name.
  const char *name;
} COMBINERS[NO_OPCODE] = {
    [OP_ADDF] = {LLVMFAdd},       [OP_MULF] = {LLVMFMul},       [OP_ADDI] = {LLVMAdd, "add"},
    [OP_MULI] = {LLVMMul, "mul"}, [OP_ANDI] = {LLVMAnd, "and"}, [OP_ORI] = {LLVMOr, "or"},
    [OP_XORI] = {LLVMXor, "xor"}, [OP_MAXSI] = {0, "smax"},     [OP_MINSI] = {0, "smin"},
    [OP_MAXUI] = {0, "umax"},     [OP_MINUI] = {0, "umin"},
};

static LLVMValueRef call_named(VectorEmitter *vectors, const char *prefix, const Node *reduction,
                               LLVMValueRef *operands, int count) {
  char name[32];
  snprintf(name, sizeof name, "%s%s", prefix, COMBINERS[reduction->detail].name);
  return call_intrinsic(vectors, name, (LLVMTypeRef[]){LLVMTypeOf(operands[0])}, 1, operands,
                        count);
}

static LLVMValueRef combine(VectorEmitter *vectors, const Node *reduction, LLVMValueRef a,
                            LLVMValueRef b) {
  int instruction = COMBINERS[reduction->detail].instruction;
  return instruction ? LLVMBuildBinOp(vectors->builder, instruction, a, b, "")
                     : call_named(vectors, "llvm.", reduction, (LLVMValueRef[]){a, b}, 2);
}

bool totals_are_columns(const Generator *generator) {
  const Loop *loop = generator->vectors.loop;
  int last = loop->inputs.count + loop->outputs.count - 1;
  return is_total(loop, loop_operand(loop, last)) && generator->modes[last] & STREAM_STRIDE;
}

Accumulators begin_totals(Generator *generator, Arena *arena) {
  VectorEmitter *vectors = &generator->vectors;
  const Loop *loop = vectors->loop;
  Accumulators all = {NEW(arena, Accumulator, loop->outputs.count), 0};
  for (int i = 0; i < loop->outputs.count; i++) {
    if (!is_total(loop, &loop->outputs.items[i]))
      continue;
    const Node *node = node_at(&loop->body, loop->outputs.items[i].node);
    bool takes_turns = is_float(node->type) && !totals_are_columns(generator);
    Accumulator *accumulator = &all.items[all.count++];
    *accumulator =
        (Accumulator){node, loop->inputs.count + i, takes_turns ? MAX_LANES / vectors->lanes : 1};
    LLVMValueRef start =
        as_type(vectors,
                splat_integer(vectors, TYPES[node->type].bits,
                              reduction_identity((Opcode)node->detail, node->type)),
                node->type);
    for (int k = 0; k < accumulator->count; k++)
      accumulator->parts[k] = start;
  }
  return all;
}

void narrow_totals(Generator *generator, Accumulators accumulators) {
  VectorEmitter *vectors = &generator->vectors;
  FOR_EACH (each, accumulators) {
    int lanes = vectors->lanes, pieces = (int)LLVMGetVectorSize(LLVMTypeOf(each->parts[0])) / lanes;
    each->count *= pieces;
    for (int k = each->count; pieces > 1 && k-- > 0;)
      each->parts[k] = run_of_lanes(vectors, each->parts[k / pieces], each->parts[k / pieces],
                                    k % pieces * lanes, lanes);
    for (; !is_float(each->node->type) && each->count > 1; each->count--)
      each->parts[0] = combine(vectors, each->node, each->parts[0], each->parts[each->count - 1]);
  }
}

void carry_totals(Generator *generator, Accumulators accumulators, LLVMBasicBlockRef entry) {
  FOR_EACH (each, accumulators)
    for (int k = 0; k < each->count; k++) {
      LLVMValueRef start = each->parts[k];
      each->parts[k] = LLVMBuildPhi(generator->vectors.builder, LLVMTypeOf(start), "");
      LLVMAddIncoming(each->parts[k], &start, &entry, 1);
    }
}

void accumulate(Generator *generator, Accumulators accumulators) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBasicBlockRef block = LLVMGetInsertBlock(vectors->builder);
  FOR_EACH (each, accumulators) {
    LLVMValueRef next = combine(vectors, each->node, each->parts[0],
                                vectors->values[each->node->operands[0]].vector);
    if (generator->mask && !totals_are_columns(generator))
      next = LLVMBuildSelect(vectors->builder, generator->mask, next, each->parts[0], "");
    for (int k = 0; k < each->count; k++)
      LLVMAddIncoming(each->parts[k], k + 1 < each->count ? &each->parts[k + 1] : &next, &block, 1);
  }
}

static LLVMValueRef combine_lanes(VectorEmitter *vectors, Accumulator *accumulator) {
  const Node *node = accumulator->node;
  LLVMValueRef *parts = accumulator->parts;
  if (!is_float(node->type))
    return call_named(vectors, "llvm.vector.reduce.", node, parts, 1);
  for (int half = accumulator->count / 2; half; half /= 2)
    for (int k = 0; k < half; k++)
      parts[k] = combine(vectors, node, parts[k], parts[k + half]);
  LLVMValueRef rest = parts[0];
  for (int half = vectors->lanes / 2; half; half /= 2)
    rest = combine(vectors, node, run_of_lanes(vectors, rest, rest, 0, half),
                   run_of_lanes(vectors, rest, rest, half, half));
  return LLVMBuildExtractElement(vectors->builder, rest, LLVMConstNull(integer(vectors, 32)), "");
}

void end_totals(Generator *generator, Accumulators accumulators) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBuilderRef builder = vectors->builder;
  bool are_columns = totals_are_columns(generator);
  FOR_EACH (each, accumulators) {
    NpuType type = loop_operand(vectors->loop, each->stream)->type;
    LLVMValueRef home = generator->rows[each->stream];
    LLVMValueRef total =
        are_columns
            ? load_stream(generator, each->stream, type).vector
            : load_field(generator, LLVMGetElementType(register_type(vectors, type)), home, 0);
    LLVMValueRef part = are_columns ? each->parts[0] : combine_lanes(vectors, each);
    if (type != each->node->type)
      part = LLVMBuildFPExt(builder, part, LLVMTypeOf(total), "");
    total = combine(vectors, each->node, total, part);
    if (are_columns)
      store_stream(generator, each->stream, type, 0, to_memory(vectors, type, total));
    else
      LLVMBuildStore(builder, total, home);
  }
}
