// An entry is a digest of its key and contents, then the contents; it is named by its key's digest.
// Entries are spread over folders that are each bounded, so that no store lists the whole cache.
#include "backend/cpu/cache.h"

#include "backend/cpu/settings.h"
#include "support/file.h"

#include "llvm-c/blake3.h"
#include <dirent.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
  FOLDERS = 16,
  DEFAULT_MEGABYTES = 256,
  DIGEST_BYTES = LLVM_BLAKE3_OUT_LEN,
  MAX_ENTRY_BYTES = 1 << 24
};

static void digest(MlirStringRef key, MlirStringRef contents, uint8_t bytes[DIGEST_BYTES]) {
  llvm_blake3_hasher hasher;
  llvm_blake3_hasher_init(&hasher);
  llvm_blake3_hasher_update(&hasher, key.data, key.length);
  llvm_blake3_hasher_update(&hasher, contents.data, contents.length);
  llvm_blake3_hasher_finalize(&hasher, bytes, DIGEST_BYTES);
}

static double megabytes = DEFAULT_MEGABYTES;

static void read_size(void) { megabytes = setting_megabytes("NPU_MLIR_CACHE_MB", megabytes); }

static int64_t folder_limit(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_size);
  return (int64_t)(megabytes * (1 << 20) / FOLDERS);
}

// Code is loaded from here, so nobody else may be able to write to it.
static bool make_private(const char *path) {
  struct stat status;
  mkdir(path, S_IRWXU);
  return stat(path, &status) == 0 && status.st_uid == geteuid() &&
         !(status.st_mode & (S_IWGRP | S_IWOTH));
}

// NULL if there is no cache to use.
static const char *entry_path(Arena *arena, MlirStringRef key) {
  const char *base = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  if (!base || *base != '/')
    base = home ? format(arena, "%s/.cache", home) : NULL;
  if (!base || folder_limit() <= 0)
    return NULL;
  Text path = text_new(arena);
  for (const char *at = base; *at; at++) {
    text_append(&path, at, 1);
    if (!at[1] || at[1] == '/')
      mkdir(path.data, S_IRWXU);
  }
  text_print(&path, "/npu-mlir");
  if (!make_private(path.data))
    return NULL;
  uint8_t name[DIGEST_BYTES];
  digest(key, mlirStringRefCreate("", 0), name);
  text_print(&path, "/%x", name[0] % FOLDERS);
  if (!make_private(path.data))
    return NULL;
  text_print(&path, "/");
  for (int i = 0; i < DIGEST_BYTES / 2; i++)
    text_print(&path, "%02x", name[i]);
  return path.data;
}

MlirStringRef cache_load(Arena *arena, MlirStringRef key) {
  const char *path = entry_path(arena, key);
  Text entry = text_new(arena);
  if (!path || !read_file(path, MAX_ENTRY_BYTES, &entry) || entry.length <= DIGEST_BYTES)
    return mlirStringRefCreate(NULL, 0);
  MlirStringRef contents =
      mlirStringRefCreate(entry.data + DIGEST_BYTES, entry.length - DIGEST_BYTES);
  uint8_t expected[DIGEST_BYTES];
  digest(key, contents, expected);
  if (memcmp(expected, entry.data, DIGEST_BYTES) != 0)
    return mlirStringRefCreate(NULL, 0);
  utimensat(AT_FDCWD, path, NULL, 0);
  return contents;
}

typedef struct {
  const char *path;
  int64_t used_at, bytes;
} Entry;

static int newest_first(const void *a, const void *b) {
  int64_t x = ((const Entry *)a)->used_at, y = ((const Entry *)b)->used_at;
  return (x < y) - (x > y);
}

// Also takes what a killed writer left behind, once that is old enough.
static void evict(Arena *arena, const char *folder) {
  DIR *listing = opendir(folder);
  if (!listing)
    return;
  VEC(Entry) entries = {0};
  struct stat status;
  for (struct dirent *item; (item = readdir(listing));)
    if (stat(format(arena, "%s/%s", folder, item->d_name), &status) == 0 && S_ISREG(status.st_mode))
      PUSH(arena, entries,
           (Entry){format(arena, "%s/%s", folder, item->d_name),
                   status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec,
                   status.st_blocks * 512});
  if (entries.count)
    qsort(entries.items, (size_t)entries.count, sizeof(Entry), newest_first);
  int64_t room = folder_limit();
  FOR_EACH (entry, entries)
    if ((room -= entry->bytes) < 0)
      unlink(entry->path);
  closedir(listing);
}

void cache_store(MlirStringRef key, MlirStringRef contents) {
  Arena arena = {0};
  const char *path = entry_path(&arena, key);
  uint8_t check[DIGEST_BYTES];
  digest(key, contents, check);
  Text entry = text_new(&arena);
  text_append(&entry, check, DIGEST_BYTES);
  text_sink(contents, &entry);
  if (path && write_file(path, text_ref(&entry)))
    evict(&arena, format(&arena, "%.*s", (int)(strrchr(path, '/') - path), path));
  arena_free(&arena);
}
