// RUN: %opt %s --npu-legalize-scalars --verify-diagnostics -o %t
// RUN: FileCheck %s < %t
// RUN: %opt %t --npu-legalize-scalars | diff %t -
// RUN: %check_all %s

// CHECK-LABEL: @uniform_f64_arithmetic_is_hoisted
// CHECK:       %[[SQUARE:.*]] = arith.mulf %arg1, %arg1 : f64
// CHECK:       %[[CAST:.*]] = arith.truncf %[[SQUARE]]
// CHECK:       linalg.generic
// CHECK:       arith.addf %{{.*}}, %[[CAST]] : f32
func.func @uniform_f64_arithmetic_is_hoisted(%x: tensor<8xf32>, %s: f64) -> tensor<8xf32> {
  %y = linalg.map ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) (%a: f32, %old: f32) {
    %square = arith.mulf %s, %s : f64
    %cast = arith.truncf %square : f64 to f32
    %sum = arith.addf %a, %cast : f32
    linalg.yield %sum : f32
  }
  return %y : tensor<8xf32>
}

// CHECK-LABEL: @constants_fold
// CHECK-NOT:   f64
// CHECK:       arith.constant 1.000000e-01 : f32
func.func @constants_fold(%x: tensor<8xf32>) -> tensor<8xf32> {
  %tenth = arith.constant 0.1 : f64
  %y = linalg.map ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) (%a: f32, %old: f32) {
    %cast = arith.truncf %tenth : f64 to f32
    %sum = arith.addf %a, %cast : f32
    linalg.yield %sum : f32
  }
  return %y : tensor<8xf32>
}

// One f64 op on f32 values, rounded to f32, equals the f32 op.
// CHECK-LABEL: @one_basic_op_narrows
// CHECK-NOT:   f64
// CHECK:       arith.divf %{{.*}} : f32
func.func @one_basic_op_narrows(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %a = arith.extf %x : tensor<8xf32> to tensor<8xf64>
  %b = arith.extf %y : tensor<8xf32> to tensor<8xf64>
  %ratio = arith.divf %a, %b : tensor<8xf64>
  %z = arith.truncf %ratio : tensor<8xf64> to tensor<8xf32>
  return %z : tensor<8xf32>
}

// Rounded to f32, the bound would compare otherwise with its own neighbours.
// CHECK-LABEL: @a_comparison_with_f64_does_not_narrow
// CHECK:       {npu.device = "cpu"}
// CHECK:       arith.cmpf olt, %{{.*}} : f64
func.func @a_comparison_with_f64_does_not_narrow(%x: tensor<8xf32>, %s: f64) -> tensor<8xf32> {
  %y = linalg.map ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) (%a: f32, %old: f32) {
    %wide = arith.extf %a : f32 to f64
    // expected-remark @+1 {{lacks f64 for 'arith.cmpf'}}
    %below = arith.cmpf olt, %wide, %s : f64
    %number = arith.uitofp %below : i1 to f32
    linalg.yield %number : f32
  }
  return %y : tensor<8xf32>
}

// CHECK-LABEL: @small_scalars_travel_widened
// CHECK:       %[[WIDE:.*]] = arith.extsi %arg1 : i8 to i32
// CHECK:       linalg.generic
// CHECK:       arith.trunci %[[WIDE]] : i32 to i8
func.func @small_scalars_travel_widened(%x: tensor<8xi8>, %s: i8) -> tensor<8xi8> {
  %y = npu.add %x, %s : (tensor<8xi8>, i8) -> tensor<8xi8>
  return %y : tensor<8xi8>
}

// CHECK-LABEL: @a_device_scalar_stays_a_buffer
// CHECK-NOT:   npu.item
// CHECK:       ins(%arg0, %arg1 : tensor<8xf32>, tensor<f32>)
func.func @a_device_scalar_stays_a_buffer(%x: tensor<8xf32>, %s: tensor<f32> {npu.device = "npu"})
    -> tensor<8xf32> {
  %y = npu.mul %x, %s : (tensor<8xf32>, tensor<f32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK-LABEL: @host_neighbours_share_their_copies
// CHECK:       npu.to_host
// CHECK-NOT:   npu.to_
// CHECK:       npu.to_device
// CHECK-NEXT:  return
func.func @host_neighbours_share_their_copies(%x: tensor<8xf64>) -> tensor<8xf64> {
  // expected-remark @+1 {{'arith.mulf' runs on the host}}
  %square = arith.mulf %x, %x : tensor<8xf64>
  // expected-remark @+1 {{'arith.addf' runs on the host}}
  %y = arith.addf %square, %x : tensor<8xf64>
  return %y : tensor<8xf64>
}

// CHECK-LABEL: @a_0d_fill_is_a_number
// CHECK-NOT:   {{npu.item|tensor<f64>}}
// CHECK:       arith.constant 6.000000e+00 : f32
func.func @a_0d_fill_is_a_number(%x: tensor<8xf32>) -> tensor<8xf32> {
  %six = arith.constant 6.0 : f64
  %empty = tensor.empty() : tensor<f64>
  %filled = linalg.fill ins(%six : f64) outs(%empty : tensor<f64>) -> tensor<f64>
  %y = npu.minimum %x, %filled : (tensor<8xf32>, tensor<f64>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK-LABEL: @a_number_folds_once_it_is_on_the_host
// CHECK-NEXT:  arith.constant dense<2.000000e+00> : tensor<f64>
// CHECK-NEXT:  npu.to_device
func.func @a_number_folds_once_it_is_on_the_host() -> tensor<f64> {
  %two = arith.constant 2.0 : f64
  // expected-remark @+1 {{'npu.full' runs on the host}}
  %y = npu.full %two {npu.device = "npu"} : (f64) -> tensor<f64>
  return %y : tensor<f64>
}

// CHECK-LABEL: @legal_work_is_left_alone
// CHECK-NEXT:  linalg.add
func.func @legal_work_is_left_alone(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = linalg.add ins(%x, %x : tensor<8xf32>, tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
