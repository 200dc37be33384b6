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
  NpuTensor view, copy; // If it is copied: as it lies, and dense in its own type.
  float *widened;       // The copy in f32, if that is not its type.
  const void *copied_from;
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

static void append_dims(NpuTensor *view, const Group *group, int operand) {
  for (int i = group->count; i-- > 0; view->rank++) {
    view->sizes[view->rank] = group->axes[i].size;
    view->strides[view->rank] = group->axes[i].steps[operand];
  }
}

static bool prepare_input(Input *input, const Group *rows, const Group *columns, int operand,
                          NpuType type) {
  if (as_matrix(rows, columns, operand, &input->matrix) && type == NPU_F32)
    return true;
  // The copy keeps innermost what is so in memory.
  bool by_rows = !rows->count || (columns->count && llabs(step_of(columns, operand)) <=
                                                        llabs(step_of(rows, operand)));
  input->view.type = type;
  append_dims(&input->view, by_rows ? rows : columns, operand);
  append_dims(&input->view, by_rows ? columns : rows, operand);
  input->copy = input->view;
  input->matrix.row_step = by_rows ? input->matrix.columns : 1;
  input->matrix.column_step = by_rows ? 1 : input->matrix.rows;
  if (!tensor_allocate(&input->copy))
    return false;
  if (type != NPU_F32)
    input->widened = memory_allocate(sizeof(float) * (size_t)tensor_elements(&input->copy));
  input->matrix.data = type == NPU_F32 ? input->copy.data : input->widened;
  return input->matrix.data != NULL;
}

static void widen(const NpuTensor *halves, float *floats) {
  int64_t count = tensor_elements(halves);
  if (halves->type == NPU_F16)
    for (int64_t i = 0; i < count; i++)
      floats[i] = ((const _Float16 *)halves->data)[i];
  else
    for (int64_t i = 0; i < count; i++)
      memcpy(&floats[i], &(uint32_t){(uint32_t)((const uint16_t *)halves->data)[i] << 16},
             sizeof(float));
}

static Matrix matrix_at(Input *input, void *data) {
  if (!input->copy.owner) {
    input->matrix.data = data;
  } else if (input->copied_from != data) {
    input->copied_from = input->view.data = data;
    tensor_copy(&input->copy, &input->view);
    if (input->widened)
      widen(&input->copy, input->widened);
  }
  return input->matrix;
}

static bool multiply_all(Multiplication *work, const NpuTensor *const *tensors) {
  for (int64_t step = 0, count = size_of_group(&work->outer); step < count; step++) {
    char *data[PRODUCT_OPERANDS];
    for (int o = 0; o < PRODUCT_OPERANDS; o++) {
      int64_t offset = 0, rest = step;
      for (int i = 0; i < work->outer.count; rest /= work->outer.axes[i++].size)
        offset += rest % work->outer.axes[i].size * work->outer.axes[i].steps[o];
      data[o] = (char *)tensors[o]->data + offset * TYPES[tensors[o]->type].bytes;
    }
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
  for (int i = 0; i < COUNT(work.inputs); i++) {
    npuRelease(work.inputs[i].copy.owner);
    npuRelease(work.inputs[i].widened);
  }
  return ok ? NULL : "out of memory";
}
