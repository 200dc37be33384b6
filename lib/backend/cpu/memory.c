// Faulting in a large block costs more than filling it, so a few freed ones are kept for reuse.
#include "backend/cpu/memory.h"

#include "support/arena.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
  LINE = 64,
  HUGE_PAGE = 1 << 21,
  SMALLEST_KEPT = 1 << 17,
  MOST_KEPT = 16,
  MOST_KEPT_BYTES = 1 << 29
};

typedef struct {
  void *start;
  size_t bytes;
  bool may_be_kept;
} Header;

static struct {
  pthread_mutex_t lock;
  Header *kept[MOST_KEPT]; // Oldest first.
  int count;
  size_t kept_bytes;
  atomic_llong allocations, live_bytes, peak_bytes;
} pool = {PTHREAD_MUTEX_INITIALIZER};

void memory_advise_huge(void *data, size_t bytes) {
  size_t lead = -(uintptr_t)data % HUGE_PAGE;
  if (bytes >= lead + HUGE_PAGE)
    madvise((char *)data + lead, (bytes - lead) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

static Header *take_kept(int at) {
  Header *block = pool.kept[at];
  pool.kept_bytes -= block->bytes;
  for (pool.count--; at < pool.count; at++)
    pool.kept[at] = pool.kept[at + 1];
  return block;
}

// A miss empties the pool as far as the request is large, so that the pool never raises the peak.
static Header *reuse(size_t bytes) {
  Header *block = NULL;
  if (pthread_mutex_trylock(&pool.lock) != 0)
    return NULL;
  for (int i = pool.count; !block && i-- > 0;)
    if (pool.kept[i]->bytes == bytes)
      block = take_kept(i);
  for (size_t freed = 0; !block && pool.count && freed < bytes;) {
    Header *oldest = take_kept(0);
    freed += oldest->bytes;
    free(oldest->start);
  }
  pthread_mutex_unlock(&pool.lock);
  return block;
}

static void count_bytes(long long change) {
  // Exact for one thread, which is how they are measured, and without the cost of a locked add.
  long long live = atomic_load_explicit(&pool.live_bytes, memory_order_relaxed) + change;
  atomic_store_explicit(&pool.live_bytes, live, memory_order_relaxed);
  atomic_store_explicit(&pool.allocations,
                        atomic_load_explicit(&pool.allocations, memory_order_relaxed) +
                            (change >= 0),
                        memory_order_relaxed);
  if (live > atomic_load_explicit(&pool.peak_bytes, memory_order_relaxed))
    atomic_store_explicit(&pool.peak_bytes, live, memory_order_relaxed);
}

static void *allocate(size_t bytes, bool is_plain) {
  bytes += !bytes;
  bool may_be_kept = !is_plain && bytes >= SMALLEST_KEPT && bytes <= MOST_KEPT_BYTES;
  Header *block = may_be_kept ? reuse(bytes) : NULL;
  if (!block) {
    size_t alignment = !is_plain && bytes >= 2 * (size_t)HUGE_PAGE ? HUGE_PAGE : LINE;
    char *start = bytes <= PTRDIFF_MAX / 2 ? malloc(bytes + alignment + sizeof(Header)) : NULL;
    if (!start)
      return NULL;
    char *data = start + sizeof(Header);
    block = (Header *)(data + -(uintptr_t)data % alignment) - 1;
    *block = (Header){start, bytes, may_be_kept};
    if (alignment == HUGE_PAGE)
      memory_advise_huge(block + 1, bytes);
  }
  count_bytes((long long)bytes);
  return block + 1;
}

void *memory_allocate(size_t bytes) { return allocate(bytes, false); }
void *memory_allocate_plainly(size_t bytes) { return allocate(bytes, true); }

void npuRelease(void *owner) {
  if (!owner)
    return;
  Header *block = (Header *)owner - 1;
  count_bytes(-(long long)block->bytes);
  if (!block->may_be_kept || pthread_mutex_trylock(&pool.lock) != 0) {
    free(block->start);
    return;
  }
  while (pool.count == MOST_KEPT || pool.kept_bytes + block->bytes > MOST_KEPT_BYTES)
    free(take_kept(0)->start); // NOLINT(clang-analyzer-unix.Malloc): each turn takes another.
  pool.kept[pool.count++] = block;
  pool.kept_bytes += block->bytes;
  pthread_mutex_unlock(&pool.lock);
}

void memory_statistics(NpuStatistics *statistics) {
  statistics->allocations = atomic_exchange(&pool.allocations, 0);
  statistics->peakBytes = atomic_exchange(&pool.peak_bytes, pool.live_bytes);
}
