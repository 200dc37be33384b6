// On a target without i64, an extension and then a truncation become one cast of the same sign.
// RUN: %opt %s --npu-pipeline=target=ascend310p --verify-diagnostics | FileCheck %s
// RUN: %check_all %s --target ascend310p

// CHECK-LABEL: npu.kernel private @true_is_minus_one_kernel_0
// CHECK:       arith.extsi %{{.*}} : i1 to i32
func.func @true_is_minus_one(%x: tensor<64xi1>) -> tensor<64xi32> {
  %wide = arith.extsi %x : tensor<64xi1> to tensor<64xi64>
  %y = arith.trunci %wide : tensor<64xi64> to tensor<64xi32>
  return %y : tensor<64xi32>
}

// CHECK-LABEL: npu.kernel private @true_is_one_kernel_0
// CHECK:       arith.extui %{{.*}} : i1 to i32
func.func @true_is_one(%x: tensor<64xi1>) -> tensor<64xi32> {
  %wide = arith.extui %x : tensor<64xi1> to tensor<64xi64>
  %y = arith.trunci %wide : tensor<64xi64> to tensor<64xi32>
  return %y : tensor<64xi32>
}

// CHECK-LABEL: npu.kernel private @narrower_than_the_source_kernel_0
// CHECK:       arith.trunci %{{.*}} : i32 to i8
func.func @narrower_than_the_source(%x: tensor<64xi32>) -> tensor<64xi8> {
  %wide = arith.extsi %x : tensor<64xi32> to tensor<64xi64>
  %y = arith.trunci %wide : tensor<64xi64> to tensor<64xi8>
  return %y : tensor<64xi8>
}
