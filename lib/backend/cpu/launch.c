// Lays a kernel over its operands, and makes sure that running it is safe.
#include "backend/cpu/launch.h"

#include "backend/cpu/memory.h"
#include "backend/cpu/nest.h"
#include "backend/cpu/tensors.h"
#include "schedule/axes.h"

// Adds the stream's step along each axis, after checking that no index leaves the tensor.
static bool place_stream(Nest *nest, int s, const Access *access, const NpuTensor *tensor,
                         const int64_t *sizes, bool is_empty) {
  int64_t bytes = nest->bytes[s] = (uint8_t)TYPES[access->type].bytes;
  int64_t start;
  bool is_inside = place_operand(access->map, tensor, bytes, sizes, nest->steps, s, &start);
  nest->data[s] = access->kind == ACCESS_TABLE ? (char *)tensor : tensor->data;
  if (start)
    nest->data[s] += start;
  return is_inside || is_empty;
}

static bool walks_alike(const Nest *nest, int a, int b) {
  bool alike = nest->data[a] == nest->data[b] && nest->bytes[a] == nest->bytes[b];
  for (int dim = 0; dim < nest->rank; dim++)
    alike &= nest->steps[dim][a] == nest->steps[dim][b];
  return alike;
}

// An input that an output would overwrite before it is read, or -1.
static int find_overlap(Nest *nest, const NpuTensor *const *operands) {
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

// Fails if an index would leave its tensor.
static bool place_streams(Nest *nest, const NpuTensor *const *operands, bool is_empty) {
  const CpuKernel *kernel = nest->kernel;
  const Loop *loop = kernel->loop;
  IndexMap map = loop->outputs.items[0].map;
  for (int counter = 0; counter < loop->rank; counter++)
    for (int dim = 0; dim < map.rows; dim++)
      if (map_row(map, dim)[1 + counter])
        nest->sizes[counter] = operands[loop->inputs.count]->sizes[dim];
  for (int s = 0; s < kernel->operand_count; s++)
    if (!place_stream(nest, s, loop_operand(loop, s), operands[s], nest->sizes, is_empty))
      return false;
  for (int s = kernel->operand_count; s < kernel->stream_count; s++) {
    nest->data[s] = NULL;
    nest->bytes[s] = 0;
    nest->steps[kernel->counted[s - kernel->operand_count]][s] = 1;
  }
  return true;
}

static bool writes_an_element_twice(const Nest *nest) {
  for (int s = nest->kernel->loop->inputs.count; s < nest->kernel->operand_count; s++)
    for (int dim = 0; dim < nest->rank; dim++)
      if (!nest->steps[dim][s])
        return true;
  return false;
}

// A short innermost axis; or else one that counts the parts of a concatenation, so that each part
// is computed only for its own step. `sizes` and `steps` are from before the axes were joined.
static int axis_to_unroll(const Nest *nest, const int64_t *sizes, const int64_t *steps) {
  const CpuKernel *kernel = nest->kernel;
  if (kernel->copies > 1)
    return -1;
  if (nest_wants_unrolling(nest)) {
    int innermost = (int)((nest->steps[0] - steps) / kernel->stream_count);
    return sizes[innermost] == nest->sizes[0] ? innermost : -1;
  }
  for (int i = 0; i < kernel->stream_count - kernel->operand_count; i++) {
    int64_t size = kernel->loop->sizes[kernel->counted[i]].constant;
    if (size > 1 && size <= MOST_UNROLLED && size == sizes[kernel->counted[i]] &&
        nest->sizes[0] >= kernel->least_lanes)
      return kernel->counted[i];
  }
  return -1;
}

typedef enum { APART, IN_PLACE, MAY_OVERLAP } Sharing;

static const char *launch(CpuKernel *kernel, const NpuTensor *const *operands, Sharing sharing);

static const char *launch_unrolled(CpuKernel *kernel, const NpuTensor *const *operands,
                                   bool in_place) {
  const NpuTensor *own[kernel->operand_count];
  for (int s = 0; s < kernel->operand_count; s++)
    own[s] = operands[kernel->origins[s]];
  return launch(kernel, own, in_place ? IN_PLACE : APART);
}

static const char *launch(CpuKernel *kernel, const NpuTensor *const *operands, Sharing sharing) {
  const Loop *loop = kernel->loop;
  int count = kernel->stream_count;
  int64_t steps[loop->rank + 1][count];
  char *data[count];
  uint8_t bytes[count];
  memset(steps, 0, sizeof steps);
  Nest nest; // Not cleared, to keep small launches cheap.
  nest.kernel = kernel;
  nest.rank = loop->rank;
  nest.data = data;
  nest.bytes = bytes;
  nest.in_place = sharing == IN_PLACE;
  for (int counter = 0; counter < loop->rank; counter++)
    nest.steps[counter] = steps[counter];
  bool is_empty = tensor_elements(operands[loop->inputs.count]) == 0;
  if (!place_streams(&nest, operands, is_empty))
    return "an operand is smaller than the loop that reads it";
  if (is_empty)
    return NULL;
  int64_t sizes[NPU_MAX_RANK];
  memcpy(sizes, nest.sizes, sizeof sizes);
  nest_join(&nest);

  if (sharing == MAY_OVERLAP) {
    if (writes_an_element_twice(&nest))
      return "more than one element of the written-to tensor refers to a single memory location";
    int overlapped = find_overlap(&nest, operands);
    if (overlapped >= 0)
      return launch_on_copy(kernel, operands, overlapped);
  }
  int counter = axis_to_unroll(&nest, sizes, steps[0]);
  CpuKernel *unrolled = counter < 0 ? NULL : kernel_unrolled(kernel, counter, (int)sizes[counter]);
  if (unrolled)
    return launch_unrolled(unrolled, operands, nest.in_place);
  nest_arrange(&nest, steps[loop->rank]);
  int faults = sweep(&nest);
  return faults & SWEEP_FAILED ? "could not compile the kernel, or find memory to run it"
         : faults & KERNEL_DIVIDES_BY_ZERO    ? DIVISION_BY_ZERO
         : faults & KERNEL_INDEX_OUT_OF_RANGE ? "index out of range"
                                              : NULL;
}

const char *cpu_launch(CpuKernel *kernel, const NpuTensor *const *operands, bool may_overlap) {
  if (kernel->loop->reduced)
    return "the CPU back end does not take kernels that reduce";
  return launch(kernel, operands, may_overlap ? MAY_OVERLAP : APART);
}
