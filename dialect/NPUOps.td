// The kernel ops. The graph ops come from lib/ops/graph_ops.def.
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def NPU_Dialect : Dialect {
  let name = "npu";
  let summary = "Pointwise work on its way from a PyTorch graph to NPU kernels";
  let cppNamespace = "::mlir::npu";
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  // All that the passes create.
  let dependentDialects = [
    "affine::AffineDialect", "arith::ArithDialect", "bufferization::BufferizationDialect",
    "cf::ControlFlowDialect", "linalg::LinalgDialect", "math::MathDialect",
    "memref::MemRefDialect", "tensor::TensorDialect"
  ];
}

class NPU_Op<string mnemonic, list<Trait> traits = []> : Op<NPU_Dialect, mnemonic, traits>;

defvar Reifies = DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface, ["reifyResultShapes"]>;

def NPU_KernelOp : NPU_Op<"kernel", [IsolatedFromAbove, Symbol, NoTerminator, SingleBlock]> {
  let summary = "One pass over memory on the device";
  let arguments = (ins SymbolNameAttr:$sym_name, OptionalAttr<StrAttr>:$sym_visibility,
                       ConfinedAttr<I64Attr, [IntPositive]>:$tile,
                       ConfinedAttr<I64Attr, [IntPositive]>:$blocks);
  let regions = (region SizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def NPU_LaunchOp : NPU_Op<"launch", [
    AttrSizedOperandSegments, DestinationStyleOpInterface, Reifies,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel; each tensor destination gives a result";
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<AnyType>:$inputs,
                       Variadic<AnyTypeOf<[AnyRankedTensor, AnyMemRef]>>:$outputs);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    $kernel (`ins` `(` $inputs^ `:` type($inputs) `)`)? `outs` `(` $outputs `:` type($outputs) `)`
    attr-dict (`->` type($results)^)?
  }];
  let extraClassDeclaration = [{
    MutableOperandRange getDpsInitsMutable() { return getOutputsMutable(); }
  }];
  let hasVerifier = 1;
}

def NPU_AllocOp : NPU_Op<"alloc", [Reifies]> {
  let summary = "A new tensor, with a host integer for each `?` size";
  let arguments = (ins Variadic<Index>:$sizes);
  let results = (outs Res<AnyRankedTensor, "", [MemAlloc]>:$result);
  let assemblyFormat = "`(` $sizes `)` attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def NPU_ItemOp : NPU_Op<"item", [Pure,
    TypesMatchWith<"the result is the tensor's element", "tensor", "result",
                   "::llvm::cast<TensorType>($_self).getElementType()">]> {
  let summary = "The value of a 0-D host tensor";
  let arguments = (ins 0DTensorOf<[AnyType]>:$tensor);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$tensor attr-dict `:` type($tensor)";
}

class NPU_CopyOp<string mnemonic> : NPU_Op<mnemonic, [Pure, AllTypesMatch<["source", "result"]>]> {
  let arguments = (ins AnyRankedTensor:$source);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
}

def NPU_ToHostOp : NPU_CopyOp<"to_host"> { let summary = "Copies a tensor to the host"; }
def NPU_ToDeviceOp : NPU_CopyOp<"to_device"> { let summary = "Copies a tensor to the device"; }

def NPU_StagesOp : NPU_Op<"stages", [
    AttrSizedOperandSegments, DestinationStyleOpInterface, Reifies, RecursiveMemoryEffects,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "A loop whose body may reduce along some axes, and go on with the results";
  let arguments = (ins Variadic<AnyTypeOf<[AnyRankedTensor, AnyMemRef]>>:$inputs,
                       Variadic<AnyTypeOf<[AnyRankedTensor, AnyMemRef]>>:$outputs,
                       DenseI64ArrayAttr:$extents, DenseI64ArrayAttr:$reduced,
                       AffineMapArrayAttr:$indexing_maps);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    custom<Extents>($extents) `reduced` $reduced `maps` $indexing_maps attr-dict
    (`ins` `(` $inputs^ `:` type($inputs) `)`)? `outs` `(` $outputs `:` type($outputs) `)`
    $body (`->` type($results)^)?
  }];
  let extraClassDeclaration = [{
    MutableOperandRange getDpsInitsMutable() { return getOutputsMutable(); }
  }];
  let hasRegionVerifier = 1;
}

def NPU_ReduceOp : NPU_Op<"reduce", [Pure, HasParent<"StagesOp">, SameOperandsAndResultType]> {
  let summary = "Combines a value over the reduced axes";
  let arguments = (ins StrAttr:$combiner, AnyTypeOf<[AnySignlessInteger, F32, F64]>:$value);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$combiner $value attr-dict `:` type($value)";
}

def NPU_IndexOp : NPU_Op<"index", [Pure, HasParent<"StagesOp">]> {
  let summary = "The position along one axis";
  let arguments = (ins I64Attr:$dim);
  let results = (outs Index:$result);
  let assemblyFormat = "$dim attr-dict";
}

def NPU_YieldOp : NPU_Op<"yield", [Pure, Terminator, HasParent<"StagesOp">]> {
  let summary = "Gives a value for each output";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

// A program of a host, such as PyTorch: its tensors are memory, and it runs what we do not compile.

def NPU_ObjectType : TypeDef<NPU_Dialect, "Object"> {
  let summary = "A value of the host that only calls can use";
  let mnemonic = "object";
}

def NPU_CallOp : NPU_Op<"call", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "An op that the host runs";
  let arguments = (ins StrAttr:$name, Variadic<AnyType>:$inputs, OptionalAttr<I64Attr>:$number,
                       OptionalAttr<DenseI64ArrayAttr>:$aliases,
                       OptionalAttr<DenseI64ArrayAttr>:$writes,
                       OptionalAttr<DenseI64ArrayAttr>:$on_host, OptionalAttr<ArrayAttr>:$orders,
                       UnitAttr:$keeps_layout);
  let results = (outs Variadic<AnyType>:$results);
  let assemblyFormat = "$name `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)";
  let hasVerifier = 1;
}

def NPU_ViewOp : NPU_Op<"view", [NoMemoryEffect]> {
  let summary = "The same memory, with other sizes and strides";
  let arguments = (ins StrAttr:$kind, AnyMemRef:$source, Variadic<I64>:$numbers,
                       DenseI64ArrayAttr:$entries, UnitAttr:$tracked);
  let results = (outs AnyMemRef:$result);
  let assemblyFormat = [{
    $kind $source custom<DynamicIndexList>($numbers, $entries) attr-dict
    `:` type($source) `to` type($result)
  }];
  let hasVerifier = 1;
}

def NPU_BufferOp : NPU_Op<"buffer"> {
  let summary = "New memory that holds a tensor, with its dimensions in the given order";
  let arguments = (ins AnyRankedTensor:$tensor, DenseI64ArrayAttr:$order,
                       OptionalAttr<StrAttr>:$access);
  let results = (outs Res<AnyMemRef, "", [MemAlloc]>:$result);
  let assemblyFormat = "$tensor `order` $order attr-dict `:` type($tensor) `to` type($result)";
  let hasVerifier = 1;
}

def NPU_ReadOp : NPU_Op<"read", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "The elements that memory holds now";
  let arguments = (ins AnyMemRef:$memory, UnitAttr:$settled, UnitAttr:$spare);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$memory attr-dict `:` type($memory) `to` type($result)";
  let hasVerifier = 1;
}
