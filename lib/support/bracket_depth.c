#include "support/bracket_depth.h"

#include "support/text.h"

#include <string.h>

#define BYTECODE_MAGIC "ML\xEFR"

enum { MAX_NESTING = 1000 };

// The last byte of the string or comment that starts at `at`, or else `at` itself.
static const char *skip_prose(const char *at, const char *end) {
  if (*at == '"') {
    // A model's weights are long strings with nothing to look at.
    const char *quote = memchr(at + 1, '"', (size_t)(end - at - 1));
    size_t length = quote ? (size_t)(quote - at) : 0;
    if (quote && !memchr(at, '\\', length) && !memchr(at, '\n', length))
      return quote;
    for (at++; at < end && *at != '"' && *at != '\n'; at++)
      at += *at == '\\' && at + 1 < end;
    return at - (at == end || *at == '\n');
  }
  if (*at == '/' && at + 1 < end && at[1] == '/')
    while (at + 1 < end && at[1] != '\n')
      at++;
  return at;
}

// The angles of `->`, `>=` and `<=` are not brackets.
static int depth_change(char before, char byte, char after) {
  if (byte == '(' || byte == '[' || byte == '{' || (byte == '<' && after != '='))
    return 1;
  return -(byte == ')' || byte == ']' || byte == '}' ||
           (byte == '>' && before != '-' && after != '='));
}

static char *too_deep(const char *name, long line, long column) {
  Arena arena = {0};
  char *message = error_message(format(&arena, "%s:%ld:%ld", name, line, column),
                                "brackets nest more than %d deep", MAX_NESTING);
  arena_free(&arena);
  return message;
}

bool is_bytecode(MlirStringRef source) {
  size_t length = strlen(BYTECODE_MAGIC);
  return source.length >= length && memcmp(source.data, BYTECODE_MAGIC, length) == 0;
}

char *bracket_depth_error(MlirStringRef source, const char *name) {
  if (source.length < MAX_NESTING || is_bytecode(source))
    return NULL;
  const char *end = source.data + source.length, *line_start = source.data;
  long line = 1;
  int depth = 0;
  for (const char *at = source.data; at < end; at = skip_prose(at, end) + 1) {
    if (*at == '\n') {
      line++;
      line_start = at + 1;
    }
    depth += depth_change(at[at > source.data ? -1 : 0], *at, at[at + 1 < end]);
    if (depth > MAX_NESTING)
      return too_deep(name, line, at - line_start + 1);
  }
  return NULL;
}
