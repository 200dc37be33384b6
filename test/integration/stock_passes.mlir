// Lowered IR survives upstream's clean-ups, and keeps its source locations.
// RUN: %opt %s --npu-pipeline --inline --canonicalize --cse --symbol-dce --npu-verify-target -o %t
// RUN: FileCheck %s --implicit-check-not=unused < %t
// RUN: npu-run %t --reference %s --seed 1 -o /dev/null
// RUN: %opt %s --npu-pipeline --mlir-print-debuginfo --mlir-print-local-scope \
// RUN:   | FileCheck %s --check-prefix=PLACES

!v = tensor<?xf32>

func.func private @helper(%x: !v) -> !v {
  %negated = npu.neg %x : (!v) -> !v loc("model.py":1:1)
  %y = npu.mul %negated, %x : (!v, !v) -> !v loc("model.py":2:1)
  return %y : !v
}

func.func private @unused(%x: !v) -> !v {
  %y = npu.abs %x : (!v) -> !v
  return %y : !v
}

// CHECK-LABEL: @main
// CHECK-NOT:   call
// CHECK:       npu.launch @helper_kernel_0
// CHECK:       npu.launch @main_kernel_0 outs(%arg1 : memref<?xf32>)
// CHECK:       npu.kernel private @helper_kernel_0
func.func @main(%x: !v, %buffer: memref<?xf32>) -> !v {
  %y = call @helper(%x) : (!v) -> !v
  %one = arith.constant 1.0 : f32
  linalg.fill ins(%one : f32) outs(%buffer : memref<?xf32>)
  return %y : !v
}

// PLACES: npu.launch @helper_kernel_0 {{.*}} loc(fused["model.py":1:1, "model.py":2:1])
// PLACES: arith.negf {{.*}} loc("model.py":1:1)
// PLACES: arith.mulf {{.*}} loc("model.py":2:1)
