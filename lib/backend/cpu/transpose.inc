// transpose.c includes this for each WIDTH of vector, with the TARGET that has such vectors.
typedef uint8_t WIDE(Vector) __attribute__((vector_size(WIDTH), aligned(1), may_alias));

// Transposes the runs of `bytes` in `count` rows: as many rounds of zips as `count` has bits.
TARGET INLINE void WIDE(zip_rows)(WIDE(Vector) *rows, ptrdiff_t step, ptrdiff_t count, int bytes) {
  WIDE(Vector) zipped[LANE];
#pragma GCC unroll 4
  for (int round = 1; round < count; round *= 2) {
#pragma GCC unroll 8
    for (ptrdiff_t i = 0; i < count / 2; i++) {
      zipped[2 * i] = ZIP_RUNS(rows[i * step], rows[(i + count / 2) * step], bytes, 0);
      zipped[2 * i + 1] = ZIP_RUNS(rows[i * step], rows[(i + count / 2) * step], bytes, 1);
    }
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < count; i++)
      rows[i * step] = zipped[i];
  }
}

// Moves whole lanes first, and then the elements within them.
TARGET INLINE void WIDE(transpose_square)(char *to, int64_t to_step, const char *from,
                                          int64_t from_step, int bytes) {
  const ptrdiff_t side = WIDTH / bytes, in_lane = LANE / bytes;
  WIDE(Vector) rows[WIDTH];
#pragma GCC unroll 64
  for (ptrdiff_t i = 0; i < side; i++, from += from_step)
    rows[i] = *(const WIDE(Vector) *)from;
#pragma GCC unroll 16
  for (ptrdiff_t i = 0; i < in_lane; i++)
    WIDE(zip_rows)(rows + i, in_lane, WIDTH / LANE, LANE);
#pragma GCC unroll 4
  for (ptrdiff_t i = 0; i < side; i += in_lane)
    WIDE(zip_rows)(rows + i, 1, in_lane, bytes);
#pragma GCC unroll 64
  for (ptrdiff_t i = 0; i < side; i++, to += to_step)
    *(WIDE(Vector) *)to = rows[i];
}

// The last squares overlap those before them.
TARGET INLINE void WIDE(transpose_sized)(Block to, Block from, int64_t rows, int64_t columns,
                                         int bytes) {
  const int side = WIDTH / bytes;
  for (int64_t next_column = 0; next_column < columns; next_column += side)
    for (int64_t next_row = 0; next_row < rows; next_row += side) {
      int64_t row = min64(next_row, rows - side), column = min64(next_column, columns - side);
      WIDE(transpose_square)(to.data + row * to.row_step + column * bytes, to.row_step,
                             from.data + row * bytes + column * from.column_step,
                             from.column_step, bytes);
    }
}

TARGET static void WIDE(transpose)(Block to, Block from, int64_t rows, int64_t columns, int bytes) {
  if (bytes == 1 && WIDTH < 64) // 64 rows would not fit the registers.
    WIDE(transpose_sized)(to, from, rows, columns, 1);
  else if (bytes == 2)
    WIDE(transpose_sized)(to, from, rows, columns, 2);
  else if (bytes == 4)
    WIDE(transpose_sized)(to, from, rows, columns, 4);
  else
    WIDE(transpose_sized)(to, from, rows, columns, 8);
}

#undef WIDTH
#undef TARGET
