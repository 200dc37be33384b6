// The right factor is packed a panel at a time, small enough to stay in the cache, and the left one
// is read where it lies. While one panel is multiplied, the next is fetched from memory. So a
// weight is read once, and costs little more than one that was packed beforehand.
//
// Each panel's sums start from zero, which keeps the rounding error of a deep product small.
#ifdef __x86_64__
#include "backend/cpu/products/tiles.h"

// The cache lines of the next panel, which are `1 << shift` to a run.
typedef struct {
  const char *data;
  int64_t run_step;
  int shift, next, count, at_once;
} Fetch;

typedef struct {
  const Multiplication *work;
  Scratch *scratch;
  Part part;
  int64_t column, word, words; // The panel.
  const Vector *panel;
  const int64_t *offsets;
  Fetch fetch;
} Pass;

SPECIALIZED void pack_lines(const Lines *x, int64_t line, int64_t word, Vector *to, bool is_half) {
  Vector v[LANES];
  const char *from = x->data + line * x->line_step + word * WORD_BYTES;
  int64_t left = x->depth - word * per_word(is_half), lines = x->lines - line;
  if (lines >= LANES && left >= LANES * per_word(is_half)) {
    FOR_UNROLLED (i, LANES)
      v[i] = _mm512_loadu_ps(from + i * x->line_step);
  } else {
    FOR_UNROLLED (i, LANES)
      v[i] = load_along(from + i * x->line_step, i < lines ? left : 0, is_half);
  }
  transpose_words(v);
  FOR_UNROLLED (i, LANES)
    to[i * PANEL_VECTORS] = v[i];
}

static bool is_packed(const Lines *x) {
  return !x->is_half && x->lines == PANEL_COLUMNS && x->line_step == WORD_BYTES &&
         x->depth_step == (int64_t)PANEL_COLUMNS * WORD_BYTES &&
         (uintptr_t)x->data % VECTOR_BYTES == 0;
}

SPECIALIZED void pack(Pass *pass, int vectors, bool is_half) {
  const Lines x = pass->work->right;
  Vector(*panel)[PANEL_VECTORS] = pass->scratch->panel;
  int64_t column = pass->column, first = pass->word, words = pass->words;
  pass->panel = panel[0];
  if (is_packed(&x)) {
    pass->panel = (const Vector *)x.data + first * PANEL_VECTORS;
    return;
  }
  if (has_dense_lines(&x)) {
    for (int64_t v = 0; v < vectors; v++)
      for (int64_t k = 0; k < words; k += LANES)
        pack_lines(&x, column + v * LANES, first + k, &panel[k][v], is_half);
    return;
  }
  for (int64_t k = 0; k < words; k++)
    FOR_UNROLLED (v, vectors)
      panel[k][v] = load_across(&x, column + v * LANES, first + k, is_half);
}

static Fetch plan_fetch(const Pass *pass) {
  const Lines *x = &pass->work->right;
  int64_t word = pass->word + pass->words, column = pass->column;
  if (word == words_of(x)) {
    word = 0;
    column += PANEL_COLUMNS;
  }
  if (column >= x->lines)
    return (Fetch){0};
  int64_t words = min64(PANEL_WORDS, words_of(x) - word), elements = per_word(x->is_half);
  Fetch fetch = {x->data + column * x->line_step + word * elements * x->depth_step};
  bool is_dense = has_dense_lines(x);
  int64_t run = is_dense ? ceil_div(words, LANES) : PANEL_VECTORS / elements;
  while (1 << fetch.shift < run)
    fetch.shift++;
  fetch.run_step = is_dense ? x->line_step : x->depth_step;
  fetch.count = (int)(is_dense ? PANEL_COLUMNS : words * elements) << fetch.shift;
  int64_t turns = ceil_div(pass->part.rows, TILE_ROWS) * ceil_div(pass->words, LANES);
  fetch.at_once = (int)min64(ceil_div(fetch.count, turns), 2 * (int64_t)LANES);
  return fetch;
}

SPECIALIZED void fetch_some(Fetch *fetch) {
  int i = fetch->next, end = (int)min64(i + fetch->at_once, fetch->count);
  for (; i < end; i++) {
    int64_t run = i >> fetch->shift, line = i - (run << fetch->shift);
    _mm_prefetch(fetch->data + run * fetch->run_step + line * VECTOR_BYTES, _MM_HINT_T1);
  }
  fetch->next = end;
}

