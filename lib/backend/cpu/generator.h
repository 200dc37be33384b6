// Generates a loop's code for this CPU, as LLVM IR that is already in vectors.
#ifndef NPU_BACKEND_CPU_GENERATOR_H
#define NPU_BACKEND_CPU_GENERATOR_H

#include "kernel/loop.h"

#include "llvm-c/Types.h"

// A kernel has a stream for each input, then each output, then each loop that the body counts.
typedef struct {
  char *data;       // An NpuTensor for a table; for a counter that is not staged, its value.
  int64_t row_step; // What to add to `data` for the next row.
  int64_t ahead;    // From what is read to what is prefetched meanwhile, in bytes.
} Stream;

// A stream's mode is its stride along a row, in elements, or one of the later values here. An
// output with a stride of n is one of n in a row, whose elements interleave to fill their memory.
// A table is dense if its last dimension is.
//
// An output whose node is a reduction is a total, which a call combines its elements into: one for
// each row if it is uniform, or for each column if it is dense. Totals come last.
enum {
  STREAM_UNIFORM = 0,
  STREAM_DENSE = 1,
  MAX_STRIDE = 8,
  STREAM_PREFETCHED = 14, // A dense input that no node reads: it is only brought into the cache.
  STREAM_STRIDE = 15,     // The bits that hold it.
  STREAM_COUNTING = 16,   // A counter that goes up by one along the row.
  STREAM_FIXED = 32,      // A counter that keeps its value along the row. Plus 1 + n if that is n.
  STREAM_BYPASS = 64, // Added to an output's stride: it is aligned, and written around the cache.
  STREAM_AHEAD = 128, // Added to a dense input's stride: it prefetches.
};

enum { KERNEL_DIVIDES_BY_ZERO = 1, KERNEL_INDEX_OUT_OF_RANGE = 2 };

// Computes `count` elements of an op that has no vector form, in place in `a`.
typedef void ScalarFallback(int op, int type, void *a, const void *b, int count);

// A row is taken in whole vectors, and the rest of it in masked ones. Either may have 0 lanes, for
// none. With masks, strides are at most 1. Without, a row has at least one vector, and its last may
// overlap the one before, unless there are totals.
typedef struct {
  int whole, masked;
} Widths;

// Returns the faults that it met.
typedef int CpuFunction(const Stream *streams, int64_t columns, int64_t rows,
                        ScalarFallback *fallback);

typedef struct {
  int vector_bytes;
  bool has_avx512;
  char library_abi; // The letter in libmvec's names for vectors of this size, or 0.
  void *vector_library;
} CpuFeatures;

enum { MAX_LANES = 64 };

// The most steps that the loop should take at once. Half as many will do too, down to one f32
// vector.
int cpu_lanes(const CpuFeatures *features, const Loop *loop);
// Lists the axes that the body counts, in the order of their streams, and returns their number.
int counted_axes(const Loop *loop, int axes[NPU_MAX_RANK]);
void emit_cpu_kernel(LLVMModuleRef module, const char *name, const CpuFeatures *features,
                     const Loop *loop, Widths widths, const uint8_t *modes);

#endif
