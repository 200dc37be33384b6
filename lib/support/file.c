// A plain file is written beside its place and then renamed, so that readers see the old file or
// all of the new one. Where a rename would lose something, such as a second hard link, the space is
// reserved first and the file is written in place.
#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { FIRST_READ_BYTES = 1 << 16, MOST_LINKS = 40, MOST_TEMPORARY_NAMES = 100 };

static bool fail_with(int error) {
  errno = error;
  return false;
}

// Keeps the reason for an earlier failure. Some file systems report a full disk only here.
static bool close_after(bool ok, int file) {
  int error = errno;
  bool closed = close(file) == 0;
  return ok ? closed : fail_with(error);
}

// Linux promises memory that it does not have, and later kills the process that uses it.
static size_t most_memory(void) {
  return (size_t)sysconf(_SC_PHYS_PAGES) / 2 * (size_t)sysconf(_SC_PAGESIZE);
}

static bool read_all(int file, size_t limit, Text *text) {
  struct stat status;
  if (fstat(file, &status) != 0)
    return false;
  size_t known = S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
  if (known > limit)
    return fail_with(EFBIG);
  char *data = NULL;
  size_t length = 0, capacity = 0;
  for (ssize_t count = -1; count != 0;) {
    if (length + 1 >= capacity) {
      capacity = capacity ? capacity + capacity / 4 : (known ? known + 2 : FIRST_READ_BYTES);
      if (length > most_memory() || !(data = arena_resize(text->arena, data, capacity)))
        return fail_with(ENOMEM);
    }
    count = read(file, data + length, (size_t)min64((int64_t)(capacity - 1 - length), INT32_MAX));
    if (count < 0 && errno != EINTR)
      return false;
    length += (size_t)max64(count, 0);
    if (length > limit)
      return fail_with(EFBIG);
  }
  data[length] = 0;
  *text = (Text){text->arena, data, length, capacity};
  return true;
}

bool read_file(const char *path, size_t limit, Text *text) {
  if (strcmp(path, "-") == 0)
    return read_all(STDIN_FILENO, limit, text);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  return file >= 0 && close_after(read_all(file, limit, text), file);
}

static bool write_all(int file, MlirStringRef contents) {
  for (size_t done = 0; done < contents.length;) {
    ssize_t count = write(file, contents.data + done, contents.length - done);
    if (count < 0 && errno != EINTR)
      return false;
    done += (size_t)max64(count, 0);
  }
  return true;
}

static const char *folder_of(Arena *arena, const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? format(arena, "%.*s", (int)(slash + 1 - path), path) : "./";
}

// The name at the end of the path's symbolic links, which need not exist. NULL if they lead to a
// descriptor that is open already, as /dev/stdout does.
static const char *follow_links(Arena *arena, const char *path) {
  char target[PATH_MAX];
  for (int i = 0; i < MOST_LINKS; i++) {
    ssize_t length = readlink(path, target, sizeof target);
    if (length <= 0)
      break;
    const char *folder = folder_of(arena, path);
    struct statfs system;
    if (statfs(folder, &system) == 0 && system.f_type == PROC_SUPER_MAGIC)
      return NULL;
    path = format(arena, "%s%.*s", *target == '/' ? "" : folder, (int)length, target);
  }
  return path;
}

static int create_beside(Arena *arena, const char *path, mode_t mode, const char **name) {
  int file = -1;
  for (int i = 0; i < MOST_TEMPORARY_NAMES; i++) {
    *name = format(arena, "%s.npu-%d-%d.part", folder_of(arena, path), (int)gettid(), i);
    file = open(*name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file >= 0 || errno != EEXIST)
      break;
  }
  return file;
}

static bool inherit(int file, const struct stat *old) {
  return fchown(file, old->st_uid, old->st_gid) == 0 && fchmod(file, old->st_mode & ALLPERMS) == 0;
}

// `old` describes the file that is there now, or is NULL.
static bool replace(Arena *arena, const char *path, const struct stat *old,
                    MlirStringRef contents) {
  const char *partial;
  int file = create_beside(arena, path, old ? S_IRUSR | S_IWUSR : DEFFILEMODE, &partial);
  if (file < 0)
    return false;
  bool written = write_all(file, contents) && (!old || (inherit(file, old) && fsync(file) == 0));
  if (close_after(written, file) && rename(partial, path) == 0)
    return true;
  int error = errno;
  unlink(partial);
  return fail_with(error);
}

static bool overwrite(int file, const struct stat *old, MlirStringRef contents) {
  struct rlimit most;
  if (getrlimit(RLIMIT_FSIZE, &most) == 0 && contents.length > most.rlim_cur)
    return fail_with(EFBIG);
  int error = contents.length ? posix_fallocate(file, 0, (off_t)contents.length) : 0;
  if (error)
    return ftruncate(file, old->st_size) == 0 && fail_with(error);
  return write_all(file, contents) && ftruncate(file, (off_t)contents.length) == 0;
}

static bool write_existing(Arena *arena, int file, const char *path, MlirStringRef contents) {
  struct stat old;
  if (fstat(file, &old) != 0)
    return false;
  if (!S_ISREG(old.st_mode))
    return write_all(file, contents);
  if (!path) // The shell has emptied it already, unless the user asked to append.
    return lseek(file, 0, SEEK_END) >= 0 && write_all(file, contents);
  if (old.st_nlink > 1 || fgetxattr(file, "system.posix_acl_access", NULL, 0) > 0)
    return overwrite(file, &old, contents);
  if (replace(arena, path, &old, contents))
    return true;
  // The folder is not ours to write to, the file is another user's, or it is mounted here.
  bool cannot_rename = errno == EACCES || errno == EPERM || errno == EROFS || errno == EBUSY;
  return cannot_rename && overwrite(file, &old, contents);
}

bool write_file(const char *path, MlirStringRef contents) {
  Arena arena = {0};
  const char *final = follow_links(&arena, path);
  int file = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
  bool ok = file >= 0 ? close_after(write_existing(&arena, file, final, contents), file)
                      : errno == ENOENT && final && replace(&arena, final, NULL, contents);
  int error = errno;
  arena_free(&arena);
  return ok || fail_with(error);
}
