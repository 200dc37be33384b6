// What MLIR's C API cannot express. dialect/Glue.cpp implements it.
#ifndef NPU_SUPPORT_GLUE_H
#define NPU_SUPPORT_GLUE_H

#include "mlir-c/Diagnostics.h"
#include "mlir-c/ExecutionEngine.h"
#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

void glue_emit(MlirLocation location, MlirDiagnosticSeverity severity, const char *message);

// The C API answers these too, but through an interface look-up for each size, and passes ask
// often.
typedef struct {
  const int64_t *sizes;
  int rank; // -1 for anything but a ranked tensor or memref.
} GlueShape;

GlueShape glue_shape(MlirType type);
// The type itself, unless it is a ranked tensor or memref.
MlirType glue_element_type(MlirType type);
// Whether it is !npu.object.
bool glue_is_object(MlirType type);
MlirStringRef glue_op_name(MlirOperation op);
// Null for a block argument.
MlirOperation glue_definition(MlirValue value);

enum { EFFECT_READ = 1, EFFECT_WRITE = 2 };
// What the op, or an op inside it, may do to memory. An unknown op may do both.
unsigned glue_effects(MlirOperation op);
// Whether nothing but its results can keep the op alive.
bool glue_can_drop(MlirOperation op);

// The operand that a destination-style op writes `result` into, or null.
MlirValue glue_destination(MlirValue result);
// The position of a destination-style op's first destination; -1 for other ops.
int glue_first_destination(MlirOperation op);
// Whether this is a linalg op whose loops are all parallel.
bool glue_is_parallel_linalg(MlirOperation op);
// A bit for each reduced loop of a linalg.generic or linalg.reduce. It is 0 unless an operand has a
// dimension for every loop, which none of a matrix product or a convolution has.
unsigned glue_reduced_axes(MlirOperation op);
MlirAttribute glue_parallel_iterators(MlirContext context, int count);
// Computes a result's size from its op's operands, before that op. Null if the op cannot say.
MlirValue glue_reify_size(MlirValue result, int dim);

// The bytes of a dense_resource attribute; NULL unless they are as many as its type needs.
const void *glue_resource_data(MlirAttribute attribute);

// The glue that only whole programs need is in dialect/Tools.cpp.

void glue_register_upstream_passes(void);
// For a tool's main function: prints an error and exits with 1, where LLVM would abort.
void glue_exit_when_out_of_memory(void);
// A context that knows every upstream dialect and LLVM translation, and ours.
MlirContext glue_create_context(void);
// Drops a byte-order mark, parses and verifies; diagnostics carry `name`.
MlirModule glue_parse(MlirContext context, MlirStringRef source, const char *name);
// The level that mlirExecutionEngineCreate takes does not reach LLVM's code generator. Null on
// failure.
MlirExecutionEngine glue_create_unoptimised_engine(MlirModule module);

#ifdef __cplusplus
}
#endif

#endif
