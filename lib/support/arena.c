#include "support/arena.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
  FIRST_CHUNK_BYTES = 1 << 12,
  LARGEST_SMALL_CHUNK_BYTES = 1 << 18,
  HUGE_PAGE_BYTES = 1 << 21,
  ALIGNMENT = 16
};

struct ArenaChunk {
  struct ArenaChunk *previous;
  size_t bytes;
  _Alignas(ALIGNMENT) char data[];
};

// On small pages, a pass over a large module spends a fifth of its time in page faults.
static void *allocate_chunk(size_t *bytes) {
  if (*bytes <= LARGEST_SMALL_CHUNK_BYTES)
    return malloc(*bytes);
  *bytes = (*bytes + HUGE_PAGE_BYTES - 1) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
  void *memory = aligned_alloc(HUGE_PAGE_BYTES, *bytes);
  if (memory)
    madvise(memory, *bytes, MADV_HUGEPAGE);
  return memory;
}

static void add_chunk(Arena *arena, size_t needed) {
  size_t bytes = arena->chunks ? 2 * arena->chunks->bytes : 0;
  bytes = (size_t)max64((int64_t)bytes, FIRST_CHUNK_BYTES);
  bytes = (size_t)max64(min64((int64_t)bytes, HUGE_PAGE_BYTES),
                        (int64_t)(sizeof(struct ArenaChunk) + needed));
  struct ArenaChunk *chunk = allocate_chunk(&bytes);
  if (!chunk) { // MLIR itself stops here too; tensor memory never comes from an arena.
    fputs("error: the compiler is out of memory\n", stderr);
    _Exit(1);
  }
  chunk->previous = arena->chunks;
  chunk->bytes = bytes;
  *arena = (Arena){chunk, chunk->data, (char *)chunk + bytes};
}

void *arena_alloc(Arena *arena, size_t bytes) {
  bytes = (bytes + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
  if (!arena->next || (size_t)(arena->end - arena->next) < bytes)
    add_chunk(arena, bytes);
  void *memory = arena->next;
  arena->next += bytes;
  return memset(memory, 0, bytes);
}

void *arena_copy(Arena *arena, const void *data, size_t bytes) {
  void *copy = arena_alloc(arena, bytes);
  return bytes ? memcpy(copy, data, bytes) : copy;
}

void *arena_grow(Arena *arena, const void *items, int count, int *capacity, size_t item_bytes) {
  *capacity = count ? 2 * count : 4;
  void *grown = arena_alloc(arena, (size_t)*capacity * item_bytes);
  return count ? memcpy(grown, items, (size_t)count * item_bytes) : grown;
}

void *arena_resize(Arena *arena, void *block, size_t bytes) {
  INVARIANT(!block || block == arena->chunks->data, "only the latest block can grow");
  struct ArenaChunk *previous = block ? arena->chunks->previous : arena->chunks;
  struct ArenaChunk *chunk = realloc(block ? arena->chunks : NULL, sizeof *chunk + bytes);
  if (!chunk)
    return NULL;
  chunk->previous = previous;
  chunk->bytes = bytes;
  arena->chunks = chunk;
  return chunk->data;
}

void arena_free(Arena *arena) {
  for (struct ArenaChunk *chunk = arena->chunks, *previous; chunk; chunk = previous) {
    previous = chunk->previous;
    free(chunk);
  }
  *arena = (Arena){0};
}
