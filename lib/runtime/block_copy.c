// Strided copies, for the operands that a kernel cannot stream. Each helper is inlined with a
// constant element size, so that the compiler turns it into vector moves and shuffles.
#include "runtime/tensors.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

#ifdef __x86_64__
#define FOR_EACH_CPU __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_CPU
#endif

enum { VECTOR_BYTES = 16, LINE = 64 };

typedef uint8_t Bytes __attribute__((vector_size(VECTOR_BYTES)));

// Interleaves the elements of the lower (0) or upper (1) halves of two vectors.
INLINE Bytes zip(Bytes a, Bytes b, int bytes, int half) {
#define PICK(i, n) ((i) / (2 * (n)) * (n) + (i) % (n) + (i) / (n) % 2 * VECTOR_BYTES)
#define ZIP(n, o)                                                                                  \
  __builtin_shufflevector(a, b, (o) + PICK(0, n), (o) + PICK(1, n), (o) + PICK(2, n),              \
                          (o) + PICK(3, n), (o) + PICK(4, n), (o) + PICK(5, n), (o) + PICK(6, n),  \
                          (o) + PICK(7, n), (o) + PICK(8, n), (o) + PICK(9, n), (o) + PICK(10, n), \
                          (o) + PICK(11, n), (o) + PICK(12, n), (o) + PICK(13, n),                 \
                          (o) + PICK(14, n), (o) + PICK(15, n))
#define ZIP_HALF(n) (half ? ZIP(n, VECTOR_BYTES / 2) : ZIP(n, 0))
  return bytes == 1   ? ZIP_HALF(1)
         : bytes == 2 ? ZIP_HALF(2)
         : bytes == 4 ? ZIP_HALF(4)
                      : ZIP_HALF(8);
}

// A square of one vector a side: as many rounds of zips as the side has bits transpose it.
INLINE void transpose_square(char *to, int64_t to_step, const char *from, int64_t from_step,
                             int bytes) {
  const ptrdiff_t side = VECTOR_BYTES / bytes;
  Bytes rows[VECTOR_BYTES], zipped[VECTOR_BYTES];
#pragma GCC unroll 16
  for (ptrdiff_t i = 0; i < side; i++)
    memcpy(&rows[i], from + i * from_step, VECTOR_BYTES);
#pragma GCC unroll 4
  for (int round = 1; round < side; round *= 2) {
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < side; i++)
      zipped[i] = zip(rows[i / 2], rows[i / 2 + side / 2], bytes, (int)(i % 2));
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < side; i++)
      rows[i] = zipped[i];
  }
#pragma GCC unroll 16
  for (ptrdiff_t i = 0; i < side; i++)
    memcpy(to + i * to_step, &rows[i], VECTOR_BYTES);
}

// The last squares overlap those before them.
INLINE void transpose_by_vectors(Block to, Block from, int64_t rows, int64_t columns, int bytes) {
  const int side = VECTOR_BYTES / bytes;
  for (int64_t next_column = 0; next_column < columns; next_column += side)
    for (int64_t next_row = 0; next_row < rows; next_row += side) {
      int64_t row = min64(next_row, rows - side), column = min64(next_column, columns - side);
      transpose_square(to.data + row * to.row_step + column * bytes, to.row_step,
                       from.data + row * bytes + column * from.column_step, from.column_step,
                       bytes);
    }
}

