// A .npz file is a zip archive of .npy files, each stored or deflated. An archive ends with a
// directory of its members. A number that is too large for its field is all ones there, and stands
// in a "zip64" record instead.
#include "driver/arrays/arrays.h"

#include <string.h>
#include <zlib.h>

// The records of PKWARE's APPNOTE.TXT, section 4.3.
typedef struct __attribute__((packed)) {
  uint16_t version_needed, flags, method, time, date;
  uint32_t checksum, packed_bytes, bytes;
  uint16_t name_bytes, extra_bytes;
} Member;

typedef struct __attribute__((packed)) {
  uint32_t signature;
  Member member;
} LocalHeader;

typedef struct __attribute__((packed)) {
  uint32_t signature;
  uint16_t version;
  Member member;
  uint16_t comment_bytes, disk, internal_attributes;
  uint32_t external_attributes, offset;
} Entry;

typedef struct __attribute__((packed)) {
  uint16_t kind, length;
  uint64_t numbers[3]; // The size, the packed size and the offset: those that did not fit.
} Extra;

typedef struct __attribute__((packed)) {
  uint32_t signature;
  uint64_t length;
  uint16_t version, version_needed;
  uint32_t disk, directory_disk;
  uint64_t count_here, count, directory_bytes, directory;
} End64;

typedef struct __attribute__((packed)) {
  uint32_t signature, disk;
  uint64_t end64;
  uint32_t disks;
} Locator;

typedef struct __attribute__((packed)) {
  uint32_t signature;
  uint16_t disk, directory_disk, count_here, count;
  uint32_t directory_bytes, directory;
  uint16_t comment_bytes;
} End;

enum {
  LOCAL_HEADER = 0x04034b50,
  ENTRY = 0x02014b50,
  END64 = 0x06064b50,
  LOCATOR = 0x07064b50,
  END = 0x06054b50,
};
enum { ZIP64_VERSION = 45, ZIP64_EXTRA = 1, EXTRA_HEAD_BYTES = 4, STORED = 0, YEAR_1980 = 0x21 };

static bool holds(MlirStringRef file, uint64_t at, uint64_t bytes) {
  return at <= file.length && bytes <= file.length - at;
}

// NULL unless the file has such a record there.
static const void *record_at(MlirStringRef file, uint64_t at, size_t bytes, uint32_t signature) {
  return holds(file, at, bytes) && bits_load(NPU_U32, file.data + at) == signature ? file.data + at
                                                                                   : NULL;
}

static bool find_directory(MlirStringRef file, uint64_t *directory, uint64_t *count) {
  const End *end = NULL;
  for (size_t comment = 0; !end && comment <= UINT16_MAX; comment++)
    end = record_at(file, file.length - sizeof *end - comment, sizeof *end, END);
  if (!end)
    return false;
  uint64_t at = (uint64_t)((const char *)end - file.data);
  const Locator *locator = record_at(file, at - sizeof *locator, sizeof *locator, LOCATOR);
  const End64 *wide = locator ? record_at(file, locator->end64, sizeof *wide, END64) : NULL;
  *directory = wide ? wide->directory : end->directory;
  *count = wide ? wide->count : end->count;
  return true;
}

// `numbers` are as in an Extra.
static void widen(const char *extras, size_t length, uint64_t numbers[3]) {
  for (size_t at = 0; at + EXTRA_HEAD_BYTES <= length;) {
    const Extra *extra = (const Extra *)(extras + at);
    at += EXTRA_HEAD_BYTES + (size_t)extra->length;
    size_t given =
        extra->kind == ZIP64_EXTRA && at <= length ? extra->length / sizeof(uint64_t) : 0;
    for (size_t i = 0, next = 0; i < 3 && next < given; i++)
      if (numbers[i] == UINT32_MAX)
        numbers[i] = extra->numbers[next++];
  }
}

