// A hash map in an arena, from a pointer and a number to a pointer.
#ifndef NPU_SUPPORT_MAP_H
#define NPU_SUPPORT_MAP_H

#include "support/arena.h"

typedef struct {
  struct MapEntry *entries;
  size_t count, capacity;
} Map;

// Returns NULL for a key that is absent.
void *map_get(const Map *map, const void *key, intptr_t detail);
void map_put(Arena *arena, Map *map, const void *key, intptr_t detail, const void *value);

static inline uint64_t hash_mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
  return hash ^ (hash >> 32);
}

uint64_t hash_bytes(const void *data, size_t length);

#endif
