// The factors of a product, read in vectors of 32-bit words. A word is one f32, or two bf16 that
// follow one another along the depth, which is the axis that the product sums over. One instruction
// multiplies and adds either kind in f32, so the code above this file serves both.
#ifndef NPU_BACKEND_CPU_PRODUCTS_WORDS_H
#define NPU_BACKEND_CPU_PRODUCTS_WORDS_H

#include "support/arena.h"

#include <immintrin.h>
#include <string.h>

#define AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")))
// Callers pass constants for the counts and types, so that each loop unrolls into registers.
#define SPECIALIZED AVX512 static inline __attribute__((always_inline))
#define FOR_UNROLLED(i, count) _Pragma("GCC unroll 16") for (int64_t i = 0; i < (count); i++)

enum { LANES = 16, WORD_BYTES = 4, VECTOR_BYTES = 64 };

typedef __m512 Vector;

// A line is a row of the left factor or of the result, or a column of the right factor.
typedef struct {
  char *data;
  int64_t lines, depth;
  int64_t line_step, depth_step; // In bytes.
  bool is_half;
} Lines;

static inline int64_t element_bytes(bool is_half) { return is_half ? 2 : WORD_BYTES; }
static inline int64_t per_word(bool is_half) { return is_half ? 2 : 1; }
static inline int64_t words_of(const Lines *x) { return ceil_div(x->depth, per_word(x->is_half)); }
static inline bool has_dense_lines(const Lines *x) {
  return x->depth_step == element_bytes(x->is_half);
}

static inline uint32_t first_lanes(int64_t count) {
  return count >= 32 ? ~0U : count <= 0 ? 0 : (1U << count) - 1;
}

SPECIALIZED Vector multiply_add(Vector a, Vector b, Vector sum, bool is_half) {
  return is_half ? _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b) : _mm512_fmadd_ps(a, b, sum);
}

SPECIALIZED Vector broadcast_word(const char *word) {
  float bits;
  memcpy(&bits, word, sizeof bits);
  return _mm512_set1_ps(bits);
}

// Words along a dense line that has `left` elements from there on. The lanes after them are zero.
SPECIALIZED Vector load_along(const char *at, int64_t left, bool is_half) {
  return is_half ? (Vector)_mm512_maskz_loadu_epi16(first_lanes(left), at)
                 : _mm512_maskz_loadu_ps((__mmask16)first_lanes(left), at);
}

SPECIALIZED __m512i load_halves(const char *at, __mmask16 mask) {
  return _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, at));
}

// One word of each of the lines from `line` on, where those lie side by side.
SPECIALIZED Vector load_across(const Lines *x, int64_t line, int64_t word, bool is_half) {
  __mmask16 mask = (__mmask16)first_lanes(x->lines - line);
  const char *at =
      x->data + line * element_bytes(is_half) + word * per_word(is_half) * x->depth_step;
  if (!is_half)
    return _mm512_maskz_loadu_ps(mask, at);
  __m512i second = load_halves(at + x->depth_step, 2 * word + 1 < x->depth ? mask : 0);
  return (Vector)_mm512_or_si512(load_halves(at, mask), _mm512_slli_epi32(second, 16));
}

SPECIALIZED Vector load_numbers(const char *at, __mmask16 mask, bool is_half) {
  return is_half ? (Vector)_mm512_slli_epi32(load_halves(at, mask), 16)
                 : _mm512_maskz_loadu_ps(mask, at);
}

SPECIALIZED void store_numbers(char *at, __mmask16 mask, Vector numbers, bool is_half) {
  if (is_half)
    _mm256_mask_storeu_epi16(at, mask, (__m256i)_mm512_cvtneps_pbh(numbers));
  else
    _mm512_mask_storeu_ps(at, mask, numbers);
}

SPECIALIZED void transpose_words(Vector v[LANES]) {
  Vector t[LANES];
  FOR_UNROLLED (pair, LANES / 2) {
    int64_t i = 2 * pair;
    t[i] = _mm512_unpacklo_ps(v[i], v[i + 1]);
    t[i + 1] = _mm512_unpackhi_ps(v[i], v[i + 1]);
  }
  FOR_UNROLLED (quad, LANES / 4) {
    int64_t i = 4 * quad;
    v[i] = _mm512_shuffle_ps(t[i], t[i + 2], 0x44);
    v[i + 1] = _mm512_shuffle_ps(t[i], t[i + 2], 0xee);
    v[i + 2] = _mm512_shuffle_ps(t[i + 1], t[i + 3], 0x44);
    v[i + 3] = _mm512_shuffle_ps(t[i + 1], t[i + 3], 0xee);
  }
  FOR_UNROLLED (i, LANES / 2) {
    int64_t at = i / 4 * 8 + i % 4;
    t[at] = _mm512_shuffle_f32x4(v[at], v[at + 4], 0x88);
    t[at + 4] = _mm512_shuffle_f32x4(v[at], v[at + 4], 0xdd);
  }
  FOR_UNROLLED (i, LANES / 2) {
    v[i] = _mm512_shuffle_f32x4(t[i], t[i + 8], 0x88);
    v[i + 8] = _mm512_shuffle_f32x4(t[i], t[i + 8], 0xdd);
  }
}

// result = left * right + addend. Lines of the result and of the addend are dense.
typedef struct {
  Lines left, right, result;
  Lines addend; // Its data may be NULL, or the result's.
} Multiplication;

// Gives the result the sums of one row, from `column` on.
SPECIALIZED void finish(const Multiplication *work, int64_t row, int64_t column, int64_t count,
                        Vector sums, bool is_half) {
  __mmask16 mask = (__mmask16)first_lanes(count);
  is_half = is_half && work->result.is_half; // Halves may be multiplied into f32.
  int64_t offset = column * element_bytes(is_half);
  if (work->addend.data)
    sums += load_numbers(work->addend.data + row * work->addend.line_step + offset, mask, is_half);
  store_numbers(work->result.data + row * work->result.line_step + offset, mask, sums, is_half);
}

#endif