static bool inflate_all(MlirStringRef packed, MlirStringRef whole) {
  z_stream stream = {.next_in = (Bytef *)packed.data, .next_out = (Bytef *)whole.data};
  int status = inflateInit2(&stream, -MAX_WBITS); // Negative: the data has no header of zlib's.
  while (status == Z_OK) {
    stream.avail_in = (uInt)min64((int64_t)(packed.length - stream.total_in), INT32_MAX);
    stream.avail_out = (uInt)min64((int64_t)(whole.length - stream.total_out), INT32_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  return status == Z_STREAM_END && stream.total_out == whole.length;
}

static uint32_t checksum_of(MlirStringRef bytes) {
  return (uint32_t)crc32_z(0, (const Bytef *)bytes.data, bytes.length);
}

static bool unpack(Arena *arena, const Member *member, MlirStringRef packed, uint64_t bytes,
                   Array *array) {
  MlirStringRef whole = packed;
  if (member->method != STORED && member->method != Z_DEFLATED)
    return complain("%s is compressed in a way that NumPy does not write", array->label);
  if (bytes > MAX_INPUT_BYTES)
    return complain("%s is larger than 16 GiB", array->label);
  if (member->method == Z_DEFLATED)
    whole = mlirStringRefCreate(arena_resize(arena, NULL, bytes), bytes);
  if (!whole.data)
    return complain("%s does not fit in memory", array->label);
  if ((member->method == Z_DEFLATED && !inflate_all(packed, whole)) ||
      checksum_of(whole) != member->checksum)
    return complain("%s is damaged: it does not unpack to its size and checksum", array->label);
  return parse_npy(arena, whole, array);
}

static bool read_member(Arena *arena, const char *path, MlirStringRef file, const Entry *entry,
                        Array *array) {
  const Member *member = &entry->member;
  const char *name = (const char *)(entry + 1);
  array->name = c_string(arena, mlirStringRefCreate(name, member->name_bytes));
  array->label = format(arena, "'%s' in '%s'", array->name, path);
  uint64_t numbers[] = {member->bytes, member->packed_bytes, entry->offset};
  widen(name + member->name_bytes, member->extra_bytes, numbers);
  uint64_t bytes = numbers[0], packed_bytes = numbers[1], start = numbers[2];
  const LocalHeader *local = record_at(file, start, sizeof *local, LOCAL_HEADER);
  if (local)
    start += sizeof *local + local->member.name_bytes + local->member.extra_bytes;
  if (!local || !holds(file, start, packed_bytes))
    return complain("%s is damaged: it is not where the file's directory says", array->label);
  return unpack(arena, member, mlirStringRefCreate(file.data + start, packed_bytes), bytes, array);
}

static bool read_npz(Arena *arena, const char *path, MlirStringRef file, Arrays *arrays) {
  uint64_t at, count;
  if (!find_directory(file, &at, &count))
    return complain("'%s' is not a .npz file, or is cut short", path);
  for (uint64_t i = 0; i < count; i++) {
    const Entry *entry = record_at(file, at, sizeof *entry, ENTRY);
    if (entry)
      at += sizeof *entry + entry->member.name_bytes + entry->member.extra_bytes +
            entry->comment_bytes;
    if (!entry || at > file.length)
      return complain("'%s' is damaged: its directory cannot be read", path);
    Array array = {0};
    if (!read_member(arena, path, file, entry, &array))
      return false;
    PUSH(arena, *arrays, array);
  }
  return true;
}

#define APPEND(text, ...) text_append(text, &(__VA_ARGS__), sizeof(__VA_ARGS__))

// Always as zip64, so that large files take no path of their own.
static void write_member(const Array *array, Text *file, Text *directory) {
  Arena arena = {0};
  Text whole = text_new(&arena);
  append_npy(&whole, &array->tensor);
  MlirStringRef name = {.data = format(&arena, "%s.npy", array->name)};
  name.length = strlen(name.data);
  Extra extra = {ZIP64_EXTRA, sizeof extra.numbers, {whole.length, whole.length, file->length}};
  Member member = {.version_needed = ZIP64_VERSION,
                   .date = YEAR_1980,
                   .checksum = checksum_of(text_ref(&whole)),
                   .packed_bytes = UINT32_MAX,
                   .bytes = UINT32_MAX,
                   .name_bytes = (uint16_t)name.length,
                   .extra_bytes = sizeof extra};
  APPEND(directory, (Entry){ENTRY, ZIP64_VERSION, member, .offset = UINT32_MAX});
  text_sink(name, directory);
  APPEND(directory, extra);
  APPEND(file, (LocalHeader){LOCAL_HEADER, member});
  text_sink(name, file);
  APPEND(file, extra);
  text_sink(text_ref(&whole), file);
  arena_free(&arena);
}

static void write_npz(Arrays arrays, Text *file) {
  Text directory = text_new(file->arena);
  FOR_EACH (array, arrays)
    write_member(array, file, &directory);
  uint64_t start = file->length, count = (uint64_t)arrays.count;
  text_sink(text_ref(&directory), file);
  APPEND(file, (End64){END64, sizeof(End64) - offsetof(End64, version), ZIP64_VERSION,
                       ZIP64_VERSION, .count_here = count, count, directory.length, start});
  APPEND(file, (Locator){LOCATOR, .end64 = start + directory.length, .disks = 1});
  APPEND(file, (End){END, .count_here = UINT16_MAX, UINT16_MAX, UINT32_MAX, UINT32_MAX});
}

const ArrayFormat NPZ = {".npz", true, true, read_npz, write_npz};
