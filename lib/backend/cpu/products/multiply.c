// Reads a product's operands as lines, and picks the code for their shape.
#include "npu/Products.h"

#ifdef __x86_64__
#include "backend/cpu/jit.h"
#include "backend/cpu/products/few_rows.h"
#include "backend/cpu/products/shares.h"
#include "backend/cpu/tensors.h"

enum { MOST_COPIED_BYTES = 1 << 20 };

typedef struct {
  Multiplication first;
  int64_t left_step, right_step, result_step, addend_step; // To the next of the batch.
} Batch;

bool npuHasProducts(void) {
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16") &&
         cpu_features()->has_avx512;
}

static int64_t size_from_end(const NpuTensor *x, int dim) {
  return dim <= x->rank ? x->sizes[x->rank - dim] : 1;
}

// Zero where the tensor is broadcast.
static int64_t step_from_end(const NpuTensor *x, int dim) {
  return size_from_end(x, dim) > 1 ? x->strides[x->rank - dim] * TYPES[x->type].bytes : 0;
}

static Lines lines_of(const NpuTensor *x, int line_dim, int depth_dim) {
  Lines lines = {x->data,
                 size_from_end(x, line_dim),
                 size_from_end(x, depth_dim),
                 step_from_end(x, line_dim),
                 step_from_end(x, depth_dim),
                 x->type == NPU_BF16};
  if (lines.depth == 1 && lines.line_step != element_bytes(lines.is_half))
    lines.depth_step = element_bytes(lines.is_half);
  return lines;
}

static bool has_dense_rows(const NpuTensor *x) {
  return size_from_end(x, 1) == 1 || x->strides[x->rank - 1] == 1;
}

static bool is_plain(const Lines *x) {
  return has_dense_lines(x) || x->lines == 1 || x->line_step == element_bytes(x->is_half);
}

static bool needs_copy(const Lines *left) {
  return !has_dense_lines(left) || left->depth % per_word(left->is_half);
}

// One vector more than a row needs, so that rows of a round length do not share their cache sets.
static int64_t copied_vectors(const Lines *left) { return ceil_div(words_of(left), LANES) | 1; }

// Makes dense rows of whole words, with room for a multiple of LANES of them.
AVX512 static void copy_rows(Lines left, Part part, Vector *to) {
  int64_t step = copied_vectors(&left), words = words_of(&left);
  left.lines = part.row + part.rows;
  for (int64_t word = 0; word < words; word += LANES)
    for (int64_t row = 0; row < part.rows; row += LANES) {
      Vector v[LANES];
      int64_t line = part.row + row, rest = left.depth - word * per_word(left.is_half);
      if (has_dense_lines(&left)) {
        for (int i = 0; i < LANES; i++)
          v[i] = load_along(left.data + (line + i) * left.line_step + word * WORD_BYTES,
                            line + i < left.lines ? rest : 0, left.is_half);
      } else {
        FOR_UNROLLED (i, LANES)
          v[i] = word + i < words ? load_across(&left, line, word + i, left.is_half)
                                  : _mm512_setzero_ps();
        transpose_words(v);
      }
      FOR_UNROLLED (i, LANES)
        to[(row + i) * step + word / LANES] = v[i];
    }
}

static void run_part(const void *context, int64_t item, Part part, Scratch *scratch) {
  const Batch *batch = context;
  Multiplication work = batch->first;
  work.left.data += item * batch->left_step;
  work.right.data += item * batch->right_step;
  work.result.data += item * batch->result_step;
  if (work.addend.data)
    work.addend.data += item * batch->addend_step;
  const char *rows = work.left.data + part.row * work.left.line_step;
  int64_t step = work.left.line_step;
  if (needs_copy(&work.left)) {
    copy_rows(work.left, part, (Vector *)(scratch + 1));
    rows = (const char *)(scratch + 1);
    step = copied_vectors(&work.left) * VECTOR_BYTES;
  }
  for (int64_t row = 0; row < part.rows; row++)
    scratch->rows[row] = rows + row * step;
  if (work.left.lines <= MOST_FEW_ROWS)
    multiply_few_rows(&work, part, scratch);
  else
    multiply_part(&work, part, scratch);
}

static bool fits(const NpuTensor *x, const NpuTensor *result, int64_t rows, int64_t columns) {
  return x->type == result->type && x->rank == result->rank && tensor_elements(x) &&
         size_from_end(x, 3) == size_from_end(result, 3) && size_from_end(x, 2) == rows &&
         size_from_end(x, 1) == columns;
}

static bool can_add(const NpuTensor *addend, const NpuTensor *result) {
  bool ok = addend->type == result->type && addend->rank <= result->rank &&
            size_from_end(addend, 1) == size_from_end(result, 1) && has_dense_rows(addend);
  for (int dim = 2; dim <= addend->rank; dim++)
    ok &=
        size_from_end(addend, dim) == 1 || size_from_end(addend, dim) == size_from_end(result, dim);
  return ok;
}

bool npuMultiply(const NpuTensor *result, const NpuTensor *left, const NpuTensor *right,
                 const NpuTensor *addend) {
  int64_t rows = size_from_end(result, 2), columns = size_from_end(result, 1);
  int64_t depth = size_from_end(left, 1);
  if (!npuHasProducts() || (result->type != NPU_F32 && result->type != NPU_BF16) ||
      result->rank > 3 || !has_dense_rows(result) || !fits(left, result, rows, depth) ||
      !fits(right, result, depth, columns) || (addend && !can_add(addend, result)))
    return false;
  Batch batch = {{lines_of(left, 2, 1), lines_of(right, 1, 2), lines_of(result, 2, 1)},
                 step_from_end(left, 3),
                 step_from_end(right, 3),
                 step_from_end(result, 3)};
  if (addend) {
    batch.first.addend = lines_of(addend, 2, 1);
    batch.addend_step = step_from_end(addend, 3);
  }
  if (!is_plain(&batch.first.left) || !is_plain(&batch.first.right))
    return false;
  Shares shares = {size_from_end(result, 3), rows, columns, depth,
                   MOST_PART_ROWS,           0,    &batch,  run_part};
  if (needs_copy(&batch.first.left)) {
    int64_t row_bytes = copied_vectors(&batch.first.left) * VECTOR_BYTES;
    int64_t tiles = ceil_div(MOST_COPIED_BYTES, row_bytes * TILE_ROWS);
    shares.most_rows = min64(MOST_PART_ROWS, (tiles + 8) * TILE_ROWS);
    shares.extra_bytes =
        (size_t)(ceil_div(min64(shares.most_rows, rows), LANES) * LANES * row_bytes);
  }
  return run_shares(&shares);
}
#else
bool npuHasProducts(void) { return false; }

bool npuMultiply(const NpuTensor *result, const NpuTensor *left, const NpuTensor *right,
                 const NpuTensor *addend) {
  (void)result, (void)left, (void)right, (void)addend;
  return false;
}
#endif
