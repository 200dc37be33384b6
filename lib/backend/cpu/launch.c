// Lays a kernel over its operands, and makes sure that running it is safe.
#include "backend/cpu/launch.h"

#include "backend/cpu/memory.h"
#include "backend/cpu/nest.h"
#include "backend/cpu/tensors.h"
#include "kernel/stages.h"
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

// Returns the axes that have no steps.
static unsigned find_sizes(Nest *nest, const NpuTensor *const *operands) {
  const Loop *loop = nest->kernel->loop;
  IndexMap map = loop->outputs.items[0].map;
  unsigned empty = 0;
  for (int axis = 0; axis < loop->rank; axis++) {
    nest->sizes[axis] = loop->sizes[axis].constant;
    for (int dim = 0; !is_reduced(loop, axis) && dim < map.rows; dim++)
      if (map_row(map, dim)[1 + axis])
        nest->sizes[axis] = operands[loop->inputs.count]->sizes[dim];
    if (nest->sizes[axis] == DYNAMIC) {
      Extent extent = loop_extent(loop, axis);
      nest->sizes[axis] = operands[extent.operand]->sizes[extent.dim];
    }
    empty |= nest->sizes[axis] ? 0 : 1U << axis;
  }
  return empty;
}

// Fails if an index would leave its tensor.
static bool place_streams(Nest *nest, const NpuTensor *const *operands, unsigned empty) {
  const CpuKernel *kernel = nest->kernel;
  const Loop *loop = kernel->loop;
  for (int s = 0; s < kernel->operand_count; s++) {
    const Access *access = loop_operand(loop, s);
    bool is_untouched = empty && (empty & ~loop->reduced || empty & access_axes(access));
    if (!place_stream(nest, s, access, operands[s], nest->sizes, is_untouched))
      return false;
  }
  for (int s = kernel->operand_count; s < kernel->stream_count; s++) {
    nest->data[s] = NULL;
    nest->bytes[s] = 0;
    nest->steps[kernel->counted[s - kernel->operand_count]][s] = 1;
  }
  return true;
}

static bool writes_an_element_twice(const Nest *nest, unsigned empty) {
  const Loop *loop = nest->kernel->loop;
  for (int s = loop->inputs.count; s < nest->kernel->operand_count; s++) {
    unsigned axes = loop->reduced ? access_axes(loop_operand(loop, s)) : ~0U;
    for (int dim = 0; dim < nest->rank && !(axes & empty); dim++)
      if (!nest->steps[dim][s] && nest->sizes[dim] > 1 && axes & 1U << dim)
        return true;
  }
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

static const char *fault_message(int faults) {
  return faults & SWEEP_FAILED ? "could not compile the kernel, or find memory to run it"
         : faults & KERNEL_DIVIDES_BY_ZERO    ? DIVISION_BY_ZERO
         : faults & KERNEL_INDEX_OUT_OF_RANGE ? "index out of range"
                                              : NULL;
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
  unsigned empty = find_sizes(&nest, operands);
  if (!place_streams(&nest, operands, empty))
    return "an operand is smaller than the loop that reads it";
  if (empty & ~loop->reduced) // An empty row still has a result.
    return NULL;
  int64_t sizes[NPU_MAX_RANK];
  memcpy(sizes, nest.sizes, sizeof sizes);
  if (!loop->reduced)
    nest_join(&nest);

  if (sharing == MAY_OVERLAP) {
    if (writes_an_element_twice(&nest, empty))
      return "more than one element of the written-to tensor refers to a single memory location";
    int overlapped = find_overlap(&nest, operands);
    if (overlapped >= 0)
      return launch_on_copy(kernel, operands, overlapped);
  }
  if (loop->reduced)
    return fault_message(sweep_stages(&nest));
  int counter = axis_to_unroll(&nest, sizes, steps[0]);
  CpuKernel *unrolled = counter < 0 ? NULL : kernel_unrolled(kernel, counter, (int)sizes[counter]);
  if (unrolled)
    return launch_unrolled(unrolled, operands, nest.in_place);
  nest_arrange(&nest, steps[loop->rank]);
  return fault_message(sweep(&nest));
}

const char *cpu_launch(CpuKernel *kernel, const NpuTensor *const *operands, bool may_overlap) {
  return launch(kernel, operands, may_overlap ? MAY_OVERLAP : APART);
}
