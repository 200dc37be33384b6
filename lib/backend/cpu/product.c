// Every product becomes calls of one matrix multiplication, c[m, n] += a[m, k] * b[k, n]. An axis
// that moves only a and c is part of m, one that moves only b and c is part of n, and one that
// moves only a and b is part of k. The rest are looped over. An input whose axes do not form a
// plain matrix is copied into one, which for a convolution is the usual unfolding of its windows.
#include "backend/cpu/product.h"

#include "backend/cpu/gemm.h"
#include "backend/cpu/memory.h"
#include "backend/cpu/tensors.h"

#include <stdlib.h>

enum { A, B, C };
// Beyond this, the outer axes of a copied input are looped over instead.
enum { MOST_COPIED_ELEMENTS = 1 << 22 };
enum { FEWEST_ELEMENTS_FOR_THREADS = 1 << 16 };

typedef struct {
  int64_t size, steps[PRODUCT_OPERANDS]; // In elements.
} Axis;

// Innermost first.
typedef struct {
  int count;
  Axis axes[NPU_MAX_RANK];
} Group;

// An input, as the matrix that is multiplied.
typedef struct {
  Matrix matrix;
  int operand;
  NpuType type;
  float *copy;  // NULL if it is multiplied where it lies.
  Group copied; // The axes of the copy.
  const char *copied_from;
} Input;

typedef struct {
  Group m, n, k, outer;
  Input inputs[2];
  Matrix output;
} Multiplication;

static void add_axis(Group *group, Axis axis, int leader) {
  int at = group->count++;
  for (; at > 0 && llabs(group->axes[at - 1].steps[leader]) > llabs(axis.steps[leader]); at--)
    group->axes[at] = group->axes[at - 1];
  group->axes[at] = axis;
}

static int64_t size_of_group(const Group *group) {
  int64_t size = 1;
  for (int i = 0; i < group->count; i++)
    size *= group->axes[i].size;
  return size;
}

// Whether each axis continues the one before, so that one step serves them all.
static bool is_even(const Group *group, int operand) {
  for (int i = 1; i < group->count; i++)
    if (group->axes[i].steps[operand] !=
        group->axes[i - 1].steps[operand] * group->axes[i - 1].size)
      return false;
  return true;
}

static int64_t step_of(const Group *group, int operand) {
  return group->count ? group->axes[0].steps[operand] : 1;
}

static bool as_matrix(const Group *rows, const Group *columns, int operand, Matrix *matrix) {
  *matrix = (Matrix){.rows = size_of_group(rows),
                     size_of_group(columns),
                     step_of(rows, operand),
                     step_of(columns, operand)};
  return is_even(rows, operand) && is_even(columns, operand) && is_plain_matrix(*matrix);
}

static void loop_over_outermost(Multiplication *work, Group *group) {
  add_axis(&work->outer, group->axes[--group->count], C);
}

static const char *sort_axes(const Product *product, const NpuTensor *const *tensors,
                             Multiplication *work) {
  int64_t last[PRODUCT_OPERANDS][NPU_MAX_RANK] = {0}; // The largest index in each dimension.
  for (int i = 0; i < product->rank; i++) {
    Axis axis = {tensors[product->extents[i].operand]->sizes[product->extents[i].dim]};
    bool moves[PRODUCT_OPERANDS] = {0};
    for (int o = 0; axis.size > 1 && o < PRODUCT_OPERANDS; o++)
      for (int dim = 0; dim < tensors[o]->rank; dim++) {
        int64_t factor = product->operands[o].factors[dim][i], reach;
        if (__builtin_mul_overflow(factor, axis.size - 1, &reach) ||
            reach >= tensors[o]->sizes[dim] - last[o][dim])
          return "the operands of a product do not fit one another";
        last[o][dim] += reach;
        axis.steps[o] += factor * tensors[o]->strides[dim];
        moves[o] |= factor != 0;
      }
    if (moves[A] + moves[B] + moves[C] == 2)
      add_axis(!moves[B] ? &work->m : !moves[A] ? &work->n : &work->k, axis, moves[C] ? C : A);
    else if (axis.size > 1)
      add_axis(&work->outer, axis, C);
  }
  return NULL;
}

// The output is never copied, so the axes that keep it from being a matrix are looped over.
static void shape_output(Multiplication *work) {
  Group *groups[] = {&work->m, &work->n};
  for (int i = 0; i < COUNT(groups); i++)
    while (!is_even(groups[i], C) ||
           (groups[i]->count > 1 && !is_even(groups[i], i) &&
            size_of_group(groups[i]) * size_of_group(&work->k) > MOST_COPIED_ELEMENTS))
      loop_over_outermost(work, groups[i]);
  while (!as_matrix(&work->m, &work->n, C, &work->output))
    loop_over_outermost(work, work->n.count ? &work->n : &work->m);
}

