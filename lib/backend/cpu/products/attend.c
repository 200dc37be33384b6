// softmax(query * key * scale + mask) * value, for one part of a head's queries at a time, so that
// the scores stay in the cache.
#include "npu/Products.h"

#ifdef __x86_64__
#include "backend/cpu/products/few_rows.h"
#include "backend/cpu/products/shares.h"
#include "backend/cpu/tensors.h"

#include <math.h>
#include <stdatomic.h>

enum { BATCH, HEAD, POSITION, FEATURE, RANK };
enum { MOST_QUERIES = 12 * TILE_ROWS };

typedef struct {
  const NpuAttention *given;
  NpuTensor mask; // Of full rank, with a stride of 0 where it is broadcast.
  atomic_bool *is_finite;
} Attention;

// Rows of `x` from `position` on. Several heads of the query may share one of x.
static Lines rows_of(const NpuTensor *x, const NpuTensor *query, int64_t item, int64_t position,
                     int64_t count) {
  int64_t heads = query->sizes[HEAD], bytes = TYPES[x->type].bytes;
  int64_t start = item / heads * x->strides[BATCH] +
                  item % heads / (heads / x->sizes[HEAD]) * x->strides[HEAD] +
                  position * x->strides[POSITION];
  return (Lines){(char *)x->data + start * bytes, count, x->rank == RANK ? x->sizes[FEATURE] : 1,
                 x->strides[POSITION] * bytes,    bytes, x->type == NPU_BF16};
}

// For x <= 0. It is 2^n * exp(r), with Taylor's series for the small r.
SPECIALIZED Vector exponential(Vector x) {
  static const float series[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1, 1};
  __mmask16 is_normal = _mm512_cmp_ps_mask(x, _mm512_set1_ps(-87), _CMP_NLT_UQ);
  Vector n = _mm512_roundscale_ps(x * (float)M_LOG2E, _MM_FROUND_TO_NEAREST_INT);
  Vector r = _mm512_fnmadd_ps(n, _mm512_set1_ps((float)M_LN2), x);
  r = _mm512_fnmadd_ps(n, _mm512_set1_ps((float)(M_LN2 - (float)M_LN2)), r);
  Vector sum = _mm512_set1_ps(1.F / 5040);
  FOR_UNROLLED (i, COUNT(series))
    sum = _mm512_fmadd_ps(sum, r, _mm512_set1_ps(series[i]));
  return _mm512_maskz_scalef_ps(is_normal, sum, n);
}

// Scales and masks a row's first `seen` scores, hides the others, and returns the largest.
SPECIALIZED float mask_scores(Vector *scores, int64_t vectors, int64_t seen, float scale,
                              Lines mask) {
  Vector hidden = _mm512_set1_ps(-INFINITY), largest = hidden;
  for (int64_t v = 0; v < vectors; v++) {
    __mmask16 lanes = (__mmask16)first_lanes(seen - v * LANES);
    Vector x = _mm512_mask_mul_ps(hidden, lanes, scores[v], _mm512_set1_ps(scale));
    if (mask.data)
      x += load_numbers(mask.data + v * LANES * mask.depth_step, lanes, mask.is_half);
    largest = _mm512_max_ps(largest, scores[v] = x);
  }
  return _mm512_reduce_max_ps(largest);
}

// Writes the weights over the scores, in the values' type, and returns their sum.
SPECIALIZED float weigh(Vector *scores, int64_t vectors, float largest, bool is_half) {
  Vector sum = _mm512_setzero_ps();
  for (int64_t v = 0; v < vectors; v++) {
    Vector weights = exponential(scores[v] - largest);
    sum += weights;
    store_numbers((char *)scores + v * LANES * element_bytes(is_half), 0xffff, weights, is_half);
  }
  return _mm512_reduce_add_ps(sum);
}

static void multiply_alone(Multiplication work, Scratch *scratch) {
  for (int64_t row = 0; row < work.left.lines; row++)
    scratch->rows[row] = work.left.data + row * work.left.line_step;
  Part all = {0, work.left.lines, 0, work.right.lines};
  (all.rows <= MOST_FEW_ROWS ? multiply_few_rows : multiply_part)(&work, all, scratch);
}

static int64_t row_vectors(int64_t length) { return ceil_div(length, LANES) | 1; }

static Lines in_scratch(void *data, int64_t rows, int64_t length) {
  return (Lines){data, rows, length, row_vectors(length) * VECTOR_BYTES, WORD_BYTES};
}

static char *line_at(Lines x, int64_t line) { return x.data + line * x.line_step; }

