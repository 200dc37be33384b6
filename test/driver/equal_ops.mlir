// Equal structured ops share their code. Those that differ, or capture a value, do not.
// RUN: npu-run %s --target cpu --seed 1 --check -o /dev/null 2>&1 | FileCheck %s
// CHECK: check passed: the same values

!m = tensor<4x4xf64>
!v = tensor<4xf64>

func.func @f(%a: !m, %b: !m, %v: !v, %s: f64) -> (!m, !v, !v, !v) {
  %p = linalg.matmul ins(%a, %a : !m, !m) outs(%b : !m) -> !m
  %q = linalg.matmul ins(%p, %b : !m, !m) outs(%a : !m) -> !m
  %differences = linalg.reduce { arith.subf } ins(%q : !m) outs(%v : !v) dimensions = [0]
  %quotients = linalg.reduce { arith.divf } ins(%q : !m) outs(%v : !v) dimensions = [0]
  %scaled = linalg.reduce ins(%q : !m) outs(%v : !v) dimensions = [0] (%x: f64, %sum: f64) {
    %term = arith.mulf %x, %s : f64
    %next = arith.subf %term, %sum : f64
    linalg.yield %next : f64
  }
  return %q, %differences, %quotients, %scaled : !m, !v, !v, !v
}
