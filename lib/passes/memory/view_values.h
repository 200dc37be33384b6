// Spells an npu.view with upstream's views of tensors, which fusion sees through.
#ifndef NPU_PASSES_MEMORY_VIEW_VALUES_H
#define NPU_PASSES_MEMORY_VIEW_VALUES_H

#include "support/builder.h"

// The view's elements, given those of its source. Null where that would take sizes that are not
// known, such as a slice of a `?`.
MlirValue build_view_value(Builder *builder, MlirOperation view, MlirValue source);

#endif
