#include "support/map.h"

#include <string.h>

struct MapEntry {
  const void *key;
  intptr_t detail;
  const void *value;
};

static struct MapEntry *find(const Map *map, const void *key, intptr_t detail) {
  size_t mask = map->capacity - 1;
  for (size_t at = hash_mix(hash_mix(0, (uintptr_t)key), (uint64_t)detail);; at++) {
    struct MapEntry *entry = &map->entries[at & mask];
    if (!entry->key || (entry->key == key && entry->detail == detail))
      return entry;
  }
}

void *map_get(const Map *map, const void *key, intptr_t detail) {
  return map->count ? (void *)find(map, key, detail)->value : NULL;
}

static void grow(Arena *arena, Map *map) {
  Map old = *map;
  map->capacity = old.capacity ? 2 * old.capacity : 32;
  map->entries = NEW(arena, struct MapEntry, map->capacity);
  for (size_t i = 0; i < old.capacity; i++)
    if (old.entries[i].key)
      *find(map, old.entries[i].key, old.entries[i].detail) = old.entries[i];
}

void map_put(Arena *arena, Map *map, const void *key, intptr_t detail, const void *value) {
  if (4 * map->count >= 3 * map->capacity)
    grow(arena, map);
  struct MapEntry *entry = find(map, key, detail);
  map->count += !entry->key;
  *entry = (struct MapEntry){key, detail, value};
}

uint64_t hash_bytes(const void *data, size_t length) {
  uint64_t hash = length;
  for (size_t at = 0; at < length; at += sizeof hash) {
    uint64_t word = 0;
    memcpy(&word, (const char *)data + at, length - at < sizeof word ? length - at : sizeof word);
    hash = hash_mix(hash, word);
  }
  return hash;
}
