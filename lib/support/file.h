// Whole files in and out. On failure, errno says why.
#ifndef NPU_SUPPORT_FILE_H
#define NPU_SUPPORT_FILE_H

#include "support/text.h"

// Sets `text` to a file, or to standard input for "-", in about the file's own size of memory. More
// than `limit` bytes is EFBIG, and more than memory holds is ENOMEM.
bool read_file(const char *path, size_t limit, Text *text);

// Every output of every tool is written here. If the disk is full, the file keeps its old contents.
// Links are followed, FIFOs and devices are written to, and a file keeps its owner and permissions.
bool write_file(const char *path, MlirStringRef contents);

#endif