AVX512 static void attend_part(const void *context, int64_t item, Part part, Scratch *scratch) {
  const Attention *attention = context;
  const NpuAttention *given = attention->given;
  const NpuTensor *query = given->query;
  int64_t rows = part.rows, keys = given->key->sizes[POSITION];
  if (given->isCausal)
    keys = min64(keys, part.row + rows);
  Lines queries = rows_of(query, query, item, part.row, rows);
  Lines scores = in_scratch(scratch + 1, rows, keys);
  multiply_alone((Multiplication){queries, rows_of(given->key, query, item, 0, keys), scores},
                 scratch);

  float totals[MOST_QUERIES];
  Lines logarithms = rows_of(given->logSumExp, query, item, part.row, rows);
  for (int64_t row = 0; row < rows; row++) {
    Vector *own = (Vector *)line_at(scores, row);
    Lines mask =
        given->mask ? rows_of(&attention->mask, query, item, part.row + row, 1) : (Lines){0};
    int64_t seen = given->isCausal ? min64(keys, part.row + row + 1) : keys;
    float largest = mask_scores(own, ceil_div(keys, LANES), seen, given->scale, mask);
    largest = largest == -INFINITY ? 0 : largest; // A row that sees no key gives zeros.
    float total = weigh(own, ceil_div(keys, LANES), largest, queries.is_half);
    totals[row] = total == 0 ? 1 : total;
    if (isnan(total))
      *attention->is_finite = false;
    *(float *)line_at(logarithms, row) = largest + logf(totals[row]);
  }

  Lines values = rows_of(given->value, query, item, 0, keys);
  Lines columns = {values.data,       values.depth,     keys,
                   values.depth_step, values.line_step, values.is_half};
  Lines sums = in_scratch(line_at(scores, rows), rows, values.depth);
  multiply_alone((Multiplication){scores, columns, sums}, scratch);
  Multiplication last = {.result = rows_of(given->result, query, item, part.row, rows)};
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = 0; column < sums.depth; column += LANES)
      finish(&last, row, column, sums.depth - column,
             ((Vector *)line_at(sums, row))[column / LANES] / totals[row], queries.is_half);
}

static bool has_shape(const NpuTensor *x, const NpuTensor *like, int rank) {
  return x->rank == rank && memcmp(x->sizes, like->sizes, rank * sizeof(int64_t)) == 0;
}

static bool are_heads(const NpuTensor *x, const NpuTensor *query) {
  return x->rank == RANK && x->type == query->type && tensor_elements(x) &&
         x->strides[FEATURE] == 1 && x->sizes[FEATURE] == query->sizes[FEATURE] &&
         x->sizes[BATCH] == query->sizes[BATCH] && query->sizes[HEAD] % x->sizes[HEAD] == 0;
}

static bool broadcast_mask(const NpuAttention *given, NpuTensor *mask) {
  const NpuTensor *own = given->mask;
  *mask = (NpuTensor){own->data, NULL, own->type, RANK};
  bool ok = (own->rank == 2 || own->rank == RANK) &&
            (own->type == NPU_F32 || own->type == given->query->type);
  for (int dim = 0; ok && dim < RANK; dim++) {
    int at = dim - RANK + own->rank;
    mask->sizes[dim] = dim == FEATURE ? given->key->sizes[POSITION] : given->query->sizes[dim];
    bool moves = at >= 0 && own->sizes[at] != 1;
    mask->strides[dim] = moves ? own->strides[at] : 0;
    ok = !moves || own->sizes[at] == mask->sizes[dim];
  }
  return ok && mask->strides[FEATURE] == 1;
}

static bool can_attend(const NpuAttention *given) {
  const NpuTensor *query = given->query;
  bool is_half = query->type == NPU_BF16;
  return (is_half || query->type == NPU_F32) && are_heads(query, query) &&
         query->sizes[FEATURE] % per_word(is_half) == 0 && are_heads(given->key, query) &&
         are_heads(given->value, query) && has_shape(given->value, given->key, RANK) &&
         are_heads(given->result, query) && has_shape(given->result, query, RANK) &&
         given->logSumExp->type == NPU_F32 && has_shape(given->logSumExp, query, RANK - 1);
}

bool npuAttend(const NpuAttention *given) {
  atomic_bool is_finite = true;
  Attention attention = {given, .is_finite = &is_finite};
  if (!npuHasProducts() || !can_attend(given) ||
      (given->mask && !broadcast_mask(given, &attention.mask)))
    return false;
  const int64_t *sizes = given->query->sizes, keys = given->key->sizes[POSITION];
  int64_t vectors =
      min64(sizes[POSITION], MOST_QUERIES) * (row_vectors(keys) + row_vectors(sizes[FEATURE]));
  Shares shares = {.batch = sizes[BATCH] * sizes[HEAD],
                   .rows = sizes[POSITION],
                   .columns = 1,
                   .depth = 2 * keys * sizes[FEATURE],
                   .most_rows = MOST_QUERIES,
                   .extra_bytes = (size_t)vectors * VECTOR_BYTES,
                   .context = &attention,
                   .run = attend_part,
                   .has_fixed_parts = true};
  return run_shares(&shares) && is_finite;
}
#else
bool npuAttend(const NpuAttention *given) {
  (void)given;
  return false;
}
#endif
