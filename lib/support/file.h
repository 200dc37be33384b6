// Whole files in and out. On failure, errno says why.
#ifndef NPU_SUPPORT_FILE_H
#define NPU_SUPPORT_FILE_H

#include "support/text.h"

// Appends a file, or standard input for "-". More than `limit` bytes is EFBIG.
bool read_file(const char *path, size_t limit, Text *text);
// Readers see the old file or all of the new one, never a part.
bool write_file(const char *path, MlirStringRef contents);

#endif
