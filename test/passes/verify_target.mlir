// RUN: %opt %s --npu-verify-target=target=%S/../Inputs/small.yaml --split-input-file \
// RUN:   --verify-diagnostics

npu.kernel @k(%a: memref<4xf32>, %b: memref<4xf32>) tile 32 blocks 1 {
  linalg.negf ins(%a : memref<4xf32>) outs(%b : memref<4xf32>)
}

// -----

// expected-error @+1 {{kernel argument 0 is f64, which small lacks; run --npu-legalize-scalars first}}
npu.kernel @k(%s: f64, %a: memref<4xf32>) tile 32 blocks 1 {
  linalg.negf ins(%a : memref<4xf32>) outs(%a : memref<4xf32>)
}

// -----

// expected-error @+1 {{kernel argument 0 is a scalar of type f16, which small cannot pass}}
npu.kernel @k(%s: f16, %a: memref<4xf32>) tile 32 blocks 1 {
  linalg.negf ins(%a : memref<4xf32>) outs(%a : memref<4xf32>)
}

// -----

npu.kernel @k(%a: memref<4xf32>) tile 32 blocks 1 {
  // expected-error @+1 {{the kernel needs 'math.tan' on f32, which small lacks}}
  linalg.map { math.tan } ins(%a : memref<4xf32>) outs(%a : memref<4xf32>)
}

// -----

npu.kernel @k(%a: memref<4xf32>) tile 32 blocks 1 {
  %folds = arith.constant 1.0 : f64
  // expected-error @+1 {{the kernel needs f64, which small lacks}}
  linalg.map outs(%a : memref<4xf32>) (%old: f32) {
    %one = arith.truncf %folds : f64 to f32
    linalg.yield %one : f32
  }
}

// -----

// expected-error @+1 {{the kernel has 5 arguments and 1 sizes, but small takes 5}}
npu.kernel @k(%a: memref<4xf32>, %b: f32, %c: f32, %d: f32, %e: f32) tile 32 blocks 1 {
  linalg.negf ins(%a : memref<4xf32>) outs(%a : memref<4xf32>)
}

// -----

// expected-error @+1 {{the kernel has 5 blocks, but small takes 4}}
npu.kernel @k(%a: memref<4xf32>) tile 32 blocks 5 {
  linalg.negf ins(%a : memref<4xf32>) outs(%a : memref<4xf32>)
}

// -----

// expected-error @+1 {{a tile of 33 elements breaks the alignment of 32 bytes}}
npu.kernel @k(%a: memref<4xf32>) tile 33 blocks 1 {
  linalg.negf ins(%a : memref<4xf32>) outs(%a : memref<4xf32>)
}

// -----

// expected-error @+1 {{a tile of 1024 elements overflows the 4096 bytes of local memory}}
npu.kernel @k(%a: memref<4xf32>) tile 1024 blocks 1 {
  linalg.negf ins(%a : memref<4xf32>) outs(%a : memref<4xf32>)
}

// -----

// expected-error @+1 {{the kernel's body is not one linalg.generic on its arguments}}
npu.kernel @k(%a: memref<4xf32>) tile 32 blocks 1 {
  linalg.negf ins(%a : memref<4xf32>) outs(%a : memref<4xf32>)
  linalg.negf ins(%a : memref<4xf32>) outs(%a : memref<4xf32>)
}

// -----

npu.kernel @k(%a: memref<4xf32>, %b: memref<4xf32>) tile 32 blocks 1 {
  linalg.negf ins(%a : memref<4xf32>) outs(%b : memref<4xf32>)
}
func.func @f(%a: tensor<4xf32> {npu.device = "cpu"}, %b: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{mixes a host tensor of rank 1}}
  %y = npu.launch @k ins(%a : tensor<4xf32>) outs(%b : tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

npu.kernel @k(%a: memref<f32>, %b: memref<f32>) tile 32 blocks 1 {
  linalg.negf ins(%a : memref<f32>) outs(%b : memref<f32>)
}
func.func @f(%a: tensor<f32>, %b: tensor<f32> {npu.device = "npu"}) -> tensor<f32> {
  // expected-error @+1 {{launch operand 0 is a host tensor, which the device cannot read}}
  %y = npu.launch @k ins(%a : tensor<f32>) outs(%b : tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

func.func @f(%a: tensor<4xf16>) -> tensor<4xf16> {
  // expected-error @+1 {{'arith.divf' needs 'arith.divf' on f16, which small lacks}}
  %y = arith.divf %a, %a : tensor<4xf16>
  return %y : tensor<4xf16>
}

// -----

npu.kernel @k(%a: memref<4xf32>, %b: memref<4xf32>) tile 32 blocks 1 {
  linalg.negf ins(%b : memref<4xf32>) outs(%a : memref<4xf32>)
}
func.func @f(%a: memref<4xf32>, %b: memref<4xf32>) {
  // expected-error @+1 {{the kernel writes operand 0, which is not a destination}}
  npu.launch @k ins(%a : memref<4xf32>) outs(%b : memref<4xf32>)
  return
}

// -----

// expected-error @+1 {{the kernel's body must read and write only its arguments}}
npu.kernel @k(%b: memref<2xf32>) tile 32 blocks 1 {
  %table = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  linalg.map outs(%b : memref<2xf32>) (%old: f32) {
    %position = linalg.index 0 : index
    %element = tensor.extract %table[%position] : tensor<2xf32>
    linalg.yield %element : f32
  }
}
