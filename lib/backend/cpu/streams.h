// How a CPU kernel reads and writes one vector of its streams.
#ifndef NPU_BACKEND_CPU_STREAMS_H
#define NPU_BACKEND_CPU_STREAMS_H

#include "backend/cpu/vectors.h"

typedef struct {
  VectorEmitter vectors;
  const uint8_t *modes;
  int stream_count;
  LLVMTypeRef word, pointer;
  LLVMValueRef *rows;   // The start of the current row in each stream.
  LLVMValueRef *aheads; // For each stream that prefetches.
  LLVMValueRef streams, columns, column;
  LLVMValueRef mask;  // The lanes inside the row, or null for a whole vector.
  const bool *varies; // For each node: along a row.
  bool takes_zeros;   // In spare lanes they raise no fault, and take no slow path.
  bool prefetches;    // Its modes say what to prefetch.
  int counter_streams[NPU_MAX_RANK];
} Generator;

LLVMValueRef word(const Generator *generator, int64_t value);
LLVMValueRef advance(Generator *generator, LLVMValueRef address, LLVMValueRef bytes);
LLVMValueRef load_field(Generator *generator, LLVMTypeRef type, LLVMValueRef base, size_t offset);

// By itself, whatever its operands do.
bool varies_along_row(const Generator *generator, const Node *leaf);
// For an input, a counter or a gather.
Lanes read_leaf(Generator *generator, const Node *leaf);
void emit_prefetches(Generator *generator);
Lanes load_stream(Generator *generator, int stream, NpuType type);
// `offset` is in elements, from the current column.
void store_stream(Generator *generator, int stream, NpuType type, int offset, LLVMValueRef vector);

static inline bool is_total(const Loop *loop, const Access *output) {
  return node_at(&loop->body, output->node)->op == OP_REDUCE;
}
// Of the outputs that are not totals.
void emit_stores(Generator *generator);

#endif
