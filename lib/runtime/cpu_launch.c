// Turns a loop's indexing maps and its operands' strides into as few and as long loops as they
// allow.
#include "runtime/cpu_launch.h"

#include "runtime/jit.h"
#include "runtime/memory.h"
#include "runtime/sweep.h"
#include "runtime/tensors.h"

#include <stdlib.h>

enum { FEW = 8, SMALL_BLOCK = 512, LARGE_BLOCK = 1 << 14 };

static void copy_accesses(Arena *arena, Accesses *accesses) {
  accesses->items = arena_copy(arena, accesses->items, sizeof(Access) * (size_t)accesses->count);
  FOR_EACH (access, *accesses)
    access->map =
        index_map_compose(arena, access->map, index_map_identity(arena, access->map.loops));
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
                        .least_lanes = cpu_features()->vector_bytes / 4,
                        .most_lanes = cpu_lanes(cpu_features(), loop),
                        .operand_count = loop->inputs.count + loop->outputs.count};
  kernel->stream_count = kernel->operand_count + counted_loops(loop, kernel->counted);
  int bytes = 0;
  for (int s = 0; s < kernel->operand_count; s++)
    bytes += loop_operand(loop, s)->map.rows ? TYPES[loop_operand(loop, s)->type].bytes : 0;
  // Two vector ops and 32 bytes a cycle.
  kernel->cost = 1 + max64(loop_cost(loop) * 32 / cpu_features()->vector_bytes, bytes / 2);
  return kernel;
}

void cpu_kernel_destroy(CpuKernel *kernel) {
  for (Variant *variant = kernel->variants, *next; variant; variant = next) {
    next = variant->next;
    free(variant);
  }
}

// Adds the stream's step along each loop, after checking that no index leaves the tensor.
static bool place_stream(LoopNest *nest, int s, const Access *access, const NpuTensor *tensor,
                         const int64_t *sizes, bool is_empty) {
  int64_t bytes = nest->bytes[s] = (uint8_t)TYPES[access->type].bytes;
  nest->data[s] = access->kind == ACCESS_TABLE ? (char *)tensor : tensor->data;
  for (int dim = 0; dim < access->map.rows; dim++) {
    const int64_t *row = map_row(access->map, dim);
    int64_t lowest = row[0], highest = row[0], stride = tensor->strides[dim] * bytes;
    for (int counter = 0; counter < access->map.loops; counter++) {
      if (!row[1 + counter])
        continue;
      *(row[1 + counter] < 0 ? &lowest : &highest) += row[1 + counter] * (sizes[counter] - 1);
      nest->steps[counter][s] += row[1 + counter] * stride;
    }
    if (!is_empty && (lowest < 0 || highest >= tensor->sizes[dim]))
      return false;
    if (row[0])
      nest->data[s] += row[0] * stride;
  }
  return true;
}

static void swap_loops(LoopNest *nest, int a, int b) {
  int64_t size = nest->sizes[a], *steps = nest->steps[a];
  nest->sizes[a] = nest->sizes[b];
  nest->steps[a] = nest->steps[b];
  nest->sizes[b] = size;
  nest->steps[b] = steps;
}

static bool continues(const LoopNest *nest, int inner, int outer) {
  for (int s = 0; s < nest->kernel->stream_count; s++)
    if (nest->steps[outer][s] != nest->steps[inner][s] * nest->sizes[inner])
      return false;
  return true;
}

// The loop along which an operand that is strided along the columns is dense; else the first.
static int best_row_loop(const LoopNest *nest) {
  for (int s = 0; s < nest->kernel->operand_count; s++)
    for (int dim = 1; nest->steps[0][s] && nest->steps[0][s] != nest->bytes[s] && dim < nest->rank;
         dim++)
      if (nest->steps[dim][s] == nest->bytes[s] && nest->sizes[dim] >= FEW)
        return dim;
  return 1;
}

// A kernel call takes two loops, so a very short one goes outside them. It comes back to the same
// memory, so the rows inside it are cut to what stays in the cache. `spare` is for the new loop.
static void move_short_loop_out(LoopNest *nest, int64_t *spare) {
  if (nest->sizes[0] < FEW && nest->sizes[1] >= nest->kernel->least_lanes &&
      nest->sizes[0] * nest->sizes[1] < SMALL_BLOCK)
    swap_loops(nest, 0, 1);
  if (nest->sizes[1] >= FEW || nest->sizes[0] * nest->sizes[1] >= SMALL_BLOCK ||
      nest->sizes[2] <= nest->sizes[1])
    return;
  int64_t rows = min64(nest->sizes[2], LARGE_BLOCK / nest->sizes[0] / nest->sizes[1]);
  while (nest->sizes[2] % rows)
    rows--;
  if (rows <= nest->sizes[1] || nest->rank == NPU_MAX_RANK)
    return;
  swap_loops(nest, 1, 2);
  for (int s = 0; s < nest->kernel->stream_count; s++)
    spare[s] = nest->steps[1][s] * rows;
  nest->steps[nest->rank] = spare;
  nest->sizes[nest->rank] = nest->sizes[1] / rows;
  nest->sizes[1] = rows;
  for (int dim = nest->rank++; dim > 3; dim--)
    swap_loops(nest, dim, dim - 1);
}

