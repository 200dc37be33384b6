// A tensor that comes out of control flow or a call may be a memref that went in.
// RUN: %opt %s --npu-pipeline | FileCheck %s
// RUN: %check_all %s

!m = tensor<4x4xf32>
!buffer = memref<4x4xf32>

// CHECK-LABEL: @a_read_stays_before_a_store
// CHECK:       npu.launch
// CHECK:       materialize_in_destination
// CHECK:       npu.launch
func.func @a_read_stays_before_a_store(%buffer: !buffer, %new: !m, %either: i1) -> !m {
  %x = bufferization.to_tensor %buffer restrict : !buffer to !m
  %same = scf.if %either -> !m {
    scf.yield %x : !m
  } else {
    scf.yield %x : !m
  }
  %before = npu.neg %same : (!m) -> !m
  bufferization.materialize_in_destination %new in writable %buffer : (!m, !buffer) -> ()
  %y = npu.abs %before : (!m) -> !m
  return %y : !m
}

// CHECK-LABEL: @an_overlapping_store_goes_through_a_temporary
// CHECK:       npu.alloc
// CHECK:       npu.launch
// CHECK:       materialize_in_destination
func.func @an_overlapping_store_goes_through_a_temporary(%buffer: !buffer) {
  %x = bufferization.to_tensor %buffer restrict : !buffer to !m
  %same = call @identity(%x) : (!m) -> !m
  %empty = tensor.empty() : !m
  %turned = linalg.transpose ins(%same : !m) outs(%empty : !m) permutation = [1, 0]
  bufferization.materialize_in_destination %turned in writable %buffer : (!m, !buffer) -> ()
  return
}

// CHECK-LABEL: @a_store_waits_for_a_reader
// CHECK:       linalg.matmul
// CHECK:       materialize_in_destination
func.func @a_store_waits_for_a_reader(%buffer: !buffer, %w: !m) -> !m {
  %x = bufferization.to_tensor %buffer restrict : !buffer to !m
  cf.br ^next(%x : !m)
^next(%same: !m):
  %negated = npu.neg %w : (!m) -> !m
  %y = linalg.matmul ins(%same, %w : !m, !m) outs(%w : !m) -> !m
  bufferization.materialize_in_destination %negated in writable %buffer : (!m, !buffer) -> ()
  return %y : !m
}

// Upstream folds this concatenation away.
// CHECK-LABEL: @one_part
// CHECK:       npu.launch
// CHECK:       materialize_in_destination
// CHECK:       npu.launch
func.func @one_part(%buffer: memref<?xf32>, %new: tensor<?xf32>) -> tensor<?xf32> {
  %x = bufferization.to_tensor %buffer restrict : memref<?xf32> to tensor<?xf32>
  %same = tensor.concat dim(0) %x : (tensor<?xf32>) -> tensor<?xf32>
  %before = npu.neg %same : (tensor<?xf32>) -> tensor<?xf32>
  bufferization.materialize_in_destination %new in writable %buffer
      : (tensor<?xf32>, memref<?xf32>) -> ()
  %y = npu.abs %before : (tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK-LABEL: @other_tensors_fuse_across_a_store
// CHECK:       npu.launch
// CHECK-NOT:   npu.launch
// CHECK:       return
func.func @other_tensors_fuse_across_a_store(%buffer: !buffer, %new: !m) -> !m {
  %before = npu.neg %new : (!m) -> !m
  bufferization.materialize_in_destination %new in writable %buffer : (!m, !buffer) -> ()
  %y = npu.abs %before : (!m) -> !m
  return %y : !m
}

func.func private @identity(%x: !m) -> !m {
  return %x : !m
}
