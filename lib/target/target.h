// What a chip can do. A profile is read from YAML, and kept in the module as `npu.target`.
#ifndef NPU_TARGET_TARGET_H
#define NPU_TARGET_TARGET_H

#include "support/ir.h"
#include "support/scalar_ops.h"

#define DEFAULT_TARGET "ascend910b4"

enum { MAX_KERNEL_ARGUMENTS = 256 };

// What the vendor's compiler takes beyond the values themselves: bytes of local memory for each
// lane of a tile. The first three are for 4-byte elements, and grow with wider ones.
typedef struct {
  int64_t ops[NO_OPCODE], broadcast, transposed;
  int64_t strided_load, strided_store, byte_result, kept_broadcast;
} Workspace;

typedef struct {
  const char *name; // These strings belong to the MLIR context.
  const char *chip; // The vendor compiler's name for it, or "".
  TypeSet element_types, scalar_types;
  int64_t cores, local_memory, alignment, max_arguments, max_blocks;
  int64_t product_rows, attention_keys; // Up to these, kernels do what the vendor's library would.
  TypeSet lacks[NO_OPCODE];
  Workspace workspace;
  MlirAttribute attribute;
} Target;

// Finds the target for `op`: `request` if it is not empty (a built-in name or a file), else the one
// that an enclosing module records, else the default. Records it if `op` is a module.
bool target_select(MlirOperation op, const char *request, Target *target);

bool target_from_attribute(MlirAttribute profile, MlirLocation location, Target *target);

typedef struct {
  const char *name, *text;
} BuiltinTarget;

// Made from targets/*.yaml by the build. The last has no name.
extern const BuiltinTarget BUILTIN_TARGETS[];

#endif
