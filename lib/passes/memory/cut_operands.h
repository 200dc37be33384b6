// A slice whose bounds are found at run time is a view of memory only. So that work before it need
// not be stored, it is taken of that work's operands instead:
//
//   slice(read(%a) * read(%b))     read(slice(%a)) * read(slice(%b))
#ifndef NPU_PASSES_MEMORY_CUT_OPERANDS_H
#define NPU_PASSES_MEMORY_CUT_OPERANDS_H

#include "support/builder.h"

// What `view` shows of memory that holds `source`. Null unless the view is a slice, and a few
// pointwise ops compute `source` from memory that never changes.
MlirValue build_from_cut_operands(Builder *builder, MlirOperation view, MlirValue source);

#endif
