// where(c, 1.0, 0.0) is f32, whether or not a later op casts it.
// RUN: %opt %s --npu-pipeline --verify-diagnostics | FileCheck %s
// RUN: npu-run %s --check --entry alone --input 'dense<[true, false]> : tensor<2xi1>' \
// RUN:   | FileCheck %s --check-prefix=ALONE
// RUN: npu-run %s --check --entry narrowed --input 'dense<[true, false]> : tensor<2xi1>' \
// RUN:   --input '0.1 : f64' --input '1.0e300 : f64' | FileCheck %s --check-prefix=NARROWED

// ALONE: dense<[1.0, 0.0]> : tensor<2xf32>
// CHECK-LABEL: @alone(%arg0: tensor<2xi1>) -> tensor<2xf32>
func.func @alone(%mask: tensor<2xi1>) -> tensor<2xf64> {
  %yes = arith.constant 1.0 : f64
  %no = arith.constant 0.0 : f64
  // expected-warning @+1 {{'npu.where' is declared to give f64, but promotion gives f32}}
  %y = npu.where %mask, %yes, %no : (tensor<2xi1>, f64, f64) -> tensor<2xf64>
  return %y : tensor<2xf64>
}

// NARROWED: dense<[0.1, 0x7F800000]> : tensor<2xf32>
// CHECK-LABEL: @narrowed
// CHECK:       npu.launch @{{.*}} : tensor<2xi1>, f32, f32)
// CHECK-NEXT:  return
func.func @narrowed(%mask: tensor<2xi1>, %yes: f64, %no: f64) -> tensor<2xf32> {
  %all_yes = tensor.splat %yes : tensor<2xf64>
  %all_no = tensor.splat %no : tensor<2xf64>
  %wide = arith.select %mask, %all_yes, %all_no : tensor<2xi1>, tensor<2xf64>
  %y = arith.truncf %wide : tensor<2xf64> to tensor<2xf32>
  return %y : tensor<2xf32>
}

// CHECK:     npu.kernel
// CHECK-NOT: f64
