// How a kernel is exported for Huawei's bishengir-compile. The text and the manifest both follow
// one plan.
#ifndef NPU_BACKEND_ASCEND_ASCEND_H
#define NPU_BACKEND_ASCEND_ASCEND_H

#include "backend/device_module.h"

typedef enum {
  ASCEND_STATIC,  // A function on whole tensors, which the vendor's scheduler tiles.
  ASCEND_DYNAMIC, // The same, behind a host function that the vendor's compiler writes.
  ASCEND_TILED,   // Our own loop over tiles, for what that scheduler cannot take.
} AscendForm;

typedef enum { ROLE_INPUT, ROLE_SHAPE, ROLE_OUTPUT, ROLE_BUFFER, ROLE_SIZE } Role;

typedef struct {
  Role role;
  int argument, dim; // Of the kernel; `dim` is for sizes.
  const char *name, *type;
  const Access *access;
} Parameter;

typedef struct {
  const Target *target;
  const DeviceKernel *kernel;
  const Loop *loop; // In the ops that ops.c prints.
  AscendForm form;
  bool is_a5;
  VEC(Parameter) parameters;
  VEC(const char *) flags;
} AscendPlan;

bool is_ascend(const Target *target);
bool is_a5(const Target *target);
AscendPlan ascend_plan(const DeviceModule *module, const DeviceKernel *kernel);
// The axes that an access varies with, in the order of its dimensions. Returns their number.
int axes_by_dimension(const Access *access, int axes[NPU_MAX_RANK]);
// Whether a size of an operand is neither static nor that of a loop.
bool is_free_size(const Access *access, int dim);

// Rewrites the ops that the vendor lacks, or computes otherwise than we define them.
Loop *ascend_expand(Arena *arena, const Loop *loop, const Target *target);
// A formula for an f32 function that the vendor lacks or approximates too coarsely, or NULL.
const char *ascend_math_formula(Opcode op);

void print_tensor_function(const AscendPlan *plan, Text *text);
void print_tiled_function(const AscendPlan *plan, Text *text);

// Integers are signless, an index is an i64, and a bool lies in memory as an i8.
static inline NpuType register_type(NpuType type) {
  return type == NPU_INDEX ? NPU_I64 : TYPES[type].signless;
}
static inline NpuType memory_type(NpuType type) {
  return type == NPU_BOOL ? NPU_I8 : register_type(type);
}

#endif
