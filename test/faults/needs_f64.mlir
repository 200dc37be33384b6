// Work that truly needs f64 runs on the host, with a remark, unless the target has f64.
// RUN: %opt %s --npu-pipeline --verify-diagnostics | FileCheck %s --implicit-check-not=npu.kernel
// RUN: %opt %s --npu-pipeline=target=cuda \
// RUN:   | FileCheck %s --check-prefix=CUDA --implicit-check-not=npu.to_host
// RUN: npu-run %s --check --input 'dense<[0.25, 3.0]> : tensor<2xf32>' \
// RUN:   | FileCheck %s --check-prefix=VALUES

// In f32 both would be 0.
// VALUES: dense<[0.25, 3.0]> : tensor<2xf32>

// CHECK: npu.to_host
// CHECK: linalg.generic {{.*}} {npu.device = "cpu"}
// CHECK: npu.to_device
// CUDA:  npu.kernel
// CUDA:  arith.subf {{.*}} : f64
func.func @offset(%x: tensor<2xf32>) -> tensor<2xf32> {
  %far = arith.constant 1.0e10 : f64
  %y = linalg.map ins(%x : tensor<2xf32>) outs(%x : tensor<2xf32>) (%element: f32, %old: f32) {
    %double = arith.extf %element : f32 to f64
    // expected-remark @+1 {{'linalg.map' runs on the host: ascend910b4 lacks f64 for 'arith.subf'}}
    %away = arith.subf %double, %far : f64
    %home = arith.addf %away, %far : f64
    %single = arith.truncf %home : f64 to f32
    linalg.yield %single : f32
  }
  return %y : tensor<2xf32>
}
