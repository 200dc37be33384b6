// Invariants of our own code. The test builds check them; bad input gets an error instead.
#ifndef NPU_SUPPORT_INVARIANT_H
#define NPU_SUPPORT_INVARIANT_H

#include <assert.h>

#define INVARIANT(condition, words) assert((condition) && words)

#endif
