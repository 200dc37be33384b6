// Lets One-Shot Bufferize take the kernel ops.
#include "Dialect.h"

#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::bufferization;
using namespace mlir::npu;

namespace {

struct LaunchModel : DstBufferizableOpInterfaceExternalModel<LaunchModel, LaunchOp> {
  // Results are tied to the tensor destinations alone.
  AliasingValueList getAliasingValues(Operation *op, OpOperand &operand,
                                      const AnalysisState &) const {
    unsigned next = 0;
    for (OpOperand &output : cast<LaunchOp>(op).getOutputsMutable()) {
      if (&output == &operand)
        return {{op->getResult(next), BufferRelation::Equivalent}};
      next += isa<TensorType>(output.get().getType());
    }
    return {};
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options, BufferizationState &state) const {
    auto launch = cast<LaunchOp>(op);
    SmallVector<Value> operands(op->getOperands()), results;
    for (OpOperand &operand : op->getOpOperands()) {
      if (!isa<TensorType>(operand.get().getType()))
        continue;
      FailureOr<Value> buffer = getBuffer(rewriter, operand.get(), options, state);
      if (failed(buffer))
        return failure();
      operands[operand.getOperandNumber()] = *buffer;
      if (launch.isDpsInit(&operand))
        results.push_back(*buffer);
    }
    ArrayRef<Value> all = operands;
    size_t inputs = launch.getInputs().size();
    LaunchOp::create(rewriter, op->getLoc(), TypeRange(), launch.getKernelAttr(),
                     all.take_front(inputs), all.drop_front(inputs));
    replaceOpWithBufferizedValues(rewriter, op, results);
    return success();
  }
};

struct StagesModel : DstBufferizableOpInterfaceExternalModel<StagesModel, StagesOp> {
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options, BufferizationState &state) const {
    auto stages = cast<StagesOp>(op);
    SmallVector<Value> buffers;
    for (Value tensor : op->getOperands()) {
      FailureOr<Value> buffer = getBuffer(rewriter, tensor, options, state);
      if (failed(buffer))
        return failure();
      buffers.push_back(*buffer);
    }
    auto copy = StagesOp::create(rewriter, op->getLoc(), TypeRange(), buffers, op->getAttrs());
    copy.getBody().takeBody(stages.getBody());
    replaceOpWithBufferizedValues(rewriter, op, copy.getOutputs());
    return success();
  }
};

struct AllocModel : BufferizableOpInterface::ExternalModel<AllocModel, AllocOp> {
  bool bufferizesToAllocation(Operation *, Value) const { return true; }
  bool resultBufferizesToMemoryWrite(Operation *, OpResult, const AnalysisState &) const {
    return false;
  }

  FailureOr<BufferLikeType> getBufferType(Operation *, Value value, const BufferizationOptions &,
                                          const BufferizationState &, SmallVector<Value> &) const {
    return cast<BufferLikeType>(
        getMemRefTypeWithStaticIdentityLayout(cast<TensorType>(value.getType())));
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options, BufferizationState &) const {
    auto alloc = cast<AllocOp>(op);
    auto type = cast<MemRefType>(getMemRefTypeWithStaticIdentityLayout(alloc.getType()));
    FailureOr<Value> buffer = options.createAlloc(rewriter, op->getLoc(), type, alloc.getSizes());
    if (succeeded(buffer))
      replaceOpWithBufferizedValues(rewriter, op, *buffer);
    return buffer;
  }
};

// Upstream has one memory, so a copy between host and device is the buffer itself.
template <typename OpType>
struct ReaderModel : BufferizableOpInterface::ExternalModel<ReaderModel<OpType>, OpType> {
  static constexpr bool LOADS = std::is_same_v<OpType, ItemOp>;
  bool bufferizesToMemoryRead(Operation *, OpOperand &, const AnalysisState &) const {
    return LOADS;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &, const AnalysisState &) const {
    return false;
  }

  AliasingValueList getAliasingValues(Operation *op, OpOperand &, const AnalysisState &) const {
    if (LOADS)
      return {};
    return {{op->getResult(0), BufferRelation::Equivalent}};
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options, BufferizationState &state) const {
    FailureOr<Value> buffer = getBuffer(rewriter, op->getOperand(0), options, state);
    if (failed(buffer))
      return failure();
    Value value =
        LOADS ? memref::LoadOp::create(rewriter, op->getLoc(), *buffer, ValueRange()) : *buffer;
    replaceOpWithBufferizedValues(rewriter, op, value);
    return success();
  }
};

} // namespace

void mlir::npu::attachBufferization(MLIRContext &context) {
  LaunchOp::attachInterface<LaunchModel>(context);
  StagesOp::attachInterface<StagesModel>(context);
  AllocOp::attachInterface<AllocModel>(context);
  ItemOp::attachInterface<ReaderModel<ItemOp>>(context);
  ToHostOp::attachInterface<ReaderModel<ToHostOp>>(context);
  ToDeviceOp::attachInterface<ReaderModel<ToDeviceOp>>(context);
}
