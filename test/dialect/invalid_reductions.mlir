// RUN: npu-opt %s --split-input-file --verify-diagnostics --npu-promote-types --npu-lower-to-upstream

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs `axes`: an array<i64> of rising numbers from 0 and below 2}}
  %y = npu.sum %x : (tensor<4x8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs `axes`}}
  %y = npu.sum %x {axes = array<i64: 1, 0>} : (tensor<4x8xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs `axes`}}
  %y = npu.sum %x {axes = array<i64: 64>} : (tensor<4x8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{without its `axes` or with size 1 in them}}
  %y = npu.sum %x {axes = array<i64: 1>} : (tensor<4x8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{must give its operand's shape}}
  %y = npu.softmax %x {axes = array<i64: 1>} : (tensor<4x8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{operand 0 must be a tensor}}
  %y = npu.sum %x {axes = array<i64>} : (f32) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{operand 1 must be a scalar}}
  %y = npu.var %x, %x {axes = array<i64: 1>} : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x?xf32>) {
  // expected-error @+1 {{only the first of its `axes` may be a `?` dimension}}
  %y = npu.argmax %x {axes = array<i64: 0, 1>} : (tensor<4x?xf32>) -> tensor<i64>
  return
}

// -----

func.func @f(%x: tensor<4xi32>) {
  // expected-error @+1 {{'npu.mean' is not defined for i32}}
  %y = npu.mean %x {axes = array<i64: 0>} : (tensor<4xi32>) -> tensor<i32>
  return
}

// -----

func.func @f(%x: tensor<4xf8E5M2>) {
  // expected-error @+1 {{'npu.neg' is not defined for fp8}}
  %y = npu.neg %x : (tensor<4xf8E5M2>) -> tensor<4xf8E5M2>
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %y: memref<4xf32>) {
  // expected-error @+1 {{dimension 1 of operand 0 differs from the extent of its axis}}
  npu.stages 4x9 reduced [1] maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>]
      ins(%x : memref<4x8xf32>) outs(%y : memref<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    %r = npu.reduce "arith.addf" %a : f32
    npu.yield %r : f32
  }
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %y: memref<4xf32>) {
  // expected-error @+1 {{needs a map, and an argument of its body, for each of its 2 operands}}
  npu.stages 4x8 reduced [1] maps [affine_map<(i, j) -> (i, j)>]
      ins(%x : memref<4x8xf32>) outs(%y : memref<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    %r = npu.reduce "arith.addf" %a : f32
    npu.yield %r : f32
  }
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %y: memref<4xf32>) {
  // expected-error @+1 {{map 1 must lead from the axes to the dimensions of operand 1}}
  npu.stages 4x8 reduced [1] maps [affine_map<(i, j) -> (i, j)>, affine_map<(i) -> (i)>]
      ins(%x : memref<4x8xf32>) outs(%y : memref<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    %r = npu.reduce "arith.addf" %a : f32
    npu.yield %r : f32
  }
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %y: memref<4xf32>) {
  // expected-error @+1 {{argument 1 of its body must be an element of operand 1}}
  npu.stages 4x8 reduced [1] maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>]
      ins(%x : memref<4x8xf32>) outs(%y : memref<4xf32>) {
  ^bb0(%a: f32, %b: i32):
    %r = npu.reduce "arith.addf" %a : f32
    npu.yield %r : f32
  }
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %y: memref<4xf32>) {
  npu.stages 4x8 reduced [1] maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>]
      ins(%x : memref<4x8xf32>) outs(%y : memref<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    // expected-error @+1 {{needs an arith op on its type}}
    %r = npu.reduce "arith.addi" %a : f32
    npu.yield %r : f32
  }
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %y: memref<4xf32>) {
  npu.stages 4x8 reduced [1] maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>]
      ins(%x : memref<4x8xf32>) outs(%y : memref<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    // expected-error @+1 {{needs an arith op on its type}}
    %r = npu.reduce "" %a : f32
    npu.yield %r : f32
  }
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %y: memref<4xf32>) {
  npu.stages 4x8 reduced [1] maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>]
      ins(%x : memref<4x8xf32>) outs(%y : memref<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    // expected-error @+1 {{must name one of the 2 axes}}
    %r = npu.index 2
    npu.yield %b : f32
  }
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %y: memref<4xf32>) {
  // expected-error @+1 {{must end with an npu.yield of an element for each output}}
  npu.stages 4x8 reduced [1] maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>]
      ins(%x : memref<4x8xf32>) outs(%y : memref<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    %r = npu.reduce "arith.addf" %a : f32
    npu.yield %r, %r : f32, f32
  }
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %y: memref<4xf32>) {
  // expected-error @+1 {{yields a value that varies along a row for an output that does not}}
  npu.stages 4x8 reduced [1] maps [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>]
      ins(%x : memref<4x8xf32>) outs(%y : memref<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    %r = npu.reduce "arith.addf" %a : f32
    npu.yield %a : f32
  }
  return
}
