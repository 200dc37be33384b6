#include "backend/cpu/kernel.h"

#include "backend/cpu/jit.h"
#include "backend/cpu/stage_plan.h"

#include <stdlib.h>

typedef struct Variant {
  struct Variant *next;
  CpuFunction *function;
  Widths widths;
  uint8_t modes[];
} Variant;

typedef struct Unrolled {
  struct Unrolled *next;
  Arena arena; // It holds this too.
  CpuKernel *kernel;
  int counter;
} Unrolled;

static void copy_accesses(Arena *arena, Accesses *accesses) {
  accesses->items = arena_copy(arena, accesses->items, sizeof(Access) * (size_t)accesses->count);
  FOR_EACH (access, *accesses)
    access->map =
        index_map_compose(arena, access->map, index_map_identity(arena, access->map.axes));
}

CpuKernel *cpu_kernel_create(Arena *arena, const Loop *original) {
  Loop *loop = loop_new(arena, original, original->rank, original->sizes);
  loop->inputs = original->inputs;
  loop->outputs = original->outputs;
  copy_accesses(arena, &loop->inputs);
  copy_accesses(arena, &loop->outputs);
  FOR_EACH (node, original->body.nodes)
    PUSH(arena, loop->body.nodes, *node);
  CpuKernel *kernel = NEW(arena, CpuKernel, 1);
  *kernel = (CpuKernel){.loop = loop,
                        .copies = 1,
                        .least_lanes = cpu_features()->vector_bytes / 4,
                        .most_lanes = cpu_lanes(cpu_features(), loop),
                        .operand_count = loop->inputs.count + loop->outputs.count};
  kernel->stream_count = kernel->operand_count + counted_axes(loop, kernel->counted);
  int bytes = 0;
  for (int s = 0; s < kernel->operand_count; s++)
    bytes += loop_operand(loop, s)->map.rows ? TYPES[loop_operand(loop, s)->type].bytes : 0;
  // Two vector ops and 32 bytes a cycle.
  kernel->cost = 1 + max64(loop_cost(loop) * 32 / cpu_features()->vector_bytes, bytes / 2);
  for (int keeps = 0; loop->reduced && keeps <= 1; keeps++)
    kernel->plans[keeps] = stage_plan_create(arena, kernel, keeps);
  return kernel;
}

void cpu_kernel_destroy(CpuKernel *kernel) {
  for (int keeps = 0; kernel->plans[0] && keeps <= 1; keeps++)
    stage_plan_destroy(kernel->plans[keeps]);
  for (Variant *variant = kernel->variants, *next; variant; variant = next) {
    next = variant->next;
    free(variant);
  }
  for (Unrolled *unrolled = kernel->unrolled, *next; unrolled; unrolled = next) {
    next = unrolled->next;
    cpu_kernel_destroy(unrolled->kernel);
    Arena arena = unrolled->arena;
    arena_free(&arena);
  }
}

CpuFunction *kernel_function(CpuKernel *kernel, Widths widths, const uint8_t *modes) {
  size_t count = (size_t)kernel->stream_count;
  for (const Variant *known = kernel->variants; known; known = known->next) {
    size_t equal = 0; // For a few bytes, a call to memcmp costs more than this.
    while (equal < count && known->modes[equal] == modes[equal])
      equal++;
    if (equal == count && known->widths.whole == widths.whole &&
        known->widths.masked == widths.masked)
      return known->function;
  }
  CpuFunction *function = jit_function(kernel->loop, widths, modes, kernel->stream_count);
  Variant *variant = function ? malloc(sizeof *variant + count) : NULL;
  if (variant) {
    *variant = (Variant){kernel->variants, function, widths};
    memcpy(variant->modes, modes, count);
    while (!atomic_compare_exchange_weak(&kernel->variants, &variant->next, variant))
      ;
  }
  return function;
}

static IndexMap with_counter_at(Arena *arena, int rank, int counter, int value) {
  IndexMap counters = index_map_new(arena, rank, rank - 1);
  for (int i = 0; i < rank; i++)
    map_row(counters, i)[i == counter ? 0 : 1 + i - (i > counter)] = i == counter ? value : 1;
  return counters;
}

static CpuKernel *unroll(Arena *arena, const Loop *loop, int counter, int size) {
  Size sizes[NPU_MAX_RANK];
  for (int i = 0; i + 1 < loop->rank; i++)
    sizes[i] = loop->sizes[i + (i >= counter)];
  Loop *copy = loop_new(arena, loop, loop->rank - 1, sizes);
  IndexMap counters[MOST_UNROLLED];
  const int *nodes[MOST_UNROLLED];
  for (int step = 0; step < size; step++) {
    counters[step] = with_counter_at(arena, loop->rank, counter, step);
    nodes[step] = loop_absorb(copy, loop, counters[step], NULL);
  }
  FOR_EACH (output, loop->outputs)
    for (int step = 0; step < size; step++)
      loop_copy_output(copy, *output, counters[step], nodes[step][output->node]);

  CpuKernel *kernel = cpu_kernel_create(arena, loop_compact(copy));
  const Accesses *inputs = &kernel->loop->inputs;
  int *origins = NEW(arena, int, kernel->operand_count);
  for (int s = 0; s < inputs->count; s++)
    while (!same(loop->inputs.items[origins[s]].value, inputs->items[s].value))
      origins[s]++;
  for (int s = inputs->count; s < kernel->operand_count; s++)
    origins[s] = loop->inputs.count + (s - inputs->count) / size;
  kernel->origins = origins;
  kernel->copies = size;
  return kernel;
}

CpuKernel *kernel_unrolled(CpuKernel *kernel, int counter, int size) {
  if (kernel->loop->body.nodes.count * size > MAX_KERNEL_NODES ||
      kernel->stream_count * size > MAX_STREAMS)
    return NULL;
  for (const Unrolled *known = kernel->unrolled; known; known = known->next)
    if (known->counter == counter && known->kernel->copies == size)
      return known->kernel;
  Arena arena = {0};
  Unrolled *made = NEW(&arena, Unrolled, 1);
  CpuKernel *copy = unroll(&arena, kernel->loop, counter, size);
  *made = (Unrolled){kernel->unrolled, arena, copy, counter};
  while (!atomic_compare_exchange_weak(&kernel->unrolled, &made->next, made))
    ;
  return copy;
}

void scalar_fallback(int op, int type, void *a, const void *b, int count) {
  size_t bytes = (size_t)TYPES[type].bytes;
  for (int i = 0; i < count; i++) {
    char *at = (char *)a + (size_t)i * bytes;
    Bits operands[3] = {bits_load(type, at), bits_load(type, (const char *)b + (size_t)i * bytes)},
         answer;
    evaluate((Operation){op, type, type}, operands, &answer);
    bits_store(type, at, answer);
  }
}
