#include "driver/run.h"

#include "backend/cpu/memory.h"
#include "backend/cpu/tensors.h"

#include <inttypes.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 15 };
static const double SECONDS_PER_ROUND = 0.004;

typedef struct {
  const char *name;
  const NpuProgram *program; // NULL for the copy.
  int64_t calls;
  double seconds[ROUNDS];
  NpuStatistics memory;
} Contender;

typedef struct {
  Tensors arguments, results;
  char *from, *to;
  int64_t bytes; // That one call reads and writes, at the least.
} Bench;

static void copy_bytes(const Bench *bench) {
  int64_t total = bench->bytes / 2;
  if (!bench->from || !bench->to)
    return;
  if (total < 1 << 17) { // Threads would only slow it down.
    memcpy(bench->to, bench->from, (size_t)total);
    return;
  }
#pragma omp parallel
  {
    int64_t start = total * omp_get_thread_num() / omp_get_num_threads(),
            end = total * (omp_get_thread_num() + 1) / omp_get_num_threads();
    memcpy(bench->to + start, bench->from + start, (size_t)(end - start));
  }
}

static bool call(Bench *bench, const Contender *contender) {
  char *messages;
  if (!contender->program) {
    copy_bytes(bench);
    return true;
  }
  if (npuRun(contender->program, bench->arguments.tensors, bench->results.tensors, NULL,
             &messages) != NPU_OK) {
    print_messages(messages);
    return false;
  }
  release_tensors(bench->results);
  return true;
}

static double time_calls(Bench *bench, const Contender *contender) {
  double start = omp_get_wtime();
  for (int64_t i = 0; i < contender->calls; i++)
    call(bench, contender);
  return (omp_get_wtime() - start) / (double)contender->calls;
}

static bool warm_up(Bench *bench, Contender *contender) {
  npuStatistics();
  int64_t held = npuStatistics().peakBytes;
  if (!call(bench, contender))
    return false;
  contender->memory = npuStatistics();
  contender->memory.peakBytes -= held;
  contender->calls = 1;
  while (time_calls(bench, contender) * (double)contender->calls < SECONDS_PER_ROUND)
    contender->calls *= 2;
  return true;
}

static int64_t bytes_of(Tensors tensors) {
  int64_t bytes = 0;
  for (int i = 0; i < tensors.count; i++)
    bytes += tensor_elements(&tensors.tensors[i]) * TYPES[tensors.tensors[i].type].bytes;
  return bytes;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_figures(const Bench *bench, Contender *contender) {
  qsort(contender->seconds, ROUNDS, sizeof(double), ascending);
  double median = contender->seconds[ROUNDS / 2];
  printf("%s: %.3f us, %.2f GB/s", contender->name, median * 1e6,
         (double)bench->bytes / median * 1e-9);
  if (contender->program)
    printf(", %" PRId64 " allocations, peak %" PRId64 " bytes", contender->memory.allocations,
           contender->memory.peakBytes);
  printf("\n");
}

bool benchmark(const NpuProgram *program, const NpuProgram *peer, Tensors arguments) {
  Arena arena = {0};
  int results = npuSignature(program)->resultCount, count = peer ? 3 : 1;
  Bench bench = {arguments, {results, NEW(&arena, NpuTensor, results)}};
  Contender contenders[] = {{"npu-mlir", program}, {"stock", peer}, {"copy", NULL}};
  bool ok = warm_up(&bench, &contenders[0]);
  bench.bytes = bytes_of(arguments) + bytes_of(bench.results);
  if (ok && peer) {
    bench.from = memory_allocate((size_t)bench.bytes / 2);
    bench.to = memory_allocate((size_t)bench.bytes / 2);
    ok = bench.from && bench.to;
    if (ok)
      memset(bench.from, 1, (size_t)bench.bytes / 2);
    else
      complain("out of memory for the copy");
    ok = ok && warm_up(&bench, &contenders[1]) && warm_up(&bench, &contenders[2]);
  }
  for (int round = 0; ok && round < ROUNDS; round++)
    for (int i = 0; i < count; i++)
      contenders[i].seconds[round] = time_calls(&bench, &contenders[i]);
  for (int i = 0; ok && i < count; i++)
    print_figures(&bench, &contenders[i]);
  npuRelease(bench.from);
  npuRelease(bench.to);
  arena_free(&arena);
  return ok;
}
