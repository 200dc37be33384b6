// RUN: %opt %s --npu-fuse-pointwise -o %t
// RUN: FileCheck %s --implicit-check-not=linalg.generic < %t
// RUN: %opt %t --npu-fuse-pointwise | diff %t -
// RUN: %check_all %s

!v = tensor<8xf32>
!m = tensor<8x8xf32>

// CHECK-LABEL: @several_users_and_results
// CHECK:       %[[BOTH:.*]]:2 = linalg.generic
// CHECK:       math.exp
// CHECK-NOT:   math.exp
// CHECK:       return %[[BOTH]]#0, %[[BOTH]]#1
func.func @several_users_and_results(%x: !v) -> (!v, !v) {
  %e = math.exp %x : !v
  %square = npu.mul %e, %e : (!v, !v) -> !v
  %y = linalg.add ins(%square, %e : !v, !v) outs(%x : !v) -> !v
  return %e, %y : !v, !v
}

// CHECK-LABEL: @siblings
// CHECK:       linalg.generic {{.*}} ins(%arg0 : tensor<?xf32>)
func.func @siblings(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %a = arith.negf %x : tensor<?xf32>
  %b = math.absf %x : tensor<?xf32>
  return %a, %b : tensor<?xf32>, tensor<?xf32>
}

// CHECK-LABEL: @each_half_op_still_rounds
// CHECK:       linalg.generic
// CHECK:       arith.mulf
// CHECK-NEXT:  arith.truncf %{{.*}} : f32 to bf16
// CHECK-NEXT:  arith.extf
// CHECK-NEXT:  arith.addf
func.func @each_half_op_still_rounds(%x: tensor<64xbf16>) -> tensor<64xbf16> {
  %square = npu.mul %x, %x : (tensor<64xbf16>, tensor<64xbf16>) -> tensor<64xbf16>
  %y = npu.add %square, %x : (tensor<64xbf16>, tensor<64xbf16>) -> tensor<64xbf16>
  return %y : tensor<64xbf16>
}

// CHECK-LABEL: @broadcast_transpose_reshape_and_slice
// CHECK-NOT:   linalg.{{broadcast|transpose}}
// CHECK:       linalg.generic
func.func @broadcast_transpose_reshape_and_slice(%x: !m, %row: !v) -> tensor<16xf32> {
  %rows = linalg.broadcast ins(%row : !v) outs(%x : !m) dimensions = [0]
  %sum = arith.addf %x, %rows : !m
  %turned = linalg.transpose ins(%sum : !m) outs(%x : !m) permutation = [1, 0]
  %flat = tensor.collapse_shape %turned [[0, 1]] : !m into tensor<64xf32>
  %part = tensor.extract_slice %flat[16] [16] [1] : tensor<64xf32> to tensor<16xf32>
  %y = arith.negf %part : tensor<16xf32>
  return %y : tensor<16xf32>
}

// CHECK-LABEL: @rotary_embedding
// CHECK-NOT:   tensor.{{concat|insert_slice}}
// CHECK:       linalg.generic
func.func @rotary_embedding(%q: tensor<?x4x16xf32>, %cos: tensor<16xf32>, %sin: tensor<16xf32>)
    -> tensor<?x4x16xf32> {
  %first = arith.constant 0 : index
  %n = tensor.dim %q, %first : tensor<?x4x16xf32>
  %low = tensor.extract_slice %q[0, 0, 0] [%n, 4, 8] [1, 1, 1] : tensor<?x4x16xf32> to tensor<?x4x8xf32>
  %high = tensor.extract_slice %q[0, 0, 8] [%n, 4, 8] [1, 1, 1] : tensor<?x4x16xf32> to tensor<?x4x8xf32>
  %negated = arith.negf %high : tensor<?x4x8xf32>
  %turned = tensor.concat dim(2) %negated, %low : (tensor<?x4x8xf32>, tensor<?x4x8xf32>) -> tensor<?x4x16xf32>
  %a = npu.mul %q, %cos : (tensor<?x4x16xf32>, tensor<16xf32>) -> tensor<?x4x16xf32>
  %b = npu.mul %turned, %sin : (tensor<?x4x16xf32>, tensor<16xf32>) -> tensor<?x4x16xf32>
  %y = arith.addf %a, %b : tensor<?x4x16xf32>
  return %y : tensor<?x4x16xf32>
}

// CHECK-LABEL: @a_producer_writes_into_its_pad
// CHECK:       %[[PADDED:.*]] = linalg.fill
// CHECK:       %[[WINDOW:.*]] = tensor.extract_slice %[[PADDED]][2] [8] [1]
// CHECK:       linalg.generic {{.*}} ins(%arg0 : tensor<8xf32>) outs(%[[WINDOW]]
// CHECK:       arith.negf
func.func @a_producer_writes_into_its_pad(%x: !v, %border: f32) -> tensor<11xf32> {
  %negated = arith.negf %x : !v
  %y = tensor.pad %negated low[2] high[1] {
  ^bb0(%position: index):
    tensor.yield %border : f32
  } : !v to tensor<11xf32>
  return %y : tensor<11xf32>
}

// CHECK-LABEL: @cheap_work_is_recomputed_for_a_broadcast
// CHECK:       linalg.generic
func.func @cheap_work_is_recomputed_for_a_broadcast(%x: !m, %row: !v) -> !m {
  %negated = arith.negf %row : !v
  %y = npu.mul %x, %negated : (!m, !v) -> !m
  return %y : !m
}