// Innermost first, in the order of the first output's memory.
static void arrange_loops(LoopNest *nest, int64_t *no_steps) {
  int output = nest->kernel->loop->inputs.count, rank = 0;
  for (int dim = 0; dim < nest->rank; dim++) {
    if (nest->sizes[dim] == 1)
      continue;
    swap_loops(nest, rank, dim);
    for (int at = rank++;
         at > 0 && llabs(nest->steps[at][output]) <= llabs(nest->steps[at - 1][output]); at--)
      swap_loops(nest, at, at - 1);
  }
  nest->rank = 0;
  for (int dim = 0; dim < rank; dim++)
    if (dim && continues(nest, nest->rank - 1, dim))
      nest->sizes[nest->rank - 1] *= nest->sizes[dim];
    else
      swap_loops(nest, nest->rank++, dim);
  if (nest->rank > 2) {
    swap_loops(nest, 1, best_row_loop(nest));
    move_short_loop_out(nest, no_steps);
  }
  for (; nest->rank < 2; nest->rank++) {
    nest->sizes[nest->rank] = 1;
    nest->steps[nest->rank] = no_steps;
  }
}

// Fewer where the last vector of a row would repeat too much of it.
static int choose_lanes(const CpuKernel *kernel, int64_t columns) {
  int lanes = kernel->most_lanes;
  while (columns >= kernel->least_lanes && lanes > kernel->least_lanes &&
         (columns < lanes ||
          8 * (-columns & (lanes - 1)) > columns + 2 * (int64_t)kernel->least_lanes))
    lanes /= 2;
  return lanes;
}

static bool walks_alike(const LoopNest *nest, int a, int b) {
  bool alike = nest->data[a] == nest->data[b] && nest->bytes[a] == nest->bytes[b];
  for (int dim = 0; dim < nest->rank; dim++)
    alike &= nest->steps[dim][a] == nest->steps[dim][b];
  return alike;
}

// An input that an output would overwrite before it is read, or -1.
static int find_overlap(LoopNest *nest, const NpuTensor *const *operands) {
  const Loop *loop = nest->kernel->loop;
  for (int output = loop->inputs.count; output < nest->kernel->operand_count; output++) {
    Span written = tensor_span(operands[output]);
    for (int input = 0; input < loop->inputs.count; input++) {
      if (walks_alike(nest, input, output))
        nest->in_place = true;
      else if (spans_overlap(written, tensor_span(operands[input])))
        return input;
    }
  }
  return -1;
}

static const char *launch_on_copy(CpuKernel *kernel, const NpuTensor *const *operands, int input) {
  const NpuTensor *safe[kernel->operand_count];
  memcpy((void *)safe, (const void *)operands, sizeof safe);
  NpuTensor copy;
  tensor_assign(&copy, operands[input]);
  if (!tensor_allocate(&copy))
    return "out of memory";
  tensor_copy(&copy, operands[input]);
  safe[input] = &copy;
  const char *error = cpu_launch(kernel, safe, true);
  npuRelease(copy.owner);
  return error;
}

const char *cpu_launch(CpuKernel *kernel, const NpuTensor *const *operands, bool may_overlap) {
  const Loop *loop = kernel->loop;
  int count = kernel->stream_count;
  int64_t steps[loop->rank + 1][count];
  char *data[count];
  uint8_t bytes[count];
  memset(steps, 0, sizeof steps);
  LoopNest nest;
  nest.kernel = kernel;
  nest.rank = loop->rank;
  nest.data = data;
  nest.bytes = bytes;
  nest.in_place = false;

  const NpuTensor *first = operands[loop->inputs.count];
  IndexMap map = loop->outputs.items[0].map;
  for (int dim = 0, counter = 0; counter < loop->rank; dim++)
    if (map_row(map, dim % map.rows)[1 + counter]) {
      nest.steps[counter] = steps[counter];
      nest.sizes[counter++] = first->sizes[dim % map.rows];
    }
  bool is_empty = tensor_elements(first) == 0;
  for (int s = 0; s < kernel->operand_count; s++)
    if (!place_stream(&nest, s, loop_operand(loop, s), operands[s], nest.sizes, is_empty))
      return "an operand is smaller than the loop that reads it";
  if (is_empty)
    return NULL;
  for (int s = kernel->operand_count; s < count; s++) {
    data[s] = NULL;
    bytes[s] = 0;
    steps[kernel->counted[s - kernel->operand_count]][s] = 1;
  }
  arrange_loops(&nest, steps[loop->rank]);
  for (int s = loop->inputs.count; may_overlap && s < kernel->operand_count; s++)
    for (int dim = 0; dim < nest.rank; dim++)
      if (nest.sizes[dim] > 1 && !nest.steps[dim][s])
        return "more than one element of the written-to tensor refers to a single memory location";
  int overlapped = may_overlap ? find_overlap(&nest, operands) : -1;
  if (overlapped >= 0)
    return launch_on_copy(kernel, operands, overlapped);

  nest.lanes = choose_lanes(kernel, nest.sizes[0]);
  int faults = sweep(&nest);
  return faults & SWEEP_FAILED ? "could not compile the kernel, or find memory to run it"
         : faults & KERNEL_DIVIDES_BY_ZERO    ? DIVISION_BY_ZERO
         : faults & KERNEL_INDEX_OUT_OF_RANGE ? "index out of range"
                                              : NULL;
}