static bool prepare_input(Input *input, const Group *rows, const Group *columns, int operand,
                          NpuType type) {
  *input = (Input){.operand = operand, .type = type};
  if (as_matrix(rows, columns, operand, &input->matrix) && type == NPU_F32)
    return true;
  // Innermost in the copy is what steps least in memory, or else the longer run.
  int64_t across = llabs(step_of(columns, operand)), down = llabs(step_of(rows, operand));
  bool by_rows = !rows->count ||
                 (columns->count &&
                  (across != down ? across < down : columns->axes[0].size >= rows->axes[0].size));
  const Group *groups[] = {by_rows ? columns : rows, by_rows ? rows : columns};
  for (int g = 0; g < COUNT(groups); g++)
    for (int i = 0; i < groups[g]->count; i++)
      input->copied.axes[input->copied.count++] = groups[g]->axes[i];
  while (input->copied.count < 2)
    input->copied.axes[input->copied.count++] = (Axis){1};
  input->matrix.row_step = by_rows ? input->matrix.columns : 1;
  input->matrix.column_step = by_rows ? 1 : input->matrix.rows;
  input->matrix.data = input->copy =
      memory_allocate(sizeof(float) * (size_t)size_of_group(&input->copied));
  return input->copy != NULL;
}

// Where the axes from `first` on have brought an operand after so many steps.
static int64_t offset_at(const Group *group, int first, int operand, int64_t step) {
  int64_t offset = 0;
  for (int i = first; i < group->count; step /= group->axes[i++].size)
    offset += step % group->axes[i].size * group->axes[i].steps[operand];
  return offset;
}

static void copy_run(float *to, const void *from, int64_t count, int64_t step, NpuType type) {
  const uint16_t *halves = from;
  if (type == NPU_F32)
    for (int64_t i = 0; i < count; i++)
      to[i] = ((const float *)from)[i * step];
  else if (type == NPU_F16)
    for (int64_t i = 0; i < count; i++)
      to[i] = ((const _Float16 *)from)[i * step];
  else
    for (int64_t i = 0; i < count; i++)
      memcpy(&to[i], &(uint32_t){(uint32_t)halves[i * step] << 16}, sizeof(float));
}

static void copy_input(const Input *input, const char *data) {
  Axis inner = input->copied.axes[0], next = input->copied.axes[1];
  int64_t total = size_of_group(&input->copied), bytes = TYPES[input->type].bytes;
#pragma omp parallel for if (total >= FEWEST_ELEMENTS_FOR_THREADS)
  for (int64_t block = 0; block < total / (inner.size * next.size); block++) {
    int64_t start = offset_at(&input->copied, 2, input->operand, block);
    for (int64_t i = 0; i < next.size; i++)
      copy_run(input->copy + (block * next.size + i) * inner.size,
               data + (start + i * next.steps[input->operand]) * bytes, inner.size,
               inner.steps[input->operand], input->type);
  }
}

static Matrix matrix_at(Input *input, void *data) {
  if (!input->copy)
    input->matrix.data = data;
  else if (input->copied_from != data)
    copy_input(input, input->copied_from = data);
  return input->matrix;
}

static bool multiply_all(Multiplication *work, const NpuTensor *const *tensors) {
  for (int64_t step = 0, count = size_of_group(&work->outer); step < count; step++) {
    char *data[PRODUCT_OPERANDS];
    for (int o = 0; o < PRODUCT_OPERANDS; o++)
      data[o] = (char *)tensors[o]->data +
                offset_at(&work->outer, 0, o, step) * TYPES[tensors[o]->type].bytes;
    work->output.data = (float *)data[C];
    if (!gemm(matrix_at(&work->inputs[A], data[A]), matrix_at(&work->inputs[B], data[B]),
              work->output))
      return false;
  }
  return true;
}

static bool is_empty(const Product *product, const NpuTensor *const *tensors) {
  for (int i = 0; i < product->rank; i++)
    if (tensors[product->extents[i].operand]->sizes[product->extents[i].dim] == 0)
      return true;
  return false;
}

const char *product_run(const Product *product, const NpuTensor *const *tensors) {
  if (is_empty(product, tensors))
    return NULL;
  Multiplication work = {0};
  const char *error = sort_axes(product, tensors, &work);
  if (!error && (!tensor_elements(tensors[A]) || !tensor_elements(tensors[B])))
    error = "an operand of a product is empty, but its result is not";
  if (error)
    return error;
  shape_output(&work);
  bool ok = prepare_input(&work.inputs[A], &work.m, &work.k, A, tensors[A]->type) &&
            prepare_input(&work.inputs[B], &work.k, &work.n, B, tensors[B]->type) &&
            multiply_all(&work, tensors);
  for (int i = 0; i < COUNT(work.inputs); i++)
    npuRelease(work.inputs[i].copy);
  return ok ? NULL : "out of memory";
}