// CHECK-LABEL: @costly_work_is_not
// CHECK:       linalg.generic
// CHECK:       math.tanh
// CHECK:       linalg.generic
func.func @costly_work_is_not(%x: tensor<1024x8xf32>, %row: !v) -> tensor<1024x8xf32> {
  %gate = math.tanh %row : !v
  %y = npu.mul %x, %gate : (tensor<1024x8xf32>, !v) -> tensor<1024x8xf32>
  return %y : tensor<1024x8xf32>
}

// CHECK-LABEL: @no_cycle_through_a_matmul
// CHECK:       linalg.generic
// CHECK:       linalg.matmul
// CHECK:       linalg.generic
func.func @no_cycle_through_a_matmul(%x: !m) -> !m {
  %before = arith.negf %x : !m
  %product = linalg.matmul ins(%before, %x : !m, !m) outs(%x : !m) -> !m
  %y = arith.addf %before, %product : !m
  return %y : !m
}

// CHECK-LABEL: @a_matmul_reads_a_transpose_in_place
// CHECK-NEXT:  linalg.matmul indexing_maps = {{.*}} ins(%arg0, %arg1 :
func.func @a_matmul_reads_a_transpose_in_place(%x: !m, %w: !m) -> !m {
  %turned = linalg.transpose ins(%w : !m) outs(%w : !m) permutation = [1, 0]
  %y = linalg.matmul ins(%x, %turned : !m, !m) outs(%x : !m) -> !m
  return %y : !m
}

// CHECK-LABEL: @but_not_one_of_its_batch
// CHECK:       linalg.transpose
func.func @but_not_one_of_its_batch(%x: tensor<2x2x2xf32>) -> tensor<2x2x2xf32> {
  %turned = linalg.transpose ins(%x : tensor<2x2x2xf32>) outs(%x : tensor<2x2x2xf32>) permutation = [1, 0, 2]
  %y = linalg.batch_matmul ins(%x, %turned : tensor<2x2x2xf32>, tensor<2x2x2xf32>)
      outs(%x : tensor<2x2x2xf32>) -> tensor<2x2x2xf32>
  return %y : tensor<2x2x2xf32>
}

// CHECK-LABEL: @no_read_crosses_a_store
// CHECK:       linalg.generic
// CHECK:       arith.negf
// CHECK:       memref.store
// CHECK:       linalg.generic
// CHECK:       arith.addf
func.func @no_read_crosses_a_store(%x: !v, %new: f32) -> !v {
  %first = arith.constant 0 : index
  %cache = npu.clone %x : (!v) -> !v
  %old = arith.negf %cache : !v
  %buffer = bufferization.to_buffer %x : !v to memref<8xf32>
  memref.store %new, %buffer[%first] : memref<8xf32>
  %now = bufferization.to_tensor %buffer restrict : memref<8xf32> to !v
  %y = arith.addf %old, %now : !v
  return %y : !v
}

// CHECK-LABEL: @host_and_device_stay_apart
// CHECK:       linalg.generic {{.*}} {npu.device = "cpu"}
// CHECK:       npu.to_device
// CHECK:       linalg.generic
func.func @host_and_device_stay_apart(%x: !v {npu.device = "cpu"}) -> !v {
  %here = arith.negf %x : !v
  %moved = npu.to_device %here : !v
  %y = math.absf %moved : !v
  return %y : !v
}

// The size of a result is read before its sibling runs, so the two cannot move down together.
// CHECK-LABEL: @a_measured_result_stays
// CHECK:       linalg.generic
// CHECK:       tensor.collapse_shape
// CHECK:       cf.assert
// CHECK:       linalg.generic
func.func @a_measured_result_stays(%x: tensor<?x?xf32>) -> (tensor<?xf32>, tensor<?x?xf32>) {
  %negated = arith.negf %x : tensor<?x?xf32>
  %flat = tensor.collapse_shape %negated [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
  %other = tensor.collapse_shape %x [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
  %sibling = math.absf %x : tensor<?x?xf32>
  %y = arith.addf %flat, %other : tensor<?xf32>
  return %y, %sibling : tensor<?xf32>, tensor<?x?xf32>
}

// CHECK-LABEL: @an_unused_lookup_is_dropped
// CHECK:       linalg.generic
// CHECK-NOT:   tensor.extract
func.func @an_unused_lookup_is_dropped(%x: !v, %s: tensor<3xf32>) -> (tensor<3xf32>, !v) {
  %first = arith.constant 0 : index
  %table = arith.negf %x : !v
  %kept = linalg.map ins(%s : tensor<3xf32>) outs(%s : tensor<3xf32>) (%a: f32, %old: f32) {
    %unused = tensor.extract %table[%first] : !v
    linalg.yield %a : f32
  }
  // CHECK:     linalg.generic
  %y = math.absf %table : !v
  return %kept, %y : tensor<3xf32>, !v
}

// CHECK-LABEL: @interleaved_parts_are_one_loop
// CHECK:       linalg.generic
// CHECK:       arith.select
// CHECK-NOT:   linalg.generic
// CHECK:       return
func.func @interleaved_parts_are_one_loop(%x: tensor<8x1xf32>) -> tensor<8x2xf32> {
  %a = npu.neg %x : (tensor<8x1xf32>) -> tensor<8x1xf32>
  %b = npu.abs %x : (tensor<8x1xf32>) -> tensor<8x1xf32>
  %pairs = tensor.concat dim(1) %a, %b : (tensor<8x1xf32>, tensor<8x1xf32>) -> tensor<8x2xf32>
  return %pairs : tensor<8x2xf32>
}
