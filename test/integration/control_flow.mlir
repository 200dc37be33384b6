// RUN: %opt %s --npu-pipeline -o %t
// RUN: FileCheck %s < %t
// RUN: %check_all %s
// Each function on a thread of its own gives the same kernels.
// RUN: %opt %s --pass-pipeline='builtin.module(func.func(npu-legalize-scalars,npu-fuse-pointwise,npu-concretize-allocs),npu-lower-to-kernels,npu-verify-target)' \
// RUN:   | diff %t -

!v = tensor<?xf32>

// CHECK-LABEL: @structured
// CHECK:       scf.for
// CHECK:       npu.launch
// CHECK-NOT:   npu.launch
// CHECK:       scf.yield
func.func @structured(%x: !v, %rate: f64) -> !v {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %five = arith.constant 5 : index
  %y = scf.for %i = %zero to %five step %one iter_args(%state = %x) -> !v {
    %step = npu.mul %state, %rate : (!v, f64) -> !v
    %next = npu.sub %x, %step : (!v, !v) -> !v
    scf.yield %next : !v
  }
  return %y : !v
}

// CHECK-LABEL: @branches
// CHECK:       npu.launch
// CHECK:       ^bb1
// CHECK:       npu.launch
func.func @branches(%x: !v, %again: i1) -> !v {
  %negated = npu.neg %x : (!v) -> !v
  cf.cond_br %again, ^more, ^done
^more:
  %y = npu.mul %negated, %x : (!v, !v) -> !v
  return %y : !v
^done:
  return %negated : !v
}

// The blocks are not listed in the order in which they run, which upstream cannot bufferize.
// CHECK-LABEL: @unstructured
// CHECK:       ^bb1
// CHECK:       npu.launch
// CHECK:       ^bb2
// CHECK:       npu.launch
func.func private @unstructured(%x: !v, %twice: i1) -> !v {
  cf.br ^first
^last(%value: !v):
  %y = npu.add %value, %negated : (!v, !v) -> !v
  return %y : !v
^first:
  %negated = npu.neg %x : (!v) -> !v
  cf.cond_br %twice, ^last(%negated : !v), ^skip
^skip:
  cf.br ^last(%x : !v)
}

// CHECK-LABEL: @calls
// CHECK:       call @structured
// CHECK:       npu.launch
func.func @calls(%x: !v, %rate: f64) -> !v {
  %called = call @structured(%x, %rate) : (!v, f64) -> !v
  %y = npu.abs %called : (!v) -> !v
  return %y : !v
}
