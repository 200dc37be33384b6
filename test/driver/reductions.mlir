// An f64 host scalar reaches a kernel that reduces as f32, and a sum in f64 runs on the host.
// RUN: npu-run %s --entry scaled --seed 1 --check -o /dev/null 2>&1 | FileCheck %s --check-prefix=PASSED
// RUN: npu-opt %s --npu-pipeline 2>&1 | FileCheck %s
// PASSED: check passed
// CHECK: remark: 'npu.sum' runs on the host: ascend910b4 lacks f64
// CHECK: npu.kernel private @scaled_kernel_0(%{{.*}}: memref<?x70xbf16>, %{{.*}}: f32, %{{.*}}: memref<?x70xbf16>)
func.func @scaled(%x: tensor<?x70xbf16>, %scale: tensor<f64>) -> (tensor<?x70xbf16>, tensor<70xf64>) {
  %y = npu.mul %x, %scale : (tensor<?x70xbf16>, tensor<f64>) -> tensor<?x70xbf16>
  %p = npu.softmax %y {axes = array<i64: 1>} : (tensor<?x70xbf16>) -> tensor<?x70xbf16>
  %wide = npu.convert_element_type %p : (tensor<?x70xbf16>) -> tensor<?x70xf64>
  %sums = npu.sum %wide {axes = array<i64: 0>} : (tensor<?x70xf64>) -> tensor<70xf64>
  return %p, %sums : tensor<?x70xbf16>, tensor<70xf64>
}

// Bufferization takes a staged loop on the host, inside control flow.
// RUN: npu-run %s --entry repeated --input 'dense<[[1.0, 2.0], [3.0, 5.0]]> : tensor<2x2xf64>' | FileCheck %s --check-prefix=REPEATED
// REPEATED: dense<{{\[}}[-0.5, 0.5], [-1.0, 1.0]]>
func.func @repeated(%x: tensor<2x2xf64>) -> tensor<2x2xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%v = %x) -> tensor<2x2xf64> {
    %mean = npu.mean %v {axes = array<i64: 1>} : (tensor<2x2xf64>) -> tensor<2x1xf64>
    %next = npu.sub %v, %mean : (tensor<2x2xf64>, tensor<2x1xf64>) -> tensor<2x2xf64>
    scf.yield %next : tensor<2x2xf64>
  }
  return %y : tensor<2x2xf64>
}

// RUN: npu-run %s --entry small --target cpu --check --input 'dense<[0.3, -464.0, 465.0, 0.001]> : tensor<4xf32>' | FileCheck %s --check-prefix=SMALL
// SMALL: dense<[0.3125, -448.0, 0x7F, 0.001953125]> : tensor<4xf8E4M3FN>
// SMALL: dense<[0.3125, -448.0, 448.0, 0.0009765625]> : tensor<4xf32>
func.func @small(%x: tensor<4xf32>) -> (tensor<4xf8E4M3FN>, tensor<4xf32>) {
  %a = npu.convert_element_type %x : (tensor<4xf32>) -> tensor<4xf8E4M3FN>
  %b = arith.truncf %x : tensor<4xf32> to tensor<4xf8E5M2>
  %c = arith.extf %b : tensor<4xf8E5M2> to tensor<4xf32>
  return %a, %c : tensor<4xf8E4M3FN>, tensor<4xf32>
}
