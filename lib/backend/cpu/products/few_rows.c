// The right factor is read once, where it lies, in several long streams: one stream alone does not
// keep the memory busy.
#ifdef __x86_64__
#include "backend/cpu/products/few_rows.h"

enum { STREAMS = 4, FETCH_AHEAD = 1024, WORDS_AT_ONCE = 8, MOST_COLUMNS = 4096 };

// Sets `totals[r][s][lane]` to the product of row r and `columns[s]`.
SPECIALIZED void dot(const Multiplication *work, const char *const *left,
                     const char *const columns[STREAMS], float totals[][STREAMS][LANES], int lane,
                     int rows, bool is_half) {
  Vector sums[MOST_FEW_ROWS][STREAMS] = {0};
  int64_t rest = work->right.depth, at = 0, step = LANES * per_word(is_half);
  for (; rest >= step; rest -= step, at += VECTOR_BYTES)
    FOR_UNROLLED (s, STREAMS) {
      _mm_prefetch(columns[s] + at + FETCH_AHEAD, _MM_HINT_T0);
      Vector right = _mm512_loadu_ps(columns[s] + at);
      FOR_UNROLLED (r, rows)
        sums[r][s] = multiply_add(_mm512_loadu_ps(left[r] + at), right, sums[r][s], is_half);
    }
  FOR_UNROLLED (s, STREAMS)
    FOR_UNROLLED (r, rows) {
      if (rest)
        sums[r][s] = multiply_add(load_along(left[r] + at, rest, is_half),
                                  load_along(columns[s] + at, rest, is_half), sums[r][s], is_half);
      totals[r][s][lane] = _mm512_reduce_add_ps(sums[r][s]);
    }
}

// Each stream has its own share of the columns.
SPECIALIZED void by_columns(const Multiplication *work, Part part, const Scratch *scratch, int rows,
                            bool is_half) {
  int64_t share = ceil_div(part.end_column - part.column, STREAMS);
  float totals[MOST_FEW_ROWS][STREAMS][LANES] = {0};
  for (int64_t done = 0; done < share; done += LANES) {
    int64_t count = min64(LANES, share - done), first = part.column + done;
    for (int lane = 0; lane < count; lane++) {
      const char *columns[STREAMS];
      for (int s = 0; s < STREAMS; s++)
        columns[s] = work->right.data +
                     min64(first + s * share + lane, part.end_column - 1) * work->right.line_step;
      dot(work, scratch->rows, columns, totals, lane, rows, is_half);
    }
    for (int64_t s = 0, column = first; s < STREAMS; s++, column += share)
      for (int r = 0; r < rows; r++)
        finish(work, r, column, min64(count, part.end_column - column),
               _mm512_loadu_ps(totals[r][s]), is_half);
  }
}

SPECIALIZED void add_words(const Multiplication *work, Part part, const Scratch *scratch,
                           Vector *sums, int64_t word, int words, int rows, bool is_half) {
  const Lines right = work->right;
  int64_t ahead = words * per_word(is_half) * right.depth_step;
  for (int64_t column = part.column; column < part.end_column; column += LANES, sums += rows) {
    Vector own[MOST_FEW_ROWS] = {0};
    FOR_UNROLLED (k, words) {
      const char *at = right.data + column * element_bytes(is_half) +
                       (word + k) * per_word(is_half) * right.depth_step;
      FOR_UNROLLED (i, per_word(is_half))
        _mm_prefetch(at + i * right.depth_step + ahead, _MM_HINT_T1);
      Vector factor = load_across(&right, column, word + k, is_half);
      FOR_UNROLLED (r, rows)
        own[r] = multiply_add(broadcast_word(scratch->rows[r] + (word + k) * WORD_BYTES), factor,
                              own[r], is_half);
    }
    FOR_UNROLLED (r, rows)
      sums[r] += own[r];
  }
}

// The columns lie side by side, so each word of the depth is a stream. Sums are kept in two steps,
// so that no chain of additions is long.
SPECIALIZED void by_words(const Multiplication *work, Part part, Scratch *scratch, int rows,
                          bool is_half) {
  int64_t words = words_of(&work->right);
  int64_t count = rows * ceil_div(part.end_column - part.column, LANES);
  Vector *totals = (Vector *)scratch->sums, *sums = totals + count;
  memset(totals, 0, 2 * (size_t)count * sizeof(Vector));
  for (int64_t word = 0; word < words;) {
    int64_t end = min64(word + PANEL_WORDS, words);
    for (; word + WORDS_AT_ONCE <= end; word += WORDS_AT_ONCE)
      add_words(work, part, scratch, sums, word, WORDS_AT_ONCE, rows, is_half);
    for (; word < end; word++)
      add_words(work, part, scratch, sums, word, 1, rows, is_half);
    for (int64_t i = 0; i < count; i++) {
      totals[i] += sums[i];
      sums[i] = _mm512_setzero_ps();
    }
  }
  for (int64_t column = part.column; column < part.end_column; column += LANES)
    for (int r = 0; r < rows; r++)
      finish(work, r, column, part.end_column - column, *totals++, is_half);
}

SPECIALIZED void by_layout(const Multiplication *work, Part part, Scratch *scratch, int rows,
                           bool is_half) {
  static_assert(2 * MOST_FEW_ROWS * MOST_COLUMNS <= MOST_PART_ROWS * PANEL_COLUMNS,
                "both steps of the sums fit the scratch");
  if (has_dense_lines(&work->right)) {
    by_columns(work, part, scratch, rows, is_half);
    return;
  }
  for (int64_t end = part.end_column; part.column < end; part.column += MOST_COLUMNS) {
    part.end_column = min64(part.column + MOST_COLUMNS, end);
    by_words(work, part, scratch, rows, is_half);
  }
}

SPECIALIZED void by_count(const Multiplication *work, Part part, Scratch *scratch, bool is_half) {
  switch (part.rows) {
  case 1:
    by_layout(work, part, scratch, 1, is_half);
    break;
  case 2:
    by_layout(work, part, scratch, 2, is_half);
    break;
  case 3:
    by_layout(work, part, scratch, 3, is_half);
    break;
  default:
    by_layout(work, part, scratch, MOST_FEW_ROWS, is_half);
  }
}

AVX512 void multiply_few_rows(const Multiplication *work, Part part, Scratch *scratch) {
  INVARIANT(part.row == 0 && part.rows <= MOST_FEW_ROWS && !part.offsets,
            "the part has all the rows, and they are dense");
  if (work->right.is_half)
    by_count(work, part, scratch, true);
  else
    by_count(work, part, scratch, false);
}
#endif
