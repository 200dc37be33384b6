#include "driver/command.h"

#include "support/bracket_depth.h"
#include "support/file.h"
#include "support/glue.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

void start_tool(void) {
  signal(SIGXFSZ, SIG_IGN);
  glue_exit_when_out_of_memory();
}

bool complain(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("error: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  return false;
}

void print_messages(char *messages) {
  if (messages)
    fputs(messages, stderr);
  free(messages);
}

int next_option(int argc, char **argv, const struct option *options, const char *usage) {
  int option = getopt_long_only(argc, argv, ":ho:", options, NULL);
  if (option == 'h' || option == 'V') {
    fputs(option == 'h' ? usage : "npu-mlir " NPU_VERSION "\n", stdout);
    exit(0);
  }
  if (option == ':')
    complain("%s needs a value", argv[optind - 1]);
  else if (option == '?')
    complain("unknown option '%s'; see --help", argv[optind - 1]);
  return option;
}

const char *input_path(int argc, char **argv) {
  if (argc - optind <= 1)
    return optind < argc ? argv[optind] : "-";
  complain("expected one input file, but got '%s' and '%s'", argv[optind], argv[optind + 1]);
  return NULL;
}

bool read_input(Arena *arena, const char *path, MlirStringRef *contents) {
  Text text = text_new(arena);
  if (!read_file(path, MAX_INPUT_BYTES, &text))
    return complain("cannot read '%s': %s", path,
                    errno == EFBIG    ? "it is larger than 16 GiB"
                    : errno == ENOMEM ? "it does not fit in memory"
                                      : strerror(errno));
  *contents = text_ref(&text);
  return true;
}

bool read_source(Arena *arena, const char *path, NpuSource *source) {
  MlirStringRef contents;
  if (!read_input(arena, path, &contents))
    return false;
  source->data = contents.data;
  source->length = contents.length + !is_bytecode(contents); // With its zero, text is not copied.
  source->name = strcmp(path, "-") == 0 ? "<stdin>" : path;
  return true;
}

bool write_output(const char *path, MlirStringRef contents) {
  bool ok = strcmp(path, "-") == 0
                ? fwrite(contents.data, 1, contents.length, stdout) == contents.length &&
                      fflush(stdout) == 0
                : write_file(path, contents);
  return ok || complain("cannot write '%s': %s", path, strerror(errno));
}
