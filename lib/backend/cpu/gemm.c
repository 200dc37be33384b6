// On the CPUs that our own products leave, oneDNN multiplies where it is installed. It is 40 MB,
// and only whole models need it, so it is loaded at the first product and not linked.
#include "backend/cpu/gemm.h"

#include "npu/Products.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

// As dnnl.h declares dnnl_sgemm in versions 2 and 3. Matrices are row-major, and 0 is success.
typedef int Sgemm(char transposes_a, char transposes_b, int64_t m, int64_t n, int64_t k,
                  float alpha, const float *a, int64_t a_step, const float *b, int64_t b_step,
                  float beta, float *c, int64_t c_step);

static Sgemm *library_sgemm;

static void load_library(void) {
  const char *setting = getenv("NPU_MLIR_ONEDNN");
  const char *const names[] = {"libdnnl.so.3", "libdnnl.so.2"};
  for (int i = 0; i < COUNT(names) && !library_sgemm && !(setting && strcmp(setting, "0") == 0);
       i++) {
    void *library = dlopen(names[i], RTLD_LAZY);
    library_sgemm = library ? (Sgemm *)dlsym(library, "dnnl_sgemm") : NULL;
  }
}

static Matrix transposed(Matrix matrix) {
  return (Matrix){matrix.data, matrix.columns, matrix.rows, matrix.column_step, matrix.row_step};
}

static bool is_row_major(Matrix matrix) {
  return (matrix.columns == 1 || matrix.column_step == 1) &&
         (matrix.rows == 1 || matrix.row_step >= matrix.columns);
}

bool is_plain_matrix(Matrix matrix) {
  return is_row_major(matrix) || is_row_major(transposed(matrix));
}

static int64_t leading_step(Matrix matrix) {
  matrix = is_row_major(matrix) ? matrix : transposed(matrix);
  return matrix.rows == 1 ? matrix.columns : matrix.row_step;
}

static float element(Matrix matrix, int64_t row, int64_t column) {
  return matrix.data[row * matrix.row_step + column * matrix.column_step];
}

// The innermost loop runs along whatever is dense in b.
static void multiply_row(Matrix a, Matrix b, Matrix c, int64_t row) {
  float *sums = c.data + row * c.row_step;
  if (is_row_major(b)) {
    for (int64_t k = 0; k < b.rows; k++) {
      float factor = element(a, row, k);
      for (int64_t column = 0; column < b.columns; column++)
        sums[column] += factor * b.data[k * b.row_step + column];
    }
    return;
  }
  for (int64_t column = 0; column < b.columns; column++) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t k = 0; k < b.rows; k++)
      sum += element(a, row, k) * b.data[column * b.column_step + k];
    sums[column] += sum;
  }
}

static NpuTensor as_tensor(Matrix matrix) {
  return (NpuTensor){.data = matrix.data,
                     .type = NPU_F32,
                     .rank = 2,
                     .sizes = {matrix.rows, matrix.columns},
                     .strides = {matrix.row_step, matrix.column_step}};
}

bool gemm(Matrix a, Matrix b, Matrix c) {
  INVARIANT(is_plain_matrix(a) && is_plain_matrix(b) && is_plain_matrix(c),
            "gemm takes plain matrices");
  if (!is_row_major(c))
    return gemm(transposed(b), transposed(a), transposed(c));
  if (npuHasProducts()) {
    NpuTensor left = as_tensor(a), right = as_tensor(b), sums = as_tensor(c);
    return npuMultiply(&sums, &left, &right, &sums);
  }
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_library);
  if (library_sgemm)
    return library_sgemm(is_row_major(a) ? 'N' : 'T', is_row_major(b) ? 'N' : 'T', c.rows,
                         c.columns, a.columns, 1, a.data, leading_step(a), b.data, leading_step(b),
                         1, c.data, leading_step(c)) == 0;
#pragma omp parallel for if (c.rows * c.columns * a.columns > 1 << 18)
  for (int64_t row = 0; row < c.rows; row++)
    multiply_row(a, b, c, row);
  return true;
}
