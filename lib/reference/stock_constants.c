// Keeps a model's weights away from LLVM, which would copy them several times on their way into an
// object file. Each large constant becomes a symbol that the runtime defines.
#include "reference/stock.h"

#include "runtime/literal.h"

enum { FEWEST_ELEMENTS = 256 };

static bool is_large_constant(MlirOperation op) {
  MlirAttribute value = attribute(op, "initial_value");
  return op_is(op, "memref.global") && attribute(op, "constant").ptr && value.ptr &&
         (glue_resource_data(value) ||
          (mlirAttributeIsADenseElements(value) && !mlirDenseElementsAttrIsSplat(value))) &&
         mlirElementsAttrGetNumElements(value) >= FEWEST_ELEMENTS;
}

void detach_constants(Arena *arena, StockProgram *program, MlirOperation module) {
  MlirContext context = mlirOperationGetContext(module);
  FOR_OPS (op, first_block(module)) {
    NpuTensor tensor;
    if (!is_large_constant(op) ||
        !tensor_of_attribute(arena, attribute(op, "initial_value"), &tensor))
      continue;
    PUSH(arena, program->constants, (Constant){c_string(arena, symbol_name(op)), tensor.data});
    mlirOperationRemoveAttributeByName(op, ref("initial_value"));
    mlirOperationRemoveAttributeByName(op, ref("alignment")); // The arena's is less.
    mlirOperationSetAttributeByName(op, ref("sym_visibility"), string_attribute(context, "public"));
  }
}
