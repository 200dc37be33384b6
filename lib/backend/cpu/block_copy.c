// Each helper is inlined with a constant element size, so that the compiler makes vector code of
// it.
#include "backend/cpu/block_copy.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

#ifdef __x86_64__
#define FOR_EACH_CPU __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_CPU
#endif

#define WITH_ELEMENT(type, ...)                                                                    \
  do {                                                                                             \
    typedef type Element __attribute__((aligned(1), may_alias));                                   \
    __VA_ARGS__;                                                                                   \
  } while (0)
// Runs the statements with the type Element, of `bytes`.
#define FOR_SIZE(bytes, ...)                                                                       \
  if ((bytes) == 1)                                                                                \
    WITH_ELEMENT(uint8_t, __VA_ARGS__);                                                            \
  else if ((bytes) == 2)                                                                           \
    WITH_ELEMENT(uint16_t, __VA_ARGS__);                                                           \
  else if ((bytes) == 4)                                                                           \
    WITH_ELEMENT(uint32_t, __VA_ARGS__);                                                           \
  else                                                                                             \
    WITH_ELEMENT(uint64_t, __VA_ARGS__)

enum { VECTOR = 32, SHORT_RUN = 8 };

INLINE void copy_run(char *restrict to, int64_t to_step, const char *restrict from,
                     int64_t from_step, int64_t count, int bytes) {
  for (int64_t i = 0; i < count; i++)
    FOR_SIZE(bytes, ((Element *)to)[i * (to_step / bytes)] =
                        ((const Element *)from)[i * (from_step / bytes)]);
}

INLINE void copy_rows(Block to, Block from, int64_t rows, int64_t columns, int bytes) {
#define COPY_ROWS(to_step, from_step)                                                              \
  for (int64_t row = 0; row < rows; row++)                                                         \
  copy_run(to.data + row * to.row_step, to_step, from.data + row * from.row_step, from_step,       \
           columns, bytes)
  if (to.column_step == bytes && from.column_step == 0)
    COPY_ROWS(bytes, 0);
  else if (to.column_step == bytes && from.column_step == bytes)
    COPY_ROWS(bytes, bytes);
  else
    COPY_ROWS(to.column_step, from.column_step);
}

// Fills short rows with one element each, by stores that run on into the next rows. Returns the
// rows that it could fill so.
INLINE int64_t repeat_elements(Block to, Block from, int64_t rows, int vectors, int bytes) {
  int64_t filled = max64(rows + 1 - ceil_div((int64_t)vectors * VECTOR, to.row_step), 0);
  for (int64_t row = 0; row < filled; row++)
    FOR_SIZE(bytes, typedef Element Vector __attribute__((vector_size(VECTOR)));
             Vector repeated = (Vector){0} + *(const Element *)(from.data + row * from.row_step);
             for (ptrdiff_t i = 0; i < vectors; i++)
                 memcpy(to.data + row * to.row_step + i * VECTOR, &repeated, VECTOR));
  return filled;
}

static Block turned(Block block) { return (Block){block.data, block.column_step, block.row_step}; }

INLINE void copy_sized(Block to, Block from, int64_t rows, int64_t columns, int bytes) {
  if (rows > 1 && !from.column_step && to.column_step == bytes && to.row_step == columns * bytes &&
      to.row_step <= 2 * (int64_t)VECTOR) {
    int64_t filled = to.row_step <= VECTOR ? repeat_elements(to, from, rows, 1, bytes)
                                           : repeat_elements(to, from, rows, 2, bytes);
    to.data += filled * to.row_step;
    from.data += filled * from.row_step;
    rows -= filled;
  }
  bool turns = columns < SHORT_RUN && rows > columns;
  copy_rows(turns ? turned(to) : to, turns ? turned(from) : from, turns ? columns : rows,
            turns ? rows : columns, bytes);
}

FOR_EACH_CPU static void copy_any(Block to, Block from, int64_t rows, int64_t columns, int bytes) {
  FOR_SIZE(bytes, copy_sized(to, from, rows, columns, sizeof(Element)));
}

void block_copy(Block to, Block from, int64_t rows, int64_t columns, int bytes) {
  // NOLINTNEXTLINE(readability-suspicious-call-argument): turning swaps rows and columns.
  if (!transpose(to, from, rows, columns, bytes) &&
      !transpose(turned(to), turned(from), columns, rows, bytes))
    copy_any(to, from, rows, columns, bytes);
}
