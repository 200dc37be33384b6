// RUN: %opt --npu-pipeline %s | npu-translate --emit=ascend | FileCheck %s --implicit-check-not=f64
// RUN: %opt --npu-pipeline=target=ascend-a5 %s | npu-translate --emit=ascend | FileCheck %s --check-prefix=A5
// RUN: %opt --npu-pipeline=target=cuda %s | not npu-translate --emit=ascend 2>&1 | FileCheck %s --check-prefix=NO-CHIP

// NO-CHIP: error: target cuda names no 'chip' that bishengir-compile knows

#row = affine_map<(i, j) -> (i)>
#all = affine_map<(i, j) -> (i, j)>

// CHECK: // bishengir-compile {{.*}} -target=Ascend910B4 -block-dim=40 --enable-static-bare-ptr=false
// CHECK-LABEL: func.func @scale_kernel_0(%in0: tensor<?xbf16>, %in1: f32) -> (tensor<?xbf16>)
// CHECK: hacc.entry, hacc.function_kind = #hacc.function_kind<HOST>
// CHECK: %[[WIDE:.*]] = hfusion.cast {{.*}} ins(%in0 :
// CHECK: %[[PRODUCT:.*]] = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>} ins(%[[WIDE]], %in1 :
// CHECK: %[[NARROW:.*]] = hfusion.cast {round_mode = #hfusion.round_mode<rint>} ins(%[[PRODUCT]] :
// CHECK: return %[[NARROW]]
// A5: -target=Ascend950PR_9579 -block-dim=56
func.func @scale(%x: tensor<?xbf16>, %s: tensor<f64>) -> tensor<?xbf16> {
  %y = "npu.mul"(%x, %s) : (tensor<?xbf16>, tensor<f64>) -> tensor<?xbf16>
  return %y : tensor<?xbf16>
}

// With no input to give the size, the destination is passed for its shape.
// CHECK-LABEL: func.func @zero_kernel_0(%like: tensor<?xf32>)
// CHECK: %size0 = tensor.dim %like
// CHECK: linalg.fill
func.func @zero(%x: memref<?xf32>) {
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%x : memref<?xf32>)
  return
}

// The root is taken once a row, and the vendor must not see `x * (1 / y)`.
// CHECK-LABEL: func.func @normalize_kernel_0(
// CHECK: #hacc.function_kind<DEVICE>
// CHECK: unary_fn<sqrt>} ins(%{{.*}} : tensor<8xf32>)
// CHECK: arith.constant -1.0 : f32
// CHECK: binary_fn<div>}
// CHECK: linalg.broadcast {{.*}} dimensions = [1]
// A5-LABEL: func.func @normalize_kernel_0(
// A5: binary_fn<divfhp>
func.func @normalize(%x: tensor<8x64xf32>, %variance: tensor<8xf32>) -> tensor<8x64xf32> {
  %empty = tensor.empty() : tensor<8x64xf32>
  %y = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %variance : tensor<8x64xf32>, tensor<8xf32>) outs(%empty : tensor<8x64xf32>) {
  ^bb0(%a: f32, %b: f32, %unused: f32):
    %factor = math.rsqrt %b : f32
    %product = arith.mulf %a, %factor : f32
    linalg.yield %product : f32
  } -> tensor<8x64xf32>
  return %y : tensor<8x64xf32>
}

// CHECK: // bishengir-compile {{.*}} --enable-triton-kernel-compile=true
// CHECK-LABEL: func.func @embed_kernel_0(%arg0: memref<?xi32>, %arg1: memref<?xf32>, %arg2: memref<?xf32>, %size0: i64,
// CHECK: scf.for %tile
// CHECK: memref.load %arg0[
// CHECK: scf.for %lane
// CHECK: memref.load %arg1[
// CHECK: bufferization.materialize_in_destination
func.func @embed(%tokens: tensor<?xi32>, %table: tensor<1000x64xf32>) -> tensor<?x64xf32> {
  %c0 = arith.constant 0 : index
  %count = tensor.dim %tokens, %c0 : tensor<?xi32>
  %empty = tensor.empty(%count) : tensor<?x64xf32>
  %y = linalg.generic {indexing_maps = [#row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%tokens : tensor<?xi32>) outs(%empty : tensor<?x64xf32>) {
  ^bb0(%token: i32, %unused: f32):
    %row = arith.index_cast %token : i32 to index
    %column = linalg.index 1 : index
    %element = tensor.extract %table[%row, %column] : tensor<1000x64xf32>
    linalg.yield %element : f32
  } -> tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}

// Only A5 has the instruction, and a symbol cannot bring text of its own.
// CHECK-LABEL: func.func @a_____kernel_0__4(
// CHECK-NOT: ternary_fn<fma>
// A5-LABEL: func.func @a_____kernel_0__4(
// A5: ternary_fn<fma>
func.func @"a(\0A) "(%x: tensor<64xf32>, %y: tensor<64xf32>) -> tensor<64xf32> {
  %r = math.fma %x, %y, %x : tensor<64xf32>
  return %r : tensor<64xf32>
}
