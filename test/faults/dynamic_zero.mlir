// zero_() allocates nothing, and one compiled kernel serves every size.
// RUN: %opt %s --npu-pipeline -o %t
// RUN: FileCheck %s --implicit-check-not=npu.alloc --implicit-check-not=tensor.empty < %t
// RUN: npu-run %t --check --input 'dense<1.0> : tensor<1xf32>' > %t.out
// RUN: npu-run %t --check --input 'dense<2.0> : tensor<4xf32>' >> %t.out
// RUN: npu-run %t --check --input 'dense<3.0> : tensor<2xf32>' >> %t.out
// RUN: npu-run %t --check --input 'dense<> : tensor<0xf32>' >> %t.out
// RUN: FileCheck %s --check-prefix=VALUES < %t.out

// VALUES: dense<[0.0]> : tensor<1xf32>
// VALUES: dense<[0.0, 0.0, 0.0, 0.0]> : tensor<4xf32>
// VALUES: dense<[0.0, 0.0]> : tensor<2xf32>
// VALUES: dense<> : tensor<0xf32>

// CHECK-LABEL: @clear
// CHECK-NEXT:  npu.launch @clear_kernel_0 outs(%arg0 : memref<?xf32>)
// CHECK-NEXT:  return
func.func @clear(%buffer: memref<?xf32>) {
  %first = arith.constant 0 : index
  %size = memref.dim %buffer, %first : memref<?xf32>
  %nothing = arith.constant 0.0 : f64
  %cleared = npu.full %nothing, %size : (f64, index) -> tensor<?xf32>
  bufferization.materialize_in_destination %cleared in writable %buffer
      : (tensor<?xf32>, memref<?xf32>) -> ()
  return
}
