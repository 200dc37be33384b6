#include "backend/cpu/streams.h"

#include "backend/cpu/ops.h"

enum { CACHE_LINE = 64, PREFETCH_DISTANCE = 4096 };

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
  return generator->modes[stream] & ~STREAM_AHEAD;
}

// Where zeros will not do, spare lanes repeat the first.
static LLVMValueRef load_masked(Generator *generator, LLVMTypeRef element, LLVMValueRef address) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMTypeRef type = vector_of(vectors, element);
  LLVMValueRef spare = generator->takes_zeros ? LLVMConstNull(type)
                                              : splat(vectors, load(generator, element, address));
  return call_intrinsic(vectors, "llvm.masked.load", (LLVMTypeRef[]){type, generator->pointer}, 2,
                        (LLVMValueRef[]){address, generator->mask, spare}, 3);
}

static void store_masked(Generator *generator, LLVMValueRef vector, LLVMValueRef address) {
  call_intrinsic(&generator->vectors, "llvm.masked.store",
                 (LLVMTypeRef[]){LLVMTypeOf(vector), generator->pointer}, 2,
                 (LLVMValueRef[]){vector, address, generator->mask}, 3);
}

// The column of each lane, plus `first`. Spare lanes repeat the first lane's.
static LLVMValueRef lane_columns(Generator *generator, LLVMValueRef first) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBuilderRef builder = vectors->builder;
  LLVMValueRef numbers[MAX_LANES];
  for (int i = 0; i < vectors->lanes; i++)
    numbers[i] = word(generator, i);
  LLVMValueRef steps = LLVMConstVector(numbers, (unsigned)vectors->lanes);
  if (generator->mask)
    steps = LLVMBuildSelect(builder, generator->mask, steps, LLVMConstNull(LLVMTypeOf(steps)), "");
  return LLVMBuildAdd(builder, splat(vectors, LLVMBuildAdd(builder, first, generator->column, "")),
                      steps, "");
}

static LLVMValueRef load_each(Generator *generator, LLVMTypeRef element, LLVMValueRef addresses,
                              LLVMValueRef mask) {
  LLVMTypeRef types[] = {vector_of(&generator->vectors, element), LLVMTypeOf(addresses)};
  LLVMValueRef arguments[] = {addresses, mask, LLVMConstNull(types[0])};
  return call_intrinsic(&generator->vectors, "llvm.masked.gather", types, 2, arguments, 3);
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

static void prefetch(Generator *generator, LLVMValueRef address, int distance, int bytes) {
  enum { READ = 0, SECOND_LEVEL = 2, DATA = 1 };
  LLVMTypeRef flag = integer(&generator->vectors, 32);
  for (int at = 0; at < bytes; at += CACHE_LINE) {
    LLVMValueRef arguments[] = {advance(generator, address, word(generator, distance + at)),
                                LLVMConstInt(flag, READ, false),
                                LLVMConstInt(flag, SECOND_LEVEL, false),
                                LLVMConstInt(flag, DATA, false)};
    call_intrinsic(&generator->vectors, "llvm.prefetch", &generator->pointer, 1, arguments,
                   COUNT(arguments));
  }
}

void emit_prefetches(Generator *generator) {
  const Accesses *inputs = &generator->vectors.loop->inputs;
  for (int s = 0; s < inputs->count; s++) {
    if (mode_of(generator, s) != STREAM_PREFETCHED)
      continue;
    int bytes = TYPES[inputs->items[s].type].bytes;
    LLVMValueRef offset =
        LLVMBuildMul(generator->vectors.builder, generator->column, word(generator, bytes), "");
    prefetch(generator, advance(generator, generator->rows[s], offset), 0,
             generator->vectors.lanes * bytes);
    generator->prefetches = true;
  }
}

// Loads the vectors that the elements lie in. The last ends with the last element.
Lanes load_stream(Generator *generator, int stream, NpuType type) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMTypeRef element = memory_type(vectors, type);
  int stride = mode_of(generator, stream), lanes = vectors->lanes, picks[MAX_LANES];
  if (stride == STREAM_UNIFORM)
    return from_memory(vectors, type,
                       splat(vectors, load(generator, element, generator->rows[stream])));
  if (generator->modes[stream] & STREAM_AHEAD) {
    LLVMValueRef address = element_address(generator, stream, type, 0);
    prefetch(generator, advance(generator, address, generator->aheads[stream]), 0,
             lanes * TYPES[type].bytes);
    generator->prefetches = true;
  }
  if (generator->mask)
    return from_memory(
        vectors, type,
        load_masked(generator, element, element_address(generator, stream, type, 0)));
  // The CPU's own prefetcher loses track of streams that take turns in one page, such as a gate's.
  if (generator->modes[vectors->loop->inputs.count] & STREAM_BYPASS && !generator->prefetches)
    prefetch(generator, element_address(generator, stream, type, 0), PREFETCH_DISTANCE,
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
  LLVMValueRef first = LLVMBuildPtrToInt(builder, generator->rows[stream], generator->word, "");
  return (Lanes){mode_of(generator, stream) == STREAM_FIXED ? splat(vectors, first)
                                                            : lane_columns(generator, first)};
}

static LLVMValueRef table_field(Generator *generator, const Node *gather, size_t list, int dim) {
  return load_field(generator, generator->word, generator->rows[gather->detail],
                    list + sizeof(int64_t) * (size_t)dim);
}

static LLVMValueRef table_element(Generator *generator, const Node *gather, LLVMValueRef offset) {
  LLVMValueRef data = load_field(generator, generator->pointer, generator->rows[gather->detail],
                                 offsetof(NpuTensor, data));
  return LLVMBuildGEP2(generator->vectors.builder, memory_type(&generator->vectors, gather->type),
                       data, &offset, 1, "");
}

// Whether the lanes read one element, or a run of a dense table as an embedding does.
static bool gathers_together(const Generator *generator, const Node *node, const int *indices,
                             int rank) {
  for (int dim = 0; dim + 1 < rank; dim++)
    if (generator->varies[indices[dim]])
      return false;
  const Node *last = node_at(&generator->vectors.loop->body, indices[rank - 1]);
  return !generator->varies[indices[rank - 1]] ||
         (last->op == OP_INDEX && mode_of(generator, (int)node->detail) == STREAM_DENSE &&
          mode_of(generator, generator->counter_streams[last->detail]) == STREAM_COUNTING);
}

static Lanes gather_together(Generator *generator, const Node *node, const int *indices, int rank) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBuilderRef builder = vectors->builder;
  bool is_run = generator->varies[indices[rank - 1]];
  LLVMValueRef offset = word(generator, 0), inside = LLVMConstAllOnes(integer(vectors, 1));
  for (int dim = 0; dim < rank; dim++) {
    LLVMValueRef index = LLVMBuildExtractElement(builder, vectors->values[indices[dim]].vector,
                                                 word(generator, 0), "");
    LLVMValueRef stride = table_field(generator, node, offsetof(NpuTensor, strides), dim);
    offset = LLVMBuildAdd(builder, offset, LLVMBuildMul(builder, index, stride, ""), "");
    if (is_run && dim + 1 == rank) { // The row's last column stands for them all.
      LLVMValueRef ahead = LLVMBuildSub(builder, generator->columns, generator->column, "");
      index =
          LLVMBuildAdd(builder, index, LLVMBuildSub(builder, ahead, word(generator, 1), ""), "");
    }
    LLVMValueRef size = table_field(generator, node, offsetof(NpuTensor, sizes), dim);
    inside = LLVMBuildAnd(builder, inside, LLVMBuildICmp(builder, LLVMIntULT, index, size, ""), "");
  }
  raise_unless(vectors, inside, KERNEL_INDEX_OUT_OF_RANGE);
  LLVMValueRef address = LLVMBuildSelect(builder, inside, table_element(generator, node, offset),
                                         vectors->scratch[0], "");
  LLVMTypeRef element = memory_type(vectors, node->type);
  return from_memory(vectors, node->type,
                     !is_run           ? splat(vectors, load(generator, element, address))
                     : generator->mask ? load_masked(generator, element, address)
                                       : load(generator, vector_of(vectors, element), address));
}

