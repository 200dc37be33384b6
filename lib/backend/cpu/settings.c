#include "backend/cpu/settings.h"

#include "support/text.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *setting_read(Arena *arena, const char *name) {
  const char *value = getenv(name);
  if (!value)
    return NULL;
  while (isspace((unsigned char)*value))
    value++;
  size_t length = strlen(value);
  while (length && isspace((unsigned char)value[length - 1]))
    length--;
  return length ? format(arena, "%.*s", (int)length, value) : NULL;
}

void setting_ignore(const char *name, const char *value, const char *expected) {
  fprintf(stderr, "npu-mlir: warning: %s is '%s', which is not %s; using the default\n", name,
          value, expected);
}

double setting_megabytes(const char *name, double usual) {
  Arena arena = {0};
  const char *setting = setting_read(&arena, name);
  char *rest = NULL;
  double number = setting ? strtod(setting, &rest) : usual;
  if (setting && (*rest || !(number >= 0))) {
    setting_ignore(name, setting, "a number of megabytes, such as 256");
    number = usual;
  }
  arena_free(&arena);
  return fmin(number, INT32_MAX);
}
