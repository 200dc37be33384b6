// Upstream rejects a slice of a tensor with the static size 0, so none is made where a `?` is
// known to be 0.
// RUN: %opt %s --npu-fuse-pointwise -o %t
// RUN: FileCheck %s < %t
// RUN: %opt %s --npu-pipeline -o /dev/null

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
