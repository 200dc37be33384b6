// Faulting in a large block costs more than filling it, so a few freed ones are kept for reuse.
// A thread frees those that have waited for a second, and ends once there are none.
#include "backend/cpu/memory.h"

#include "backend/cpu/settings.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
  LINE = 64,
  HUGE_PAGE = 1 << 21,
  SMALLEST_KEPT = 1 << 17,
  MOST_KEPT = 16,
  DEFAULT_MEGABYTES = 256,
  TICK_MICROSECONDS = 500000,
  TICKS_KEPT = 2,
};

typedef struct {
  void *start;
  size_t bytes;
  bool may_be_kept;
  int ticks; // How long it has been kept.
} Header;

static struct {
  pthread_mutex_t lock;
  Header *kept[MOST_KEPT]; // Oldest first.
  int count;
  size_t kept_bytes, limit;
  bool is_watched;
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

static void *watch(void *unused) {
  for (bool goes_on = true; goes_on;) {
    usleep(TICK_MICROSECONDS);
    pthread_mutex_lock(&pool.lock);
    for (int i = pool.count; i-- > 0;)
      if (++pool.kept[i]->ticks >= TICKS_KEPT)
        free(take_kept(i)->start); // NOLINT(clang-analyzer-unix.Malloc): each turn takes another.
    goes_on = pool.is_watched = pool.count > 0;
    pthread_mutex_unlock(&pool.lock);
  }
  return unused;
}

static bool start_watching(void) {
  sigset_t all, usual; // The program's signals are not for this thread.
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  pthread_t thread;
  bool ok = pthread_create(&thread, NULL, watch, NULL) == 0 && pthread_detach(thread) == 0;
  pthread_sigmask(SIG_SETMASK, &usual, NULL);
  return ok;
}

static void lock(void) { pthread_mutex_lock(&pool.lock); }
static void unlock(void) { pthread_mutex_unlock(&pool.lock); }

// A forked child has no such thread.
static void start_afresh(void) {
  while (pool.count)
    free(take_kept(0)->start); // NOLINT(clang-analyzer-unix.Malloc): each turn takes another.
  pool.is_watched = false;
  unlock();
}

static void set_up(void) {
  pool.limit = (size_t)(setting_megabytes("NPU_MLIR_POOL_MB", DEFAULT_MEGABYTES) * (1 << 20));
  pthread_atfork(lock, unlock, start_afresh);
}

static bool fits_pool(size_t bytes) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  return bytes >= SMALLEST_KEPT && pthread_once(&once, set_up) == 0 && bytes <= pool.limit;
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
  bool may_be_kept = !is_plain && fits_pool(bytes);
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
  while (pool.count == MOST_KEPT || pool.kept_bytes + block->bytes > pool.limit)
    free(take_kept(0)->start); // NOLINT(clang-analyzer-unix.Malloc): each turn takes another.
  pool.kept[pool.count++] = block;
  pool.kept_bytes += block->bytes;
  block->ticks = 0;
  if (!pool.is_watched && !(pool.is_watched = start_watching()))
    free(take_kept(0)->start);
  pthread_mutex_unlock(&pool.lock);
}

void memory_statistics(NpuStatistics *statistics) {
  statistics->allocations = atomic_exchange(&pool.allocations, 0);
  statistics->peakBytes = atomic_exchange(&pool.peak_bytes, pool.live_bytes);
}
