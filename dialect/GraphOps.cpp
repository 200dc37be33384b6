// Registers one op for each row of lib/ops/graph_ops.def and reduction_ops.def. They differ only
// in their names:
//
//   %y = npu.add %a, %b : (tensor<4xf32>, f64) -> tensor<4xf32>
#include "Dialect.h"

#include "analysis/verify.h"
#include "mlir/CAPI/IR.h"

using namespace mlir;

namespace {

ParseResult parseGraphOp(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  FunctionType type;
  SMLoc start = parser.getCurrentLocation();
  if (parser.parseOperandList(operands) || parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(type))
    return failure();
  state.addTypes(type.getResults());
  return parser.resolveOperands(operands, type.getInputs(), start, state.operands);
}

struct GraphOp : Op<GraphOp, OpTrait::ZeroRegions, OpTrait::OneResult, OpTrait::ZeroSuccessors,
                    OpTrait::VariadicOperands, MemoryEffectOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(GraphOp)
  using Op::Op;
  static StringRef getOperationName() { return "npu.graph_op"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }
  static ParseResult parse(OpAsmParser &parser, OperationState &state) {
    return parseGraphOp(parser, state);
  }
  void print(OpAsmPrinter &printer) {
    printer << ' ' << getOperation()->getOperands();
    printer.printOptionalAttrDict(getOperation()->getAttrs());
    printer << " : ";
    printer.printFunctionalType(getOperation());
  }
  LogicalResult verify() { return success(verify_graph_op(wrap(getOperation()))); }
  void getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &) {}
};

// One C++ class stands behind all the names, which keeps the build short.
struct NamedModel : RegisteredOperationName::Model<GraphOp> {
  NamedModel(Dialect *owner, StringRef opName, TypeID id) : Model(owner) {
    name = StringAttr::get(owner->getContext(), opName);
    typeID = id;
  }
};

constexpr StringLiteral NAMES[] = {
#define GRAPH_OP(name, ...) "npu." #name,
#include "ops/graph_ops.def"
#define REDUCTION_OP(name, ...) "npu." #name,
#include "ops/reduction_ops.def"
};

} // namespace

void mlir::npu::addGraphOps(Dialect &dialect) {
  static SelfOwningTypeID ids[std::size(NAMES)];
  for (auto [name, id] : llvm::zip(NAMES, ids))
    RegisteredOperationName::insert(std::make_unique<NamedModel>(&dialect, name, id), {});
}
