// RUN: %opt %s --npu-pipeline -o %t
// RUN: FileCheck %s < %t
// RUN: %opt %t --npu-pipeline | diff %t -
// RUN: %opt %t --one-shot-bufferize=bufferize-function-boundaries --canonicalize --cse --canonicalize \
// RUN:   | FileCheck %s --check-prefix=BUFFERS
// RUN: %check_all %s

!v = tensor<8xf32>
!m = tensor<8x8xf32>

// BUFFERS-NOT: memref.copy
// BUFFERS:     @an_overlapping_store_goes_through_a_temporary

// CHECK-LABEL: @a_dying_input_is_overwritten
// CHECK:       %[[PRODUCT:.*]] = linalg.matmul
// CHECK-NEXT:  npu.launch @{{.*}} outs(%[[PRODUCT]] :
func.func @a_dying_input_is_overwritten(%x: !m) -> !m {
  %zeros = arith.constant dense<0.0> : !m
  %product = linalg.matmul ins(%x, %x : !m, !m) outs(%zeros : !m) -> !m
  %y = npu.relu %product : (!m) -> !m
  return %y : !m
}

// CHECK-LABEL: @a_live_input_is_not
// CHECK:       linalg.matmul
// CHECK-NEXT:  npu.alloc
func.func @a_live_input_is_not(%x: !m) -> (!m, !m) {
  %zeros = arith.constant dense<0.0> : !m
  %product = linalg.matmul ins(%x, %x : !m, !m) outs(%zeros : !m) -> !m
  %y = npu.relu %product : (!m) -> !m
  return %product, %y : !m, !m
}

// CHECK-LABEL: @nor_is_an_argument
// CHECK-NEXT:  npu.alloc
func.func @nor_is_an_argument(%x: !v) -> !v {
  %y = linalg.negf ins(%x : !v) outs(%x : !v) -> !v
  return %y : !v
}

// CHECK-LABEL: @equal_loops_share_a_kernel
// CHECK:       npu.launch @nor_is_an_argument_kernel_0
func.func @equal_loops_share_a_kernel(%x: !v) -> !v {
  %y = npu.neg %x : (!v) -> !v
  return %y : !v
}

// CHECK-LABEL: @no_elements_launch_nothing
// CHECK-NOT:   npu.launch
func.func @no_elements_launch_nothing(%x: tensor<0x?xf32>) -> tensor<0x?xf32> {
  %y = npu.neg %x : (tensor<0x?xf32>) -> tensor<0x?xf32>
  return %y : tensor<0x?xf32>
}

// CHECK-LABEL: @an_empty_part_is_skipped
// CHECK:       npu.launch
// CHECK-NOT:   npu.launch
func.func @an_empty_part_is_skipped(%x: !v, %none: tensor<0xf32>) -> !v {
  %y = tensor.concat dim(0) %none, %x : (tensor<0xf32>, !v) -> !v
  return %y : !v
}

// CHECK-LABEL: @a_store_is_a_destination
// CHECK:       npu.launch @{{.*}} outs(%{{.*}}, %arg0 : tensor<8xi1>, memref<8xf32, strided<[2]>>)
// CHECK-NEXT:  return
func.func @a_store_is_a_destination(%buffer: memref<8xf32, strided<[2]>>) -> tensor<8xi1> {
  %x = bufferization.to_tensor %buffer restrict : memref<8xf32, strided<[2]>> to !v
  %negated = npu.neg %x : (!v) -> !v
  %grew = npu.gt %negated, %x : (!v, !v) -> tensor<8xi1>
  bufferization.materialize_in_destination %negated in writable %buffer
      : (!v, memref<8xf32, strided<[2]>>) -> ()
  return %grew : tensor<8xi1>
}

// CHECK-LABEL: @an_overlapping_store_goes_through_a_temporary
// CHECK:       npu.alloc
// CHECK:       npu.launch
// CHECK:       materialize_in_destination
func.func @an_overlapping_store_goes_through_a_temporary(%buffer: memref<8x8xf32>) {
  %x = bufferization.to_tensor %buffer restrict : memref<8x8xf32> to !m
  %empty = tensor.empty() : !m
  %turned = linalg.transpose ins(%x : !m) outs(%empty : !m) permutation = [1, 0]
  bufferization.materialize_in_destination %turned in writable %buffer : (!m, memref<8x8xf32>) -> ()
  return
}

// CHECK-LABEL: @a_store_waits_for_other_readers
// CHECK:       linalg.matmul
// CHECK:       materialize_in_destination
func.func @a_store_waits_for_other_readers(%buffer: memref<8x8xf32>, %w: !m) -> !m {
  %x = bufferization.to_tensor %buffer restrict : memref<8x8xf32> to !m
  %negated = npu.neg %x : (!m) -> !m
  %y = linalg.matmul ins(%x, %negated : !m, !m) outs(%w : !m) -> !m
  bufferization.materialize_in_destination %negated in writable %buffer : (!m, memref<8x8xf32>) -> ()
  return %y : !m
}

// CHECK-LABEL: @linalg_on_memrefs
// CHECK-NEXT:  npu.launch @{{.*}} ins(%arg0 : memref<8xf32>) outs(%arg1 : memref<8xf32>)
func.func @linalg_on_memrefs(%from: memref<8xf32>, %to: memref<8xf32>) {
  linalg.abs ins(%from : memref<8xf32>) outs(%to : memref<8xf32>)
  return
}

// The empty loop's read of %negated keeps the two host loops apart until it is dropped.
// CHECK-LABEL: @host_loops_fuse_once_nothing_parts_them
// CHECK:       linalg.generic
// CHECK-NOT:   linalg.generic
// CHECK:       return
func.func @host_loops_fuse_once_nothing_parts_them(%s: tensor<f32>, %none: tensor<0xf32>)
    -> (tensor<0xf32>, tensor<f32>) {
  %negated = npu.neg %s : (tensor<f32>) -> tensor<f32>
  %nothing = npu.mul %none, %negated : (tensor<0xf32>, tensor<f32>) -> tensor<0xf32>
  %y = npu.abs %negated : (tensor<f32>) -> tensor<f32>
  return %nothing, %y : tensor<0xf32>, tensor<f32>
}
