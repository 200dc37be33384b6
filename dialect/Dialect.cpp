// The dialect and its kernel ops. Their verifiers are C, in lib/analysis/verify.c.
#include "Dialect.h"

#include "analysis/verify.h"
#include "analysis/verify_calls.h"
#include "mlir/CAPI/IR.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/InliningUtils.h"
#include "support/glue.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::npu;

static ParseResult parseExtents(OpAsmParser &parser, DenseI64ArrayAttr &extents) {
  SmallVector<int64_t> sizes;
  if (parser.parseDimensionList(sizes, /*allowDynamic=*/true, /*withTrailingX=*/false))
    return failure();
  extents = parser.getBuilder().getDenseI64ArrayAttr(sizes);
  return success();
}

static void printExtents(OpAsmPrinter &printer, Operation *, ArrayRef<int64_t> extents) {
  printer.printDimensionList(extents);
}

#include "NPUOpsDialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "NPUTypes.cpp.inc"
#define GET_OP_CLASSES
#include "NPUOps.cpp.inc"

namespace {

struct Inliner : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final { return true; }
};

LogicalResult verifyNamed(Operation *op, NamedAttribute named, Type type) {
  return success(
      verify_attribute(wrap(op), {wrap(named.getName()), wrap(named.getValue())}, wrap(type)));
}

} // namespace

void NPUDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "NPUOps.cpp.inc"
      >();
  // NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): MLIR's lambda captures nothing.
  addTypes<ObjectType>();
  addGraphOps(*this);
  addInterfaces<Inliner>();
  attachBufferization(*getContext());
}

LogicalResult NPUDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  return verifyNamed(op, attribute, {});
}

LogicalResult NPUDialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned argIndex,
                                                   NamedAttribute attribute) {
  return verifyNamed(op, attribute, cast<FunctionOpInterface>(op).getArgumentTypes()[argIndex]);
}

LogicalResult NPUDialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned resultIndex,
                                                      NamedAttribute attribute) {
  return verifyNamed(op, attribute, cast<FunctionOpInterface>(op).getResultTypes()[resultIndex]);
}

ParseResult KernelOp::parse(OpAsmParser &parser, OperationState &result) {
  StringAttr name;
  IntegerAttr tile, blocks;
  SmallVector<OpAsmParser::Argument> arguments;
  Type i64 = parser.getBuilder().getI64Type();
  (void)impl::parseOptionalVisibilityKeyword(parser, result.attributes);
  if (parser.parseSymbolName(name, "sym_name", result.attributes) ||
      parser.parseArgumentList(arguments, OpAsmParser::Delimiter::Paren, /*allowType=*/true) ||
      parser.parseKeyword("tile") || parser.parseAttribute(tile, i64, "tile", result.attributes) ||
      parser.parseKeyword("blocks") ||
      parser.parseAttribute(blocks, i64, "blocks", result.attributes) ||
      parser.parseOptionalAttrDictWithKeyword(result.attributes))
    return failure();
  return parser.parseRegion(*result.addRegion(), arguments);
}

void KernelOp::print(OpAsmPrinter &p) {
  p << ' ';
  if (getSymVisibility())
    p << *getSymVisibility() << ' ';
  p.printSymbolName(getSymName());
  p << '(';
  llvm::interleaveComma(getBody().getArguments(), p,
                        [&](BlockArgument argument) { p.printRegionArgument(argument); });
  p << ") tile " << getTile() << " blocks " << getBlocks();
  p.printOptionalAttrDictWithKeyword((*this)->getAttrs(), getAttributeNames());
  p << ' ';
  p.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

LogicalResult KernelOp::verify() { return success(verify_kernel(wrap(getOperation()))); }
LogicalResult AllocOp::verify() { return success(verify_alloc(wrap(getOperation()))); }
LogicalResult LaunchOp::verify() { return success(verify_launch(wrap(getOperation()))); }

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbolTable) {
  // Upstream's search for the nearest table gives up at an unregistered op with a region.
  auto module = getOperation()->getParentOfType<ModuleOp>();
  Operation *kernel = module ? symbolTable.lookupSymbolIn(module, getKernelAttr()) : nullptr;
  return success(verify_launch_target(wrap(getOperation()), wrap(kernel)));
}

LogicalResult StagesOp::verifyRegions() { return success(verify_stages(wrap(getOperation()))); }

static void addEffects(DestinationStyleOpInterface op,
                       SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType()))
      continue;
    effects.emplace_back(MemoryEffects::Read::get(), &operand);
    if (op.isDpsInit(&operand))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
  }
}

void LaunchOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  addEffects(*this, effects);
}

void StagesOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  addEffects(*this, effects);
}

static LogicalResult reifyDestinations(DestinationStyleOpInterface op, OpBuilder &builder,
                                       ReifiedRankedShapedTypeDims &shapes) {
  for (Value output : op.getDpsInits())
    if (isa<TensorType>(output.getType()))
      shapes.push_back(tensor::getMixedSizes(builder, op.getLoc(), output));
  return success();
}

LogicalResult LaunchOp::reifyResultShapes(OpBuilder &builder, ReifiedRankedShapedTypeDims &shapes) {
  return reifyDestinations(*this, builder, shapes);
}

LogicalResult StagesOp::reifyResultShapes(OpBuilder &builder, ReifiedRankedShapedTypeDims &shapes) {
  return reifyDestinations(*this, builder, shapes);
}

LogicalResult AllocOp::reifyResultShapes(OpBuilder &builder, ReifiedRankedShapedTypeDims &shapes) {
  shapes.push_back(getMixedValues(getType().getShape(), getSizes(), builder));
  return success();
}

bool glue_is_object(MlirType type) { return isa<ObjectType>(unwrap(type)); }

LogicalResult CallOp::verify() { return success(verify_call(wrap(getOperation()))); }
LogicalResult ViewOp::verify() { return success(verify_view(wrap(getOperation()))); }
LogicalResult BufferOp::verify() { return success(verify_buffer(wrap(getOperation()))); }
LogicalResult ReadOp::verify() { return success(verify_read(wrap(getOperation()))); }

void CallOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!call_has_effects(wrap(getOperation())))
    return;
  effects.emplace_back(MemoryEffects::Read::get());
  effects.emplace_back(MemoryEffects::Write::get());
}

void ReadOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!getSettled())
    effects.emplace_back(MemoryEffects::Read::get(), &getMemoryMutable());
}
