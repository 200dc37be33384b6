// A store checks its sizes, whether or not a kernel takes it over.
// RUN: not npu-run %s --entry fused --input 'dense<7> : tensor<4xi32>' --input 'dense<1> : tensor<3xi32>' 2>&1 | FileCheck %s
// RUN: not npu-run %s --entry fused --input 'dense<7> : tensor<3xi32>' --input 'dense<1> : tensor<4xi32>' 2>&1 | FileCheck %s
// RUN: not npu-run %s --entry filled --input 'dense<7> : tensor<4xi32>' --input '3 : i64' 2>&1 | FileCheck %s
// CHECK: stores.mlir:{{[0-9]+}}:{{[0-9]+}}: error: operand sizes differ
// RUN: npu-run %s --entry filled --input 'dense<7> : tensor<4xi32>' --input '2 : i64' | FileCheck %s --check-prefix=FILLED
// FILLED: dense<{{5|\[5, 5, 5, 5\]}}> : tensor<4xi32>
// RUN: %opt %s --npu-pipeline -o %t
// RUN: %opt %t --npu-pipeline | diff %t -

!v = tensor<?xi32>

func.func @fused(%m: memref<?xi32>, %a: !v) -> !v {
  %stored = npu.abs %a : (!v) -> !v
  bufferization.materialize_in_destination %stored in writable %m : (!v, memref<?xi32>) -> ()
  %y = npu.neg %a : (!v) -> !v
  return %y : !v
}

func.func @filled(%m: memref<?xi32>, %n: i64) {
  %five = arith.constant 5 : i64
  %square = arith.muli %n, %n : i64
  %size = arith.index_cast %square : i64 to index
  %stored = npu.full %five, %size : (i64, index) -> !v
  bufferization.materialize_in_destination %stored in writable %m : (!v, memref<?xi32>) -> ()
  return
}