#define FOR_TILE(r, v)                                                                             \
  FOR_UNROLLED (r, rows)                                                                           \
    FOR_UNROLLED (v, vectors)

SPECIALIZED void keep_sums(const Pass *pass, int64_t row, Vector sums[TILE_ROWS][PANEL_VECTORS],
                           int rows, int vectors, bool is_half) {
  Vector(*kept)[PANEL_VECTORS] = pass->scratch->sums + row;
  if (pass->word)
    FOR_TILE (r, v)
      sums[r][v] += kept[r][v];
  if (pass->word + pass->words < words_of(&pass->work->right)) {
    FOR_TILE (r, v)
      kept[r][v] = sums[r][v];
    return;
  }
  const Multiplication work = *pass->work;
  int64_t first = pass->part.row + row, left = pass->part.rows - row, column = pass->column;
  FOR_TILE (r, v) {
    int64_t count = v + 1 < vectors ? LANES : work.right.lines - column - v * LANES;
    if (r + 1 < rows || r < left)
      finish(&work, first + r, column + v * LANES, count, sums[r][v], is_half);
  }
}

SPECIALIZED void multiply_tile(Pass *pass, int64_t row, int rows, int vectors, bool is_half) {
  Vector sums[TILE_ROWS][PANEL_VECTORS];
  FOR_TILE (r, v)
    sums[r][v] = _mm512_setzero_ps();
  const char *const *starts = pass->scratch->rows + row;
  const char *left[TILE_ROWS];
  FOR_UNROLLED (r, rows)
    left[r] = starts[r];
  const Vector *panel = pass->panel;
  const int64_t *offset = pass->offsets, *end = offset + pass->words;
  while (offset < end) {
    fetch_some(&pass->fetch);
    FOR_UNROLLED (r, TILE_ROWS)
      _mm_prefetch(starts[TILE_ROWS + r] + *offset, _MM_HINT_T0);
    const int64_t *pause = offset + min64(LANES, end - offset);
    do {
      FOR_TILE (r, v)
        sums[r][v] = multiply_add(broadcast_word(left[r] + *offset), panel[v], sums[r][v], is_half);
      panel += PANEL_VECTORS;
    } while (++offset < pause);
  }
  keep_sums(pass, row, sums, rows, vectors, is_half);
}

SPECIALIZED void multiply_panel(Pass *pass, int vectors, bool is_half) {
  pack(pass, vectors, is_half);
  int64_t row = 0, rows = pass->part.rows;
  for (; rows - row > 4; row += TILE_ROWS)
    multiply_tile(pass, row, TILE_ROWS, vectors, is_half);
  if (rows - row > 2)
    multiply_tile(pass, row, 4, vectors, is_half);
  else if (rows > row)
    multiply_tile(pass, row, 2, vectors, is_half);
}

SPECIALIZED void multiply_by_width(Pass *pass, bool is_half) {
  switch (ceil_div(pass->work->right.lines - pass->column, LANES)) {
  case 1:
    multiply_panel(pass, 1, is_half);
    break;
  case 2:
    multiply_panel(pass, 2, is_half);
    break;
  case 3:
    multiply_panel(pass, 3, is_half);
    break;
  default:
    multiply_panel(pass, PANEL_VECTORS, is_half);
  }
}

AVX512 void multiply_part(const Multiplication *work, Part part, Scratch *scratch) {
  INVARIANT(part.rows > 0 && part.rows <= MOST_PART_ROWS, "a part fits the scratch");
  for (int i = 0; i < 2 * TILE_ROWS; i++) // A tile may reach past the last row.
    scratch->rows[part.rows + i] = scratch->rows[part.rows - 1];
  int64_t words = words_of(&work->right), dense[PANEL_WORDS];
  int64_t step = ceil_div(ceil_div(words, ceil_div(words, PANEL_WORDS)), LANES) * LANES;
  Pass pass = {work, scratch, part};
  for (pass.column = part.column; pass.column < part.end_column; pass.column += PANEL_COLUMNS)
    for (pass.word = 0; pass.word < words; pass.word += step) {
      pass.words = min64(step, words - pass.word);
      for (int64_t k = 0; !part.offsets && k < pass.words; k++)
        dense[k] = (pass.word + k) * WORD_BYTES;
      pass.offsets = part.offsets ? part.offsets + pass.word : dense;
      pass.fetch = plan_fetch(&pass);
      if (work->right.is_half)
        multiply_by_width(&pass, true);
      else
        multiply_by_width(&pass, false);
    }
}
#endif
