// With only the plugin, stock tools take our output to machine code.
// REQUIRES: plain-build
// RUN: %stock_opt %s --npu-pipeline --npu-lower-to-upstream -o %t
// RUN: not grep npu %t
// RUN: mlir-opt %t --one-shot-bufferize=bufferize-function-boundaries --convert-linalg-to-loops \
// RUN:   --expand-strided-metadata --lower-affine --convert-scf-to-cf --convert-to-llvm \
// RUN:   --reconcile-unrealized-casts | mlir-runner -e main --entry-point-result=f32 | FileCheck %s

func.func private @scale(%x: tensor<?xf32>, %s: tensor<f64>) -> tensor<?xf32> {
  %scaled = npu.mul %x, %s : (tensor<?xf32>, tensor<f64>) -> tensor<?xf32>
  %y = npu.add %scaled, %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK: 4.500000e+00
func.func @main() -> f32 {
  %numbers = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %half = arith.constant dense<0.5> : tensor<f64>
  %last = arith.constant 2 : index
  %x = tensor.cast %numbers : tensor<3xf32> to tensor<?xf32>
  %y = call @scale(%x, %half) : (tensor<?xf32>, tensor<f64>) -> tensor<?xf32>
  %element = tensor.extract %y[%last] : tensor<?xf32>
  return %element : f32
}
