// --check passes on the right kernel, and fails on a wrong one.
// RUN: %opt %s --npu-pipeline -o %t
// DEFINE: %{check} = npu-run - --reference %s --seed 1 -o /dev/null
// RUN: %{check} --entry exact < %t 2>&1 | FileCheck %s --check-prefix=SAME
// RUN: %{check} --entry approximate < %t 2>&1 | FileCheck %s --check-prefix=PASSES
// RUN: sed s/arith.addf/arith.subf/ %t | not %{check} --entry exact 2>&1 | FileCheck %s
// RUN: sed s/math.tanh/math.sin/ %t | not %{check} --entry approximate 2>&1 | FileCheck %s
// RUN: sed s/tensor.64x/tensor\<1x64x/g %s | not %{check} --entry exact 2>&1 \
// RUN:   | FileCheck %s --check-prefix=SHAPE

// SAME:   check passed: the same values as stock MLIR
// PASSES: check passed
// CHECK:  error: check failed: element {{[0-9]+}} of output 0 is {{.*}}, but stock MLIR gives
// SHAPE:  error: argument 0 must have rank 1, not 2

// The seed decides the inputs.
// RUN: npu-run %s --entry exact --seed 1 > %t.first
// RUN: npu-run %s --entry exact --seed 1 | diff %t.first -
// RUN: npu-run %s --entry exact --seed 2 > %t.second
// RUN: not diff %t.first %t.second

!v = tensor<64xf32>

func.func @exact(%a: !v, %b: !v) -> !v {
  %y = npu.add %a, %b : (!v, !v) -> !v
  return %y : !v
}

func.func @approximate(%a: !v) -> !v {
  %y = npu.tanh %a : (!v) -> !v
  return %y : !v
}
