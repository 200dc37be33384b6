// Text that grows in an arena. It always ends with a zero byte.
#ifndef NPU_SUPPORT_TEXT_H
#define NPU_SUPPORT_TEXT_H

#include "mlir-c/Support.h"
#include "support/arena.h"

#include <stdarg.h>
#include <stdio.h>

#define PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

typedef struct {
  Arena *arena;
  char *data;
  size_t length, capacity;
} Text;

Text text_new(Arena *arena);
void text_append(Text *text, const void *data, size_t length);
void text_print(Text *text, const char *format, ...) PRINTF(2);
void text_vprint(Text *text, const char *format, va_list arguments);
// Appends a finite number in the fewest digits that give it back, always with a point.
void text_print_real(Text *text, double value, bool is_f32);
// Appends a string literal that means the same in JSON, Python and Graphviz.
void text_quote(Text *text, MlirStringRef string);
// An MlirStringCallback that appends to a Text.
void text_sink(MlirStringRef part, void *text);

const char *format(Arena *arena, const char *format, ...) PRINTF(2);
// "where: error: ...", as one line for the caller to free. `where` may be NULL or empty.
char *error_message(const char *where, const char *format, ...) PRINTF(2);
const char *c_string(Arena *arena, MlirStringRef string);
static inline MlirStringRef text_ref(const Text *text) {
  return mlirStringRefCreate(text->data, text->length);
}

#endif
