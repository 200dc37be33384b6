// RUN: %opt %s --npu-promote-types --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @tensors_are_converted
// CHECK:       %[[FLOAT:.*]] = npu.convert_element_type %arg0 : (tensor<4xi64>) -> tensor<4xf16>
// CHECK:       npu.add %[[FLOAT]], %arg1
func.func @tensors_are_converted(%i: tensor<4xi64>, %h: tensor<4xf16>) -> tensor<4xf16> {
  %y = npu.add %i, %h : (tensor<4xi64>, tensor<4xf16>) -> tensor<4xf16>
  return %y : tensor<4xf16>
}

// CHECK-LABEL: @casts_and_factories_keep_their_type
// CHECK-NEXT:  npu.full %arg0 : (f32) -> tensor<4xf64>
// CHECK-NEXT:  npu.convert_element_type %{{.*}} -> tensor<4xi8>
func.func @casts_and_factories_keep_their_type(%s: f32) -> tensor<4xi8> {
  %filled = npu.full %s : (f32) -> tensor<4xf64>
  %y = npu.convert_element_type %filled : (tensor<4xf64>) -> tensor<4xi8>
  return %y : tensor<4xi8>
}

// CHECK-LABEL: @graph_users_follow(%arg0: tensor<4xi32>) -> tensor<4xf32>
func.func @graph_users_follow(%i: tensor<4xi32>) -> tensor<4xi32> {
  // expected-warning @+1 {{'npu.div' is declared to give i32, but promotion gives f32}}
  %ratio = npu.div %i, %i : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  // expected-warning @+1 {{'npu.neg' is declared to give i32, but promotion gives f32}}
  %y = npu.neg %ratio : (tensor<4xi32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}

// CHECK-LABEL: @callers_get_their_type_back(%arg0: tensor<4xi32>) -> tensor<4xi32>
// CHECK:       %[[NEW:.*]] = call @graph_users_follow(%arg0) : (tensor<4xi32>) -> tensor<4xf32>
// CHECK:       npu.convert_element_type %[[NEW]] : (tensor<4xf32>) -> tensor<4xi32>
func.func @callers_get_their_type_back(%i: tensor<4xi32>) -> tensor<4xi32> {
  %y = call @graph_users_follow(%i) : (tensor<4xi32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}

// CHECK-LABEL: @other_dialects_get_their_type_back
// CHECK:       %[[BACK:.*]] = npu.convert_element_type %{{.*}} : (tensor<4xf32>) -> tensor<4xf64>
// CHECK:       math.exp %[[BACK]]
func.func @other_dialects_get_their_type_back(%x: tensor<4xf32>, %s: f64) -> tensor<4xf64> {
  // expected-warning @+1 {{promotion gives f32}}
  %scaled = npu.mul %x, %s : (tensor<4xf32>, f64) -> tensor<4xf64>
  %y = math.exp %scaled : tensor<4xf64>
  return %y : tensor<4xf64>
}

// -----

module attributes {npu.default_dtype = f64} {
  // CHECK-LABEL: @default_dtype(%arg0: tensor<4xi32>, %arg1: f32) -> tensor<4xf64>
  func.func @default_dtype(%i: tensor<4xi32>, %s: f32) -> tensor<4xf64> {
    %y = npu.mul %i, %s : (tensor<4xi32>, f32) -> tensor<4xf64>
    return %y : tensor<4xf64>
  }
}
