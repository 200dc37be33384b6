#include "support/text.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

Text text_new(Arena *arena) { return (Text){arena, arena_alloc(arena, 64), 0, 64}; }

static void reserve(Text *text, size_t more) {
  if (text->length + more < text->capacity)
    return;
  text->capacity = 2 * text->capacity + more;
  text->data = memcpy(arena_alloc(text->arena, text->capacity), text->data, text->length);
}

void text_append(Text *text, const void *data, size_t length) {
  reserve(text, length);
  if (length)
    memcpy(text->data + text->length, data, length);
  text->length += length;
  text->data[text->length] = 0;
}

void text_vprint(Text *text, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  size_t room = text->capacity - text->length;
  size_t length = (size_t)vsnprintf(text->data + text->length, room, format, arguments);
  if (length >= room) {
    reserve(text, length);
    vsnprintf(text->data + text->length, length + 1, format, again);
  }
  va_end(again);
  text->length += length;
}

void text_print(Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  text_vprint(text, format, arguments);
  va_end(arguments);
}

void text_print_real(Text *text, double value, bool is_f32) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", NULL), previous = uselocale(plain);
  char digits[40];
  for (int precision = is_f32 ? 6 : 15; precision <= 17; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, value);
    double back = strtod(digits, NULL);
    if (is_f32 ? (float)back == value : back == value)
      break;
  }
  freelocale(uselocale(previous));
  int mantissa = (int)strcspn(digits, "e");
  text_print(text, "%.*s%s%s", mantissa, digits, strchr(digits, '.') ? "" : ".0",
             digits + mantissa);
}

void text_quote(Text *text, MlirStringRef string) {
  text_append(text, "\"", 1);
  for (size_t i = 0; i < string.length; i++) {
    unsigned char byte = (unsigned char)string.data[i];
    if (byte == '"' || byte == '\\')
      text_print(text, "\\%c", byte);
    else if (byte == '\n')
      text_print(text, "\\n");
    else if (byte < ' ')
      text_print(text, "\\u%04x", byte);
    else
      text_append(text, &byte, 1);
  }
  text_append(text, "\"", 1);
}

void text_sink(MlirStringRef part, void *text) { text_append(text, part.data, part.length); }

const char *format(Arena *arena, const char *format, ...) {
  Text text = text_new(arena);
  va_list arguments;
  va_start(arguments, format);
  text_vprint(&text, format, arguments);
  va_end(arguments);
  return text.data;
}

const char *c_string(Arena *arena, MlirStringRef string) {
  Text text = text_new(arena);
  text_sink(string, &text);
  return text.data;
}

char *error_message(const char *where, const char *format, ...) {
  Arena arena = {0};
  Text text = text_new(&arena);
  if (where && *where)
    text_print(&text, "%s: ", where);
  text_print(&text, "error: ");
  va_list arguments;
  va_start(arguments, format);
  text_vprint(&text, format, arguments);
  va_end(arguments);
  text_print(&text, "\n");
  char *message = strdup(text.data);
  arena_free(&arena);
  return message;
}
