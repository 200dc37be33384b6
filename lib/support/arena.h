// Memory that lives as long as one job, and arrays that grow in it.
#ifndef NPU_SUPPORT_ARENA_H
#define NPU_SUPPORT_ARENA_H

#include "support/invariant.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  struct ArenaChunk *chunks;
  char *next, *end;
} Arena;

// Returns zeroed memory.
void *arena_alloc(Arena *arena, size_t bytes);
void *arena_copy(Arena *arena, const void *data, size_t bytes);
// As realloc, for a block whose size the input decides: it is not zeroed, and the result is NULL if
// memory runs out. `block` is NULL, or the arena's latest allocation and from this function.
void *arena_resize(Arena *arena, void *block, size_t bytes);
void arena_free(Arena *arena);
void *arena_grow(Arena *arena, const void *items, int count, int *capacity, size_t item_bytes);

#define NEW(arena, type, count) ((type *)arena_alloc(arena, sizeof(type) * (size_t)(count)))
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#define VEC(type)                                                                                  \
  struct {                                                                                         \
    type *items;                                                                                   \
    int count, capacity;                                                                           \
  }

// Pointers into the array do not survive a push.
#define PUSH(arena, vec, ...)                                                                      \
  do {                                                                                             \
    __typeof__(*(vec).items) pushed = (__VA_ARGS__);                                               \
    if ((vec).count == (vec).capacity)                                                             \
      (vec).items =                                                                                \
          (__typeof__((vec).items))arena_grow(arena, (const void *)(vec).items, (vec).count,       \
                                              &(vec).capacity, sizeof(__typeof__(pushed)));        \
    (vec).items[(vec).count++] = pushed;                                                           \
  } while (0)

#define FOR_EACH(item, vec)                                                                        \
  for (__typeof__(*(vec).items) *item = (vec).items; item && item < (vec).items + (vec).count;     \
       item++)

typedef VEC(int) Ints;

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }

#endif
