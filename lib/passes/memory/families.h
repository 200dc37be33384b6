// Which memrefs and objects of an eager function may share memory, and what happens to that memory.
#ifndef NPU_PASSES_MEMORY_FAMILIES_H
#define NPU_PASSES_MEMORY_FAMILIES_H

#include "analysis/calls.h"
#include "support/map.h"

typedef struct Place Place;

// All the places that may overlap. Positions count the ops of the function from 1.
typedef struct Family {
  struct Family *parent; // Set once it has joined another.
  int roots;
  bool is_outside;  // The caller can see it.
  bool is_wild;     // An unknown call has seen it, and may write or re-point it at any later call.
  bool is_kept;     // It is returned, or a call does more than read it.
  bool is_anchored; // A write must reach this very memory; new memory would not do.
  int last_write, last_touch;
  // The state of forward_memory.c:
  int version;    // How often it has been written so far.
  Place *pending; // The place whose store has been put off.
} Family;

// One memref or object. A root is not made by npu.view.
struct Place {
  MlirValue value;
  Place *base, *root;
  Family *family;
  MlirAttribute order; // For a root that new memory could stand in for: its layout.
  bool is_stored_to;
  // The state of forward_memory.c:
  int generation;                      // For a root: how often new memory has taken its place.
  MlirValue memory, tensor;            // Where it is, and that as a tensor,
  int memory_generation;               // as of this generation.
  MlirValue known;                     // Its elements,
  int known_generation, known_version; // as of these.
  MlirValue current;                   // For a wild place: where it was found,
  int current_call;                    // after this many calls.
};

typedef struct {
  Arena *arena;
  Map places;
  Family *wild;
} Families;

// Fails after an error: memory has a user other than our ops, a store or the return.
bool families_find(Families *families, MlirOperation function);
// NULL for a tensor or a number.
Place *place_of(const Families *families, MlirValue value);
Family *family_of(const Place *place);

static inline bool is_store(MlirOperation op) {
  return op_is(op, "bufferization.materialize_in_destination") && is_memref(operand(op, 1));
}

#endif