// Rows a power of two apart share a cache set, so each line is read once and written once, whole.
INLINE void transpose(Block to, Block from, int64_t rows, int64_t columns, int bytes) {
  const ptrdiff_t side = LINE / bytes, step = VECTOR_BYTES / bytes;
  if (min64(rows, columns) < side) {
    transpose_by_vectors(to, from, rows, columns, bytes);
    return;
  }
  _Alignas(LINE) char lines[LINE][LINE];
  for (int64_t next_column = 0; next_column < columns; next_column += side)
    for (int64_t next_row = 0; next_row < rows; next_row += side) {
      int64_t row = min64(next_row, rows - side), column = min64(next_column, columns - side);
      for (ptrdiff_t i = 0; i < side; i++) {
        const char *line = from.data + row * bytes + (column + i) * from.column_step;
        __builtin_prefetch((const void *)((uintptr_t)line + (uintptr_t)(side * from.column_step)),
                           0, 2);
        memcpy(lines[i], line, LINE);
      }
      for (ptrdiff_t i = 0; i < side; i += step)
        for (ptrdiff_t k = 0; k < side; k += step)
          transpose_square(to.data + (row + i) * to.row_step + (column + k) * bytes, to.row_step,
                           &lines[k][i * bytes], LINE, bytes);
    }
}

INLINE void copy_run(char *restrict to, int64_t to_step, const char *restrict from,
                     int64_t from_step, int64_t count, int bytes) {
#define COPY_AS(type)                                                                              \
  for (int64_t i = 0; i < count; i++) {                                                            \
    typedef type __attribute__((aligned(1), may_alias)) Element;                                   \
    ((Element *)to)[i * (to_step / bytes)] = ((const Element *)from)[i * (from_step / bytes)];     \
  }
  if (bytes == 1) {
    COPY_AS(uint8_t)
  } else if (bytes == 2) {
    COPY_AS(uint16_t)
  } else if (bytes == 4) {
    COPY_AS(uint32_t)
  } else {
    COPY_AS(uint64_t)
  }
}

INLINE void copy_rows(Block to, Block from, int64_t rows, int64_t columns, int bytes) {
#define COPY_ROWS(to_step, from_step)                                                              \
  for (int64_t row = 0; row < rows; row++)                                                         \
  copy_run(to.data + row * to.row_step, to_step, from.data + row * from.row_step, from_step,       \
           columns, bytes)
  // Small strides are common: pairs, colours and the like.
  int64_t size = bytes, stride = to.column_step == size ? from.column_step / size : -1;
  if (stride == 0)
    COPY_ROWS(size, 0);
  else if (stride == 1)
    COPY_ROWS(size, size);
  else if (stride == 2)
    COPY_ROWS(size, 2 * size);
  else if (stride == 3)
    COPY_ROWS(size, 3 * size);
  else if (stride == 4)
    COPY_ROWS(size, 4 * size);
  else
    COPY_ROWS(to.column_step, from.column_step);
}

static Block turned(Block block) { return (Block){block.data, block.column_step, block.row_step}; }

INLINE void copy_sized(Block to, Block from, int64_t rows, int64_t columns, int bytes) {
  enum { SHORT_RUN = 8 };
  bool has_squares = min64(rows, columns) >= VECTOR_BYTES / bytes;
  bool crosses = (to.column_step == bytes && from.row_step == bytes) ||
                 (to.row_step == bytes && from.column_step == bytes);
  if (has_squares && crosses ? to.column_step != bytes : columns < SHORT_RUN && rows > columns) {
    int64_t count = rows;
    to = turned(to);
    from = turned(from);
    rows = columns;
    columns = count;
  }
  if (has_squares && to.column_step == bytes && from.row_step == bytes && from.column_step)
    transpose(to, from, rows, columns, bytes);
  else
    copy_rows(to, from, rows, columns, bytes);
}

FOR_EACH_CPU static void copy_any(Block to, Block from, int64_t rows, int64_t columns, int bytes) {
  if (bytes == 1)
    copy_sized(to, from, rows, columns, 1);
  else if (bytes == 2)
    copy_sized(to, from, rows, columns, 2);
  else if (bytes == 4)
    copy_sized(to, from, rows, columns, 4);
  else
    copy_sized(to, from, rows, columns, 8);
}

void block_copy(Block to, Block from, int64_t rows, int64_t columns, int bytes) {
  copy_any(to, from, rows, columns, bytes);
}
