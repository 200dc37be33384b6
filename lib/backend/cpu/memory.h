// Tensor memory on the CPU.
#ifndef NPU_BACKEND_CPU_MEMORY_H
#define NPU_BACKEND_CPU_MEMORY_H

#include "npu/Program.h"

// Aligned to a cache line. NULL if there is not enough. Free it with npuRelease.
void *memory_allocate(size_t bytes);
// The same from malloc alone, with no pool and no huge pages.
void *memory_allocate_plainly(size_t bytes);
void memory_statistics(NpuStatistics *statistics);

// Asks for huge pages under memory that is about to be written for the first time.
void memory_advise_huge(void *data, size_t bytes);

#endif
