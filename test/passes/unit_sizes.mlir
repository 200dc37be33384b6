// A `?` that is known to be 1 has no loop, so a kernel gets that operand with the static size.
// RUN: %opt %s --npu-pipeline -o %t
// RUN: FileCheck %s < %t
// RUN: %opt %t --npu-pipeline | diff %t -
// DEFINE: %{check} = npu-run %s --seed 1 --check -o /dev/null --entry
// RUN: %{check} stored --input 'dense<0.0> : tensor<1x1xf32>'
// RUN: %{check} joined --input 'dense<2.0> : tensor<1x2xf32>'
// RUN: %{check} on_memrefs --input 'dense<0.0> : tensor<4x1xf32>'

// CHECK-LABEL: @stored
// CHECK:       npu.launch {{.*}} -> tensor<1x1xf32>, tensor<1xf32>
// CHECK:       materialize_in_destination
func.func @stored(%buffer: memref<?x1xf32>, %one: tensor<1x1xf32>, %other: tensor<1xf32>)
    -> tensor<1xf32> {
  %x = tensor.cast %one : tensor<1x1xf32> to tensor<?x1xf32>
  %negated = npu.neg %x : (tensor<?x1xf32>) -> tensor<?x1xf32>
  %y = npu.abs %other : (tensor<1xf32>) -> tensor<1xf32>
  bufferization.materialize_in_destination %negated in writable %buffer
      : (tensor<?x1xf32>, memref<?x1xf32>) -> ()
  return %y : tensor<1xf32>
}

// CHECK-LABEL: @joined
// CHECK:       npu.launch {{.*}} -> tensor<1xf32>, tensor<1x1xf32>
func.func @joined(%last: tensor<?x2xf32>, %one: tensor<1x1xf32>, %other: tensor<1xf32>)
    -> (tensor<1xf32>, tensor<?x3xf32>) {
  %first = tensor.cast %one : tensor<1x1xf32> to tensor<?x1xf32>
  %y = npu.abs %other : (tensor<1xf32>) -> tensor<1xf32>
  %both = tensor.concat dim(1) %first, %last : (tensor<?x1xf32>, tensor<?x2xf32>) -> tensor<?x3xf32>
  return %y, %both : tensor<1xf32>, tensor<?x3xf32>
}

#straight = affine_map<(i, j) -> (i, j)>
#turned = affine_map<(i, j) -> (j, i)>

// CHECK-LABEL: @on_memrefs
// CHECK:       memref.cast %arg0 : memref<4x?xf32> to memref<4x1xf32>
// CHECK:       npu.launch
func.func @on_memrefs(%column: memref<4x?xf32>, %row: memref<1x4xf32>, %x: memref<1x4xf32>) {
  linalg.generic {indexing_maps = [#straight, #straight, #turned],
                  iterator_types = ["parallel", "parallel"]}
      ins(%x : memref<1x4xf32>) outs(%row, %column : memref<1x4xf32>, memref<4x?xf32>) {
  ^bb0(%a: f32, %old_row: f32, %old_column: f32):
    linalg.yield %a, %a : f32, f32
  }
  return
}

// The second op learns its size only once the first is rewritten.
// CHECK-LABEL: @learnt_late
// CHECK:       linalg.generic {{.*}} outs(%{{.*}} : tensor<1xf64>)
func.func @learnt_late(%one: tensor<1xf32>, %any: tensor<?xf32>, %out: tensor<?xf64>)
    -> (tensor<?xf32>, tensor<?xf64>) {
  %x = linalg.abs ins(%one : tensor<1xf32>) outs(%any : tensor<?xf32>) -> tensor<?xf32>
  %y = linalg.copy ins(%x : tensor<?xf32>) outs(%out : tensor<?xf64>) -> tensor<?xf64>
  return %x, %y : tensor<?xf32>, tensor<?xf64>
}
