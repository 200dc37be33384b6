#include "backend/cpu/streams.h"

#include "backend/cpu/ops.h"

enum { CACHE_LINE = 64 };

LLVMValueRef word(const Generator *generator, int64_t value) {
  return LLVMConstInt(generator->word, (uint64_t)value, true);
}

static LLVMValueRef load(Generator *generator, LLVMTypeRef type, LLVMValueRef address) {
  LLVMValueRef value = LLVMBuildLoad2(generator->vectors.builder, type, address, "");
  LLVMSetAlignment(value, 1);
  return value;
}

LLVMValueRef advance(Generator *generator, LLVMValueRef address, LLVMValueRef bytes) {
  return LLVMBuildGEP2(generator->vectors.builder,
                       LLVMInt8TypeInContext(generator->vectors.context), address, &bytes, 1, "");
}

LLVMValueRef load_field(Generator *generator, LLVMTypeRef type, LLVMValueRef base, size_t offset) {
  return load(generator, type, advance(generator, base, word(generator, (int64_t)offset)));
}

static int mode_of(const Generator *generator, int stream) {
  return generator->modes[stream] & ~STREAM_MASKED;
}

// Spare lanes repeat the first, so that they raise no fault and take no slow path of their own.
static LLVMValueRef load_masked(Generator *generator, LLVMTypeRef element, LLVMValueRef address) {
  LLVMValueRef spare = splat(&generator->vectors, load(generator, element, address));
  return call_intrinsic(&generator->vectors, "llvm.masked.load",
                        (LLVMTypeRef[]){LLVMTypeOf(spare), generator->pointer}, 2,
                        (LLVMValueRef[]){address, generator->mask, spare}, 3);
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

// The CPU's own prefetcher loses track of streams that take turns in one page, such as a gate's.
static void prefetch(Generator *generator, LLVMValueRef address, int bytes) {
  enum { DISTANCE = 4096, READ = 0, SECOND_LEVEL = 2, DATA = 1 };
  LLVMTypeRef flag = integer(&generator->vectors, 32);
  for (int at = 0; at < bytes; at += CACHE_LINE) {
    LLVMValueRef arguments[] = {advance(generator, address, word(generator, DISTANCE + at)),
                                LLVMConstInt(flag, READ, false),
                                LLVMConstInt(flag, SECOND_LEVEL, false),
                                LLVMConstInt(flag, DATA, false)};
    call_intrinsic(&generator->vectors, "llvm.prefetch", &generator->pointer, 1, arguments,
                   COUNT(arguments));
  }
}

// Loads the vectors that the elements lie in. The last ends with the last element.
static Lanes load_stream(Generator *generator, int stream, NpuType type) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMTypeRef element = memory_type(vectors, type);
  int stride = mode_of(generator, stream), lanes = vectors->lanes, picks[MAX_LANES];
  if (stride == STREAM_UNIFORM)
    return from_memory(vectors, type,
                       splat(vectors, load(generator, element, generator->rows[stream])));
  if (generator->mask)
    return from_memory(
        vectors, type,
        load_masked(generator, element, element_address(generator, stream, type, 0)));
  if (generator->modes[vectors->loop->inputs.count] & STREAM_BYPASS)
    prefetch(generator, element_address(generator, stream, type, 0),
             stride * lanes * TYPES[type].bytes);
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
  LLVMBuilderRef builder = vectors->builder;
  if (mode_of(generator, stream) == STREAM_DENSE)
    return load_stream(generator, stream, NPU_INDEX);
  LLVMValueRef first = LLVMBuildPtrToInt(builder, generator->rows[stream], generator->word, ""),
               numbers[MAX_LANES];
  if (mode_of(generator, stream) == STREAM_FIXED)
    return (Lanes){splat(vectors, first)};
  for (int i = 0; i < vectors->lanes; i++)
    numbers[i] = word(generator, i);
  LLVMValueRef steps = LLVMConstVector(numbers, (unsigned)vectors->lanes);
  if (generator->mask)
    steps = LLVMBuildSelect(builder, generator->mask, steps, LLVMConstNull(LLVMTypeOf(steps)), "");
  return (Lanes){LLVMBuildAdd(
      builder, splat(vectors, LLVMBuildAdd(builder, first, generator->column, "")), steps, "")};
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
  LLVMTypeRef types[] = {vector_of(vectors, element), LLVMTypeOf(addresses)};
  LLVMValueRef arguments[] = {addresses, inside, LLVMConstNull(types[0])};
  return from_memory(vectors, node->type,
                     call_intrinsic(vectors, "llvm.masked.gather", types, 2, arguments, 3));
}

static int stream_of(const Generator *generator, const Node *node) {
  return node->op == OP_INPUT   ? (int)node->detail
         : node->op == OP_INDEX ? generator->counter_streams[node->detail]
                                : -1;
}

bool varies_along_row(const Generator *generator, const Node *leaf) {
  int stream = stream_of(generator, leaf);
  return stream >= 0 && mode_of(generator, stream) != STREAM_UNIFORM &&
         mode_of(generator, stream) != STREAM_FIXED;
}

Lanes read_leaf(Generator *generator, const Node *leaf) {
  return leaf->op == OP_INPUT   ? load_stream(generator, stream_of(generator, leaf), leaf->type)
         : leaf->op == OP_INDEX ? read_counter(generator, stream_of(generator, leaf))
                                : gather(generator, leaf);
}

static void store(Generator *generator, int stream, NpuType type, int offset, LLVMValueRef vector) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMValueRef address = element_address(generator, stream, type, offset);
  if (generator->mask) {
    call_intrinsic(vectors, "llvm.masked.store",
                   (LLVMTypeRef[]){LLVMTypeOf(vector), generator->pointer}, 2,
                   (LLVMValueRef[]){vector, address, generator->mask}, 3);
    return;
  }
  LLVMValueRef stored = LLVMBuildStore(vectors->builder, vector, address);
  LLVMSetAlignment(stored, 1);
  if (!(generator->modes[stream] & STREAM_BYPASS))
    return;
  LLVMSetAlignment(stored,
                   (unsigned)min64(CACHE_LINE, (int64_t)vectors->lanes * TYPES[type].bytes));
  set_metadata(vectors, stored, "nontemporal", (LLVMMetadataRef[]){metadata_number(vectors, 1)}, 1);
}

void emit_stores(Generator *generator) {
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
