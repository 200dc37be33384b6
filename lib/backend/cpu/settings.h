// The environment variables of the CPU back end. None changes a result, so a mistake is a warning.
#ifndef NPU_BACKEND_CPU_SETTINGS_H
#define NPU_BACKEND_CPU_SETTINGS_H

#include "support/arena.h"

// The variable's value without the blanks around it; NULL if that leaves nothing.
const char *setting_read(Arena *arena, const char *name);
// `usual` unless the variable holds a number that is not negative.
double setting_megabytes(const char *name, double usual);
// Says that the value is not `expected`, and that the default holds.
void setting_ignore(const char *name, const char *value, const char *expected);

#endif
