// A loop that reduces, cut into pointwise kernels that hand values on through scratch memory:
//
//   softmax   each element: the maximum                      each row: decode it
//             each element: exp, which is kept, and the sum  each row: 1 / sum
//             each element: the product
#ifndef NPU_BACKEND_CPU_STAGE_PLAN_H
#define NPU_BACKEND_CPU_STAGE_PLAN_H

#include "backend/cpu/kernel.h"

typedef enum {
  SLOT_TOTAL,  // For each row: what a reduction has combined so far.
  SLOT_LENGTH, // For each row: the number of its elements.
  SLOT_ROW,    // For each row: a value that elements need.
  SLOT_KEPT,   // For each element: a value that costs more to compute again than to store.
} SlotKind;

typedef struct {
  SlotKind kind;
  NpuType type;
  Opcode combiner; // For a total,
  Bits start;      // and its value before the first element.
} Slot;

typedef struct {
  CpuKernel *kernel;
  bool is_per_row;
  bool sums_floats; // The order of its elements matters.
  int first_read;   // Its operands before this are only prefetched, for a later phase or block.
  int first_total;  // Its operands from here on are totals.
  // For each stream: that of the whole kernel or, past those, a slot.
  const int *sources;
} Phase;

typedef struct StagePlan {
  VEC(Phase) phases;
  VEC(Slot) slots;
} StagePlan;

// Only with `keeps` are there slots for each element.
StagePlan *stage_plan_create(Arena *arena, const CpuKernel *kernel, bool keeps);
void stage_plan_destroy(StagePlan *plan);

#endif
