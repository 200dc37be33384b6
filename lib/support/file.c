#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool read_file(const char *path, size_t limit, Text *text) {
  bool is_named = strcmp(path, "-") != 0;
  struct stat status;
  if ((is_named ? stat(path, &status) : fstat(STDIN_FILENO, &status)) == 0 &&
      (size_t)status.st_size > limit) {
    errno = EFBIG;
    return false;
  }
  FILE *file = is_named ? fopen(path, "rbe") : stdin;
  if (!file)
    return false;
  char chunk[1 << 14];
  while (!feof(file) && !ferror(file) && text->length <= limit)
    text_append(text, chunk, fread(chunk, 1, sizeof chunk, file));
  int error = ferror(file) ? errno : text->length > limit ? EFBIG : 0;
  if (is_named)
    fclose(file);
  errno = error;
  return !error;
}

static bool write_in_place(const char *path, const char *mode, MlirStringRef contents) {
  FILE *file = fopen(path, mode);
  if (!file)
    return false;
  bool written = fwrite(contents.data, 1, contents.length, file) == contents.length;
  return fclose(file) == 0 && written;
}

bool write_file(const char *path, MlirStringRef contents) {
  struct stat status;
  if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode)) // Such as /dev/stdout.
    return write_in_place(path, "wbe", contents);
  Arena arena = {0};
  const char *partial = format(&arena, "%s.%d.part", path, (int)gettid());
  bool ok = write_in_place(partial, "wbe", contents) && rename(partial, path) == 0;
  int error = errno;
  if (!ok)
    unlink(partial);
  arena_free(&arena);
  errno = error;
  return ok;
}
