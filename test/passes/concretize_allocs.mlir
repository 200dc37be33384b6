// RUN: %opt %s --npu-concretize-allocs -o %t
// RUN: FileCheck %s --implicit-check-not=tensor.empty < %t
// RUN: %opt %t --npu-concretize-allocs | diff %t -
// RUN: %check_all %s

!v = tensor<?xf32>

// CHECK-LABEL: @sizes_come_from_arguments
// CHECK:       %[[N:.*]] = tensor.dim %arg0
// CHECK-NOT:   tensor.dim
// CHECK:       npu.alloc(%[[N]])
// CHECK-NOT:   tensor.dim
// CHECK:       npu.alloc(%[[N]])
func.func @sizes_come_from_arguments(%x: !v) -> !v {
  %first = arith.constant 0 : index
  %negated = npu.neg %x : (!v) -> !v
  %n = tensor.dim %negated, %first : !v
  %number = arith.index_cast %n : index to i64
  %size = arith.index_cast %number : i64 to index
  %empty = tensor.empty(%size) : !v
  %y = linalg.abs ins(%negated : !v) outs(%empty : !v) -> !v
  return %y : !v
}

// CHECK-LABEL: @known_sizes_are_static
// CHECK:       npu.alloc() : tensor<3xf32>
func.func @known_sizes_are_static(%s: f32) -> !v {
  %three = arith.constant 3 : index
  %y = npu.full %s, %three : (f32, index) -> !v
  return %y : !v
}

// CHECK-LABEL: @a_size_does_not_wait_for_a_concat
// CHECK:       %[[SUM:.*]] = affine.apply
// CHECK:       tensor.concat
// CHECK:       npu.alloc(%[[SUM]])
func.func @a_size_does_not_wait_for_a_concat(%x: !v, %z: !v) -> !v {
  %joined = tensor.concat dim(0) %x, %z : (!v, !v) -> !v
  %y = npu.neg %joined : (!v) -> !v
  return %y : !v
}

// The third pair of sizes follows from the other two.
// CHECK-LABEL:   @sizes_are_checked_once_and_first
// CHECK-NOT:     npu.alloc
// CHECK-COUNT-2: cf.assert
// CHECK-NOT:     cf.assert
func.func @sizes_are_checked_once_and_first(%a: !v, %b: !v, %c: !v) -> (!v, !v, !v) {
  %ab = npu.add %a, %b : (!v, !v) -> !v
  %bc = npu.add %b, %c : (!v, !v) -> !v
  %ca = npu.add %c, %a : (!v, !v) -> !v
  return %ab, %bc, %ca : !v, !v, !v
}

// CHECK-LABEL: @a_check_in_a_branch_holds_only_there
// CHECK:       scf.if
// CHECK:       cf.assert
// CHECK:       else
// CHECK:       cf.assert
func.func @a_check_in_a_branch_holds_only_there(%a: !v, %b: !v, %adds: i1) -> !v {
  %y = scf.if %adds -> !v {
    %sum = npu.add %a, %b : (!v, !v) -> !v
    scf.yield %sum : !v
  } else {
    %product = npu.mul %a, %b : (!v, !v) -> !v
    scf.yield %product : !v
  }
  return %y : !v
}
