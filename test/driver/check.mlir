// --check passes on the right kernel, and fails on a wrong one.
// RUN: %opt %s --npu-pipeline -o %t
// DEFINE: %{check} = npu-run - --reference %s --seed 1 -o /dev/null
// RUN: %{check} --entry exact < %t 2>&1 | FileCheck %s --check-prefix=SAME
// RUN: %{check} --entry approximate < %t 2>&1 | FileCheck %s --check-prefix=PASSES
// RUN: sed /npu.reduce/!s/arith.addf/arith.subf/ %t | not %{check} --entry exact 2>&1 | FileCheck %s
// RUN: sed s/math.tanh/math.sin/ %t | not %{check} --entry approximate 2>&1 | FileCheck %s
// RUN: sed s/tensor.64x/tensor\<1x64x/g %s | not %{check} --entry exact 2>&1 \
// RUN:   | FileCheck %s --check-prefix=SHAPE

// Each element has a bound of its own: a wrong small value is found beside a large one, and a sum
// that cancels what it rounded still passes.
// RUN: %{check} --entry lopsided < %t 2>&1 | FileCheck %s --check-prefix=PASSES
// RUN: sed s/-2.000000e+01/-2.000100e+01/ %t | not %{check} --entry lopsided 2>&1 | FileCheck %s
// RUN: %{check} --entry cancelling < %t 2>&1 | FileCheck %s --check-prefix=PASSES
// RUN: %{check} --entry sums < %t 2>&1 | FileCheck %s --check-prefix=PASSES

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

func.func @lopsided(%a: !v) -> !v {
  %zero = arith.constant 0.0 : f64
  %low = arith.constant -20.0 : f64
  %c = npu.lt %a, %zero : (!v, f64) -> tensor<64xi1>
  %shift = npu.where %c, %low, %zero : (tensor<64xi1>, f64, f64) -> !v
  %x = npu.add %a, %shift : (!v, !v) -> !v
  %y = npu.exp %x : (!v) -> !v
  return %y : !v
}

!long = tensor<100000xf32>
func.func @cancelling(%a: !long) -> (!long, tensor<100000xi1>) {
  %e = npu.exp %a : (!long) -> !long
  %back = npu.log %e : (!long) -> !long
  %y = npu.sub %back, %a : (!long, !long) -> !long
  %c = npu.lt %back, %a : (!long, !long) -> tensor<100000xi1>
  return %y, %c : !long, tensor<100000xi1>
}

!rows = tensor<300x1000xf32>
func.func @sums(%a: !rows) -> (tensor<300xf32>, !rows) {
  %y = npu.sum %a {axes = array<i64: 1>} : (!rows) -> tensor<300xf32>
  %p = npu.softmax %a {axes = array<i64: 1>} : (!rows) -> !rows
  return %y, %p : tensor<300xf32>, !rows
}

func.func @approximate(%a: !v) -> !v {
  %y = npu.tanh %a : (!v) -> !v
  return %y : !v
}
