// RUN: %opt %s --npu-pipeline --npu-report -o /dev/null 2>&1 | FileCheck %s
// RUN: %opt %s --npu-pipeline=report=%t.dot -o /dev/null
// RUN: FileCheck %s --check-prefix=DOT < %t.dot
// RUN: not %opt %s --npu-report=file=%t.missing/report 2>&1 | FileCheck %s --check-prefix=UNWRITTEN

!row = tensor<64xf32>
!m = tensor<64x64xf32>
!tall = tensor<4096x64xf32>

// CHECK:      kernel f_kernel_0 at {{.*}}report.mlir:[[#@LINE+9]]:
// CHECK-NEXT:   tanh; moves 512 bytes; tile 32, 2 blocks
// CHECK-NEXT: kernel f_kernel_1 at
// CHECK-NEXT:   mulf x2; moves 2097408 bytes; tile 8192, 32 blocks
// CHECK-NEXT:   host scalar at {{.*}}: a 0-D f64 is prepared on the host and passed by value as f32
// CHECK-NEXT:   not fused with linalg.matmul at {{.*}}: it is not pointwise
// CHECK-NEXT:   not fused with kernel f_kernel_0 at {{.*}}: its result is broadcast or transposed, and recomputing it does not pay
func.func @f(%x: !tall, %w: !m, %row: !row, %s: tensor<f64>) -> !tall {
  %product = linalg.matmul ins(%x, %w : !tall, !m) outs(%x : !tall) -> !tall
  %gate = npu.tanh %row : (!row) -> !row
  %gated = npu.mul %product, %gate : (!tall, !row) -> !tall
  %y = npu.mul %gated, %s : (!tall, tensor<f64>) -> !tall
  return %y : !tall
}

// DOT:      digraph kernels {
// DOT-NEXT: [[MATMUL:n[0-9]+]] [shape=ellipse, label="linalg.matmul\n
// DOT:      [[KERNEL:n[0-9]+]] [shape=box, label="kernel f_kernel_1\n
// DOT-NEXT: [[MATMUL]] -> [[KERNEL]] [label="it is not pointwise"];

// UNWRITTEN: error: cannot write the report to '{{.*}}': No such file or directory
