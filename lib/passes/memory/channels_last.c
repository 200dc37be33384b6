// A call marked `keeps_layout` gives its result the layout of its first operand. It gets a copy of
// that operand, and the program gets a copy of the result:
//
//   %y = npu.call(%x, %w)      becomes      %last = npu.buffer (npu.read %x) order [0, 2, 3, 1]
//                                           %moved = npu.call(%last, %w)
//                                           %y = npu.buffer (npu.read %moved) order [0, 1, 2, 3]
//
// Both copies then fuse with the work between two such calls, and so cost nothing.
#include "passes/memory/channels_last.h"

#include "analysis/calls.h"
#include "support/builder.h"

enum { IMAGE_RANK = 4 };

static MlirValue build_copy(Builder *builder, MlirValue memory, MlirAttribute order) {
  MlirType type = with_element_type(mlirValueGetType(memory), type_of(memory));
  MlirValue read = BUILD_VALUE(builder, "npu.read", OPERANDS(memory), RESULT(type));
  MlirValue copy = BUILD_VALUE(builder, "npu.clone", OPERANDS(read), RESULT(type));
  return BUILD_VALUE(builder, "npu.buffer", OPERANDS(copy), RESULT(mlirValueGetType(memory)),
                     .attributes = {{"order", order}});
}

static bool is_image(MlirValue value) {
  return is_memref(value) && rank_of(value) == IMAGE_RANK &&
         mlirShapedTypeHasStaticShape(mlirValueGetType(value));
}

static bool can_move(MlirOperation op) {
  return op_is(op, "npu.call") && attribute(op, "keeps_layout").ptr && operand_count(op) > 0 &&
         result_count(op) == 1 && is_image(operand(op, 0)) && is_image(result(op, 0)) &&
         call_only_reads(op, 0) && call_alias(op, 0) < 0 && call_order(op, 0).ptr;
}

static void move(MlirOperation call, MlirAttribute last) {
  Builder builder = builder_before(call);
  mlirOperationSetOperand(call, 0, build_copy(&builder, operand(call, 0), last));
  builder = builder_after(call);
  MlirValue visible = build_copy(&builder, result(call, 0), call_order(call, 0));
  MlirOperation read = mlirOperationGetNextInBlock(call);
  mlirValueReplaceAllUsesExcept(result(call, 0), visible, 1, &read);
  mlirOperationSetAttributeByName(call, ref("orders"), mlirArrayAttrGet(builder.context, 1, &last));
}

void move_to_channels_last(MlirOperation function) {
  MlirAttribute last =
      mlirDenseI64ArrayGet(mlirOperationGetContext(function), IMAGE_RANK, (int64_t[]){0, 2, 3, 1});
  FOR_OPS (op, first_block(function))
    if (can_move(op) && call_order(op, 0).ptr != last.ptr)
      move(op, last);
}
