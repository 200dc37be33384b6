// Transposes a block in squares of one vector a side, with the widest vectors that fit.
#include "backend/cpu/block_copy.h"

#include "backend/cpu/jit.h"

#define INLINE static inline __attribute__((always_inline))

enum { LANE = 16 }; // Shuffles within this many bytes are the cheapest.

// Interleaves runs of n bytes from the lower (0) or upper (1) halves of each `span` of a and b.
#define PICK(i, n, span, half)                                                                     \
  ((i) / (span) * (span) + (half) * (span) / 2 + (i) % (span) / (2 * (n)) * (n) + (i) % (n) +      \
   (i) / (n) % 2 * WIDTH)
#define PICK_4(i, ...)                                                                             \
  PICK(i, __VA_ARGS__), PICK((i) + 1, __VA_ARGS__), PICK((i) + 2, __VA_ARGS__),                    \
      PICK((i) + 3, __VA_ARGS__)
#define PICK_16(i, ...)                                                                            \
  PICK_4(i, __VA_ARGS__), PICK_4((i) + 4, __VA_ARGS__), PICK_4((i) + 8, __VA_ARGS__),              \
      PICK_4((i) + 12, __VA_ARGS__)
#define PICK_32(i, ...) PICK_16(i, __VA_ARGS__), PICK_16((i) + 16, __VA_ARGS__)
#define PICK_64(i, ...) PICK_32(i, __VA_ARGS__), PICK_32((i) + 32, __VA_ARGS__)
#define JOIN(name, width) name##_##width
#define WITH_WIDTH(name, width) JOIN(name, width)
#define WIDE(name) WITH_WIDTH(name, WIDTH)
#define ZIP(a, b, ...) __builtin_shufflevector(a, b, WIDE(PICK)(0, __VA_ARGS__))
#define ZIP_RUNS(a, b, n, half)                                                                    \
  ((n) == 1   ? ZIP(a, b, 1, LANE, half)                                                           \
   : (n) == 2 ? ZIP(a, b, 2, LANE, half)                                                           \
   : (n) == 4 ? ZIP(a, b, 4, LANE, half)                                                           \
   : (n) == 8 ? ZIP(a, b, 8, LANE, half)                                                           \
              : ZIP(a, b, LANE, WIDTH, half))

#define WIDTH 16
#define TARGET
#include "backend/cpu/transpose.inc"

#ifdef __x86_64__
#define WIDTH 32
#define TARGET __attribute__((target("avx2")))
#include "backend/cpu/transpose.inc"

#define WIDTH 64
#define TARGET __attribute__((target("avx512bw")))
#include "backend/cpu/transpose.inc"
#endif

bool transpose(Block to, Block from, int64_t rows, int64_t columns, int bytes) {
  int64_t width = min64(min64(rows, columns) * bytes, cpu_features()->vector_bytes);
  if (width < LANE || to.column_step != bytes || from.row_step != bytes || !from.column_step)
    return false;
  void (*widest)(Block, Block, int64_t, int64_t, int) = transpose_16;
#ifdef __x86_64__
  widest = width >= 64 && bytes > 1 ? transpose_64 : width >= 32 ? transpose_32 : widest;
#endif
  widest(to, from, rows, columns, bytes);
  return true;
}
