// RUN: %opt %s -o %t
// RUN: FileCheck %s < %t
// RUN: %opt %t | diff %t -
// RUN: %opt %s --mlir-print-op-generic | %opt | diff %t -
// RUN: %opt %s --emit-bytecode | %opt | diff %t -

// CHECK-LABEL: @graph_ops(%arg0: tensor<?x4xf16> {npu.device = "npu"}
func.func @graph_ops(%x: tensor<?x4xf16> {npu.device = "npu"}, %s: f64, %n: index)
    -> (tensor<?x4xf16> {npu.order = array<i64: 1, 0>}, tensor<?xui8>) {
  // CHECK: npu.add %arg0, %arg0, %arg1 : (tensor<?x4xf16>, tensor<?x4xf16>, f64) -> tensor<?x4xf16>
  %sum = "npu.add"(%x, %x, %s) : (tensor<?x4xf16>, tensor<?x4xf16>, f64) -> tensor<?x4xf16>
  // CHECK: npu.full %arg1, %arg2 {npu.device = "cpu"} : (f64, index) -> tensor<?xui8>
  %filled = npu.full %s, %n {npu.device = "cpu"} : (f64, index) -> tensor<?xui8>
  return %sum, %filled : tensor<?x4xf16>, tensor<?xui8>
}

// CHECK-LABEL: @kernel_ops
func.func @kernel_ops(%s: tensor<f32>, %n: index, %buffer: memref<?xf32>) -> tensor<?xf32> {
  // CHECK: %[[VALUE:.*]] = npu.item %arg0 : tensor<f32>
  %value = npu.item %s : tensor<f32>
  // CHECK: %[[NEW:.*]] = npu.alloc(%arg1) : tensor<?xf32>
  %new = npu.alloc(%n) : tensor<?xf32>
  // CHECK: npu.launch @fill ins(%[[VALUE]] : f32) outs(%[[NEW]] : tensor<?xf32>) -> tensor<?xf32>
  %filled = npu.launch @fill ins(%value : f32) outs(%new : tensor<?xf32>) -> tensor<?xf32>
  // CHECK: npu.launch @fill ins(%[[VALUE]] : f32) outs(%arg2 : memref<?xf32>){{$}}
  npu.launch @fill ins(%value : f32) outs(%buffer : memref<?xf32>)
  // CHECK: npu.to_host
  %here = npu.to_host %filled : tensor<?xf32>
  // CHECK: npu.to_device
  %there = npu.to_device %here : tensor<?xf32>
  return %there : tensor<?xf32>
}

// CHECK: npu.kernel private @fill(%arg0: f32, %arg1: memref<?xf32>) tile 64 blocks 2 attributes {note}
npu.kernel private @fill(%value: f32, %to: memref<?xf32>) tile 64 blocks 2 attributes {note} {
  linalg.fill ins(%value : f32) outs(%to : memref<?xf32>)
}
