// RUN: npu-opt %s --npu-fuse-pointwise --split-input-file | FileCheck %s
// RUN: npu-opt %s --npu-pipeline --split-input-file 2>/dev/null | npu-opt --split-input-file --npu-lower-to-upstream \
// RUN:   | FileCheck %s --check-prefix=UPSTREAM --implicit-check-not=npu.

// Work before, between and after two reductions, with a result of each kind.
// CHECK-LABEL: @norm
// CHECK:      npu.stages ?x64 reduced [1]
// CHECK:        %[[X:.*]] = arith.addf
// CHECK:        npu.reduce "arith.addf" %[[X]]
// CHECK:        npu.reduce "arith.maximumf"
// CHECK:      } -> tensor<?x64xf32>, tensor<?x1xf32>, tensor<?x64xf32>
// CHECK-NEXT: return
// UPSTREAM-LABEL: @norm
// UPSTREAM-COUNT-2: linalg.reduce
func.func @norm(%a: tensor<?x64xf32>, %b: tensor<64xf32>) -> (tensor<?x64xf32>, tensor<?x1xf32>, tensor<?x64xf32>) {
  %x = npu.add %a, %b : (tensor<?x64xf32>, tensor<64xf32>) -> tensor<?x64xf32>
  %mean = npu.mean %x {axes = array<i64: 1>} : (tensor<?x64xf32>) -> tensor<?x1xf32>
  %centred = npu.sub %x, %mean : (tensor<?x64xf32>, tensor<?x1xf32>) -> tensor<?x64xf32>
  %top = npu.amax %centred {axes = array<i64: 1>} : (tensor<?x64xf32>) -> tensor<?x1xf32>
  %y = npu.div %centred, %top : (tensor<?x64xf32>, tensor<?x1xf32>) -> tensor<?x64xf32>
  return %x, %top, %y : tensor<?x64xf32>, tensor<?x1xf32>, tensor<?x64xf32>
}

// -----

// CHECK-LABEL: @rows_and_columns_stay_apart
// CHECK: npu.stages 8x8 reduced [1]
// CHECK: npu.stages 8x8 reduced [0]
func.func @rows_and_columns_stay_apart(%x: tensor<8x8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %rows = npu.sum %x {axes = array<i64: 1>} : (tensor<8x8xf32>) -> tensor<8xf32>
  %columns = npu.sum %x {axes = array<i64: 0>} : (tensor<8x8xf32>) -> tensor<8xf32>
  return %rows, %columns : tensor<8xf32>, tensor<8xf32>
}

// -----

// Each row needs the sum of every row, since the sums broadcast along the other axis.
// CHECK-LABEL: @another_row
// CHECK: npu.stages 8x8 reduced [1]
// CHECK: } -> tensor<8xf32>
// CHECK: npu.stages 8x8 reduced [1]
func.func @another_row(%x: tensor<8x8xf32>) -> tensor<8xf32> {
  %sums = npu.sum %x {axes = array<i64: 1>} : (tensor<8x8xf32>) -> tensor<8xf32>
  %y = npu.sub %x, %sums : (tensor<8x8xf32>, tensor<8xf32>) -> tensor<8x8xf32>
  %top = npu.amax %y {axes = array<i64: 1>} : (tensor<8x8xf32>) -> tensor<8xf32>
  return %top : tensor<8xf32>
}

// -----

// Nothing says that the two rows are equally long.
// CHECK-LABEL: @rows_of_other_lengths
// CHECK: npu.stages
// CHECK: linalg.generic
func.func @rows_of_other_lengths(%x: tensor<4x?xf32>, %y: tensor<4x?xf32>) -> tensor<4x?xf32> {
  %top = npu.amax %x {axes = array<i64: 1>} : (tensor<4x?xf32>) -> tensor<4x1xf32>
  %z = npu.sub %y, %top : (tensor<4x?xf32>, tensor<4x1xf32>) -> tensor<4x?xf32>
  return %z : tensor<4x?xf32>
}

// -----

// CHECK-LABEL: @from_linalg
// CHECK:     npu.stages 4x16 reduced [1]
// CHECK-COUNT-3: npu.reduce
// CHECK-NOT: linalg.
// CHECK:     return
func.func @from_linalg(%x: tensor<4x16xf32>) -> tensor<4xf32> {
  %like = tensor.empty() : tensor<4x16xf32>
  %p = linalg.softmax dimension(1) ins(%x : tensor<4x16xf32>) outs(%like : tensor<4x16xf32>) -> tensor<4x16xf32>
  %zero = arith.constant 0.0 : f32
  %rows = tensor.empty() : tensor<4xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%rows : tensor<4xf32>) -> tensor<4xf32>
  %top = linalg.reduce { arith.maximumf } ins(%p : tensor<4x16xf32>) outs(%zeros : tensor<4xf32>) dimensions = [1]
  return %top : tensor<4xf32>
}

// -----

// The order of the elements matters to the first, and the second is a matrix product.
// CHECK-LABEL: @not_ours
// CHECK: linalg.reduce
// CHECK: linalg.generic
// CHECK-NOT: npu.stages
func.func @not_ours(%x: tensor<4x4xf32>, %start: tensor<4xf32>) -> (tensor<4xf32>, tensor<4x4xf32>) {
  %y = linalg.reduce { arith.subf } ins(%x : tensor<4x4xf32>) outs(%start : tensor<4xf32>) dimensions = [1]
  %z = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
                       iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %x : tensor<4x4xf32>, tensor<4x4xf32>) outs(%x : tensor<4x4xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<4x4xf32>
  return %y, %z : tensor<4xf32>, tensor<4x4xf32>
}
