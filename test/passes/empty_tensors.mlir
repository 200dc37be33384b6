// Upstream rejects a slice of a tensor with the static size 0, so none is made where a `?` is
// known to be 0.
// RUN: %opt %s --npu-fuse-pointwise -o %t
// RUN: FileCheck %s < %t
// RUN: %opt %s --npu-pipeline -o %t
// RUN: %opt %t --npu-pipeline | diff %t -

!m = tensor<?x4xf32>

// CHECK-LABEL: @padded
// CHECK-NOT:   slice
// CHECK:       return
func.func @padded(%none: tensor<0x4xf32>, %value: f32) -> tensor<?x5xf32> {
  %x = tensor.cast %none : tensor<0x4xf32> to !m
  %y = tensor.pad %x low[0, 1] high[0, 0] {
  ^bb0(%row: index, %column: index):
    tensor.yield %value : f32
  } : !m to tensor<?x5xf32>
  return %y : tensor<?x5xf32>
}

// CHECK-LABEL: @joined
// CHECK-NOT:   slice
// CHECK:       return
func.func @joined(%none: tensor<0x4xf32>, %other: tensor<?x3xf32>) -> tensor<?x7xf32> {
  %x = tensor.cast %none : tensor<0x4xf32> to !m
  %y = tensor.concat dim(1) %x, %other : (!m, tensor<?x3xf32>) -> tensor<?x7xf32>
  return %y : tensor<?x7xf32>
}

// CHECK-LABEL: @sliced
// CHECK:       tensor.extract_slice {{.*}} : tensor<?x4xf32> to
func.func @sliced(%none: tensor<0x4xf32>) -> tensor<?x2xf32> {
  %zero = arith.constant 0 : index
  %x = tensor.cast %none : tensor<0x4xf32> to !m
  %negated = npu.neg %x : (!m) -> !m
  %part = tensor.extract_slice %negated[0, 1] [%zero, 2] [1, 1] : !m to tensor<?x2xf32>
  %y = npu.abs %part : (tensor<?x2xf32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

// CHECK-LABEL: @updated_in_place
// CHECK-NOT:   slice
// CHECK:       return
func.func @updated_in_place(%none: tensor<0x4xf32>) -> !m {
  %zero = arith.constant 0 : index
  %x = tensor.cast %none : tensor<0x4xf32> to !m
  %old = tensor.extract_slice %x[0, 0] [%zero, 4] [1, 1] : !m to !m
  %new = linalg.abs ins(%old : !m) outs(%old : !m) -> !m
  %y = tensor.insert_slice %new into %x[0, 0] [%zero, 4] [1, 1] : !m into !m
  return %y : !m
}
