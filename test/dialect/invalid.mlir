// RUN: %opt %s --split-input-file --verify-diagnostics

func.func @f(%a: tensor<4xf32>, %b: tensor<3xf32>) {
  // expected-error @+1 {{cannot broadcast size 3 (operand 1, dimension 0) with size 4}}
  %y = npu.add %a, %b : (tensor<4xf32>, tensor<3xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @+1 {{gives rank 2, but its operands broadcast to rank 1}}
  %y = npu.neg %a : (tensor<4xf32>) -> tensor<1x4xf32>
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @+1 {{gives size 5 in dimension 0, but its operands broadcast to 4}}
  %y = npu.neg %a : (tensor<4xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @+1 {{takes 2 operands and an optional factor, not 1}}
  %y = npu.add %a : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @+1 {{takes 1 operands, not 2}}
  %y = npu.neg %a, %a : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4xcomplex<f32>>) {
  // expected-error @+1 {{takes scalars and tensors, and gives a tensor}}
  %y = npu.abs %a : (tensor<4xcomplex<f32>>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<*xf32>) {
  // expected-error @+1 {{of rank 16 at most}}
  %y = npu.abs %a : (tensor<*xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>) {
  // expected-error @+1 {{of rank 16 at most}}
  %y = npu.abs %a : (tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%s: f32) {
  // expected-error @+1 {{needs 1 size operands, one for each `?` dimension, but has 0}}
  %y = npu.full %s : (f32) -> tensor<?xf32>
  return
}

// -----

func.func @f(%s: f32) {
  // expected-error @+1 {{operand 1 is a size, so it must be an index}}
  %y = npu.full %s, %s : (f32, f32) -> tensor<?xf32>
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @+1 {{operand 0 must be a scalar or a 0-D tensor}}
  %y = npu.full %a : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%s: f32) {
  // expected-error @+1 {{must give a tensor of rank 1}}
  %y = npu.arange %s, %s : (f32, f32) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{'npu.alloc' needs 0 size operands}}
  %y = npu.alloc(%n) : tensor<4xf32>
  return
}

// -----

// expected-error @+1 {{argument 0 must be a number, or a memref of numbers}}
npu.kernel @k(%to: tensor<4xf32>) tile 32 blocks 1 {}

// -----

// expected-error @+1 {{attribute 'tile' failed to satisfy constraint}}
npu.kernel @k(%to: memref<4xf32>) tile 0 blocks 1 {}

// -----

func.func @f(%to: memref<4xf32>) {
  // expected-error @+1 {{does not name an npu.kernel}}
  npu.launch @f outs(%to : memref<4xf32>)
  return
}

// -----

npu.kernel @k(%to: memref<4xf32>) tile 32 blocks 1 {}
func.func @f(%s: f32, %to: memref<4xf32>) {
  // expected-error @+1 {{passes 2 operands to a kernel of 1}}
  npu.launch @k ins(%s : f32) outs(%to : memref<4xf32>)
  return
}

// -----

npu.kernel @k(%to: memref<4xf32>) tile 32 blocks 1 {}
func.func @f(%to: memref<?xf32>) {
  // expected-error @+1 {{operand 0 differs from the kernel's argument in type or shape}}
  npu.launch @k outs(%to : memref<?xf32>)
  return
}

// -----

npu.kernel @k(%to: memref<4xf32>) tile 32 blocks 1 {}
func.func @f(%to: tensor<4xf32>) {
  // expected-error @+1 {{must have a result of the same type for each tensor destination}}
  npu.launch @k outs(%to : tensor<4xf32>)
  return
}

// -----

npu.kernel @k(%to: memref<4xf32>) tile 32 blocks 1 {}
func.func @f(%to: memref<4xf32>) {
  // expected-error @+1 {{has more results than tensor destinations}}
  %y = npu.launch @k outs(%to : memref<4xf32>) -> tensor<4xf32>
  return
}

// -----

npu.kernel @k(%to: memref<4xf32>) tile 32 blocks 1 {}
func.func @f(%a: memref<4xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{must list its tensor destinations before its memrefs}}
  %y = npu.launch @k outs(%a, %b : memref<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// expected-error @+1 {{npu.device must be "cpu" or "npu"}}
func.func private @f(tensor<4xf32> {npu.device = "gpu"})

// -----

// expected-error @+1 {{names each dimension once}}
func.func private @f() -> (tensor<4x4xf32> {npu.order = array<i64: 1, 1>})

// -----

// expected-error @+1 {{npu.default_dtype must be f16, bf16, f32 or f64}}
module attributes {npu.default_dtype = i32} {}

// -----

// expected-error @+1 {{missing key 'element_types' in this target}}
module attributes {npu.target = {name = "half"}} {}

// -----

// expected-error @+1 {{npu.devise is not an attribute that the npu dialect knows here}}
module attributes {npu.devise = "cpu"} {}
