// What the command-line tools share. Each function prints its own error.
#ifndef NPU_DRIVER_COMMAND_H
#define NPU_DRIVER_COMMAND_H

#include "npu/Program.h"
#include "support/text.h"

#include <getopt.h>

#define MAX_INPUT_BYTES ((size_t)16 << 30)

// Makes a file-size limit, and running out of memory, errors instead of signals.
void start_tool(void);

// Prints "error: ..." and returns false.
bool complain(const char *format, ...) PRINTF(1);
// Prints and frees what the library reported.
void print_messages(char *messages);

// As getopt_long, with errors in our form. Answers --help and --version, and then exits.
int next_option(int argc, char **argv, const struct option *options, const char *usage);
#define COMMON_OPTIONS {"help", no_argument, NULL, 'h'}, {"version", no_argument, NULL, 'V'}, {0}

// The one operand that is left after the options, or "-" if there is none. NULL after an error.
const char *input_path(int argc, char **argv);
// `contents` is followed by a zero byte.
bool read_input(Arena *arena, const char *path, MlirStringRef *contents);
bool read_source(Arena *arena, const char *path, NpuSource *source);
// To standard output for "-".
bool write_output(const char *path, MlirStringRef contents);

#endif
