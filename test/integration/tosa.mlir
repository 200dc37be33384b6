// RUN: %opt %s -o %t \
// RUN:   --pass-pipeline='builtin.module(func.func(tosa-to-linalg,tosa-to-arith,tosa-to-tensor))'
// RUN: %opt %t --npu-pipeline | FileCheck %s
// RUN: npu-run %t --seed 1 --check -o /dev/null

!row = tensor<1x8xf32>
!half = tensor<4x4xf32>
!all = tensor<4x8xf32>

// CHECK-LABEL: @rotate
// CHECK:       npu.launch
// CHECK-NOT:   {{npu.launch|insert_slice}}
// CHECK:       return
func.func @rotate(%low: !half, %high: !half, %bias: !row) -> !all {
  %magnitude = tosa.abs %high : (!half) -> !half
  %joined = tosa.concat %magnitude, %low {axis = 1 : i32} : (!half, !half) -> !all
  %y = tosa.add %joined, %bias : (!all, !row) -> !all
  return %y : !all
}