static Lanes gather(Generator *generator, const Node *node) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMBuilderRef builder = vectors->builder;
  int indices[NPU_MAX_RANK], rank = gather_indices(&vectors->loop->body, node, indices);
  if (gathers_together(generator, node, indices, rank))
    return gather_together(generator, node, indices, rank);
  LLVMValueRef offset = splat_integer(vectors, 64, 0), inside = splat_integer(vectors, 1, 1);
  for (int dim = 0; dim < rank; dim++) {
    LLVMValueRef index = vectors->values[indices[dim]].vector;
    LLVMValueRef size = table_field(generator, node, offsetof(NpuTensor, sizes), dim);
    LLVMValueRef stride = table_field(generator, node, offsetof(NpuTensor, strides), dim);
    inside = LLVMBuildAnd(builder, inside,
                          LLVMBuildICmp(builder, LLVMIntULT, index, splat(vectors, size), ""), "");
    offset =
        LLVMBuildAdd(builder, offset, LLVMBuildMul(builder, index, splat(vectors, stride), ""), "");
  }
  raise_if(vectors, LLVMBuildNot(builder, inside, ""), KERNEL_INDEX_OUT_OF_RANGE);
  return from_memory(vectors, node->type,
                     load_each(generator, memory_type(vectors, node->type),
                               table_element(generator, node, offset), inside));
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

void store_stream(Generator *generator, int stream, NpuType type, int offset, LLVMValueRef vector) {
  VectorEmitter *vectors = &generator->vectors;
  LLVMValueRef address = element_address(generator, stream, type, offset);
  if (generator->mask) {
    store_masked(generator, vector, address);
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
    if (is_total(loop, outputs))
      break;
    count = generator->modes[stream] & STREAM_STRIDE;
    LLVMValueRef values[MAX_STRIDE];
    for (int i = 0; i < count; i++)
      values[i] = to_memory(vectors, outputs->type, vectors->values[outputs[i].node].vector);
    for (int offset = 0; offset < count * lanes; offset += lanes) {
      for (int i = 0; i < lanes; i++)
        picks[i] = (offset + i) % count * lanes + (offset + i) / count;
      store_stream(generator, stream, outputs->type, offset,
                   pick_lanes(vectors, values, count, picks));
    }
  }
}
