// Which values live on the host, and which tensors can change under their readers.
#ifndef NPU_ANALYSIS_PLACEMENT_H
#define NPU_ANALYSIS_PLACEMENT_H

#include "support/ir.h"
#include "support/map.h"

// Its maps are keyed on values, so erase no op while it is in use.
typedef struct {
  Arena *arena;
  Map host_values, mutable_roots;
  bool any_host_vector, any_mutable;
  bool forwards_mutable; // Memory that can change goes into control flow, a call or an unknown op.
} Placement;

// Call on each op in order. Fails if a host tensor of rank 1 or more meets a device tensor.
bool placement_visit(Placement *placement, MlirOperation op);
// The part of a visit that is_mutable needs.
void placement_note_mutation(Placement *placement, MlirOperation op);
bool is_on_host(const Placement *placement, MlirValue value);
// Where a pointwise op, on tensors or on memrefs, runs.
bool runs_on_host(const Placement *placement, MlirOperation op);
// Whether a store can change the value. Needs all ops visited.
bool is_mutable(const Placement *placement, MlirValue value);
// Whether the value came out of such an op, and so may be any memory that can change.
bool may_be_any_memory(const Placement *placement, MlirValue value);

#endif
