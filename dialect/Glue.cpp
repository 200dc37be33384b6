// The queries of lib/support/glue.h that the passes use.
#include "support/glue.h"

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;

void glue_emit(MlirLocation location, MlirDiagnosticSeverity severity, const char *message) {
  if (severity == MlirDiagnosticError)
    emitError(unwrap(location), message);
  else if (severity == MlirDiagnosticWarning)
    emitWarning(unwrap(location), message);
  else
    emitRemark(unwrap(location), message);
}

GlueShape glue_shape(MlirType type) {
  ArrayRef<int64_t> sizes;
  if (auto tensor = dyn_cast<RankedTensorType>(unwrap(type)))
    sizes = tensor.getShape();
  else if (auto memref = dyn_cast<MemRefType>(unwrap(type)))
    sizes = memref.getShape();
  else
    return {nullptr, -1};
  return {sizes.data(), static_cast<int>(sizes.size())};
}

MlirType glue_element_type(MlirType type) {
  if (auto tensor = dyn_cast<RankedTensorType>(unwrap(type)))
    return wrap(tensor.getElementType());
  auto memref = dyn_cast<MemRefType>(unwrap(type));
  return memref ? wrap(memref.getElementType()) : type;
}

MlirStringRef glue_op_name(MlirOperation op) { return wrap(unwrap(op)->getName().getStringRef()); }

MlirOperation glue_definition(MlirValue value) { return wrap(unwrap(value).getDefiningOp()); }

unsigned glue_effects(MlirOperation op) {
  auto effects = getEffectsRecursively(unwrap(op));
  if (!effects)
    return EFFECT_READ | EFFECT_WRITE;
  unsigned found = 0;
  for (const MemoryEffects::EffectInstance &effect : *effects)
    if (!isa<MemoryEffects::Allocate>(effect.getEffect()))
      found |= isa<MemoryEffects::Read>(effect.getEffect()) ? EFFECT_READ : EFFECT_WRITE;
  return found;
}

bool glue_can_drop(MlirOperation op) { return wouldOpBeTriviallyDead(unwrap(op)); }

MlirValue glue_destination(MlirValue result) {
  auto value = cast<OpResult>(unwrap(result));
  unsigned skip = value.getResultNumber();
  if (auto op = dyn_cast<DestinationStyleOpInterface>(value.getOwner()))
    for (Value destination : op.getDpsInits())
      if (isa<TensorType>(destination.getType()) && skip-- == 0)
        return wrap(destination);
  return wrap(Value());
}

int glue_first_destination(MlirOperation op) {
  auto styled = dyn_cast<DestinationStyleOpInterface>(unwrap(op));
  if (!styled)
    return -1;
  OperandRange destinations = styled.getDpsInits();
  return static_cast<int>(destinations.empty() ? styled->getNumOperands()
                                               : destinations.getBeginOperandIndex());
}

bool glue_is_parallel_linalg(MlirOperation op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(unwrap(op)))
    return llvm::all_of(
        generic.getIteratorTypes().getAsValueRange<linalg::IteratorTypeAttr, utils::IteratorType>(),
        [](utils::IteratorType type) { return type == utils::IteratorType::parallel; });
  auto named = dyn_cast<linalg::LinalgOp>(unwrap(op));
  return named && named.isAllParallelLoops();
}

unsigned glue_reduced_axes(MlirOperation op) {
  if (!isa<linalg::GenericOp, linalg::ReduceOp>(unwrap(op)))
    return 0;
  SmallVector<unsigned> axes;
  auto structured = cast<linalg::LinalgOp>(unwrap(op));
  structured.getReductionDims(axes);
  unsigned mask = 0;
  for (unsigned axis : axes)
    mask |= axis < 32 ? 1U << axis : 0;
  auto hasEveryAxis = [](AffineMap map) {
    return map.isProjectedPermutation(/*allowZeroInResults=*/true) &&
           getUnusedDimsBitVector({map}).none();
  };
  return llvm::any_of(structured.getIndexingMapsArray(), hasEveryAxis) ? mask : 0;
}

MlirAttribute glue_parallel_iterators(MlirContext context, int count) {
  Attribute parallel =
      linalg::IteratorTypeAttr::get(unwrap(context), utils::IteratorType::parallel);
  return wrap(static_cast<Attribute>(
      ArrayAttr::get(unwrap(context), SmallVector<Attribute>(count, parallel))));
}

MlirValue glue_reify_size(MlirValue result, int dim) {
  auto value = cast<OpResult>(unwrap(result));
  OpBuilder builder(value.getOwner());
  FailureOr<OpFoldResult> size =
      reifyDimOfResult(builder, value.getOwner(), static_cast<int>(value.getResultNumber()), dim);
  return wrap(succeeded(size) ? getValueOrCreateConstantIndexOp(builder, value.getLoc(), *size)
                              : Value());
}

const void *glue_resource_data(MlirAttribute attribute) {
  auto resource = dyn_cast<DenseResourceElementsAttr>(unwrap(attribute));
  if (!resource || !resource.getElementType().isIntOrFloat())
    return nullptr;
  // Upstream's verifier does not compare a blob's length with its type.
  uint64_t bytes = llvm::divideCeil(resource.getElementType().getIntOrFloatBitWidth(), 8);
  ArrayRef<char> data = resource.getData();
  return data.size() == bytes * resource.getNumElements() ? data.data() : nullptr;
}
