// Keeps images channels-last between the calls that are faster so, such as convolutions.
#ifndef NPU_PASSES_MEMORY_CHANNELS_LAST_H
#define NPU_PASSES_MEMORY_CHANNELS_LAST_H

#include "support/ir.h"

// Rewrites an eager function. No tensor that the program can see changes its strides.
void move_to_channels_last(MlirOperation function);

#endif
