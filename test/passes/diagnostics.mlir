// RUN: %opt %s --npu-pipeline --split-input-file --verify-diagnostics

func.func @f(%a: tensor<4xf32> {npu.device = "cpu"}, %b: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{mixes a host tensor of rank 1 (operand 0) with device tensors}}
  %y = npu.add %a, %b : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @f(%a: tensor<4xui32>, %b: tensor<4xi8>) -> tensor<4xi64> {
  // expected-error @+1 {{mixes ui16, ui32 or ui64 with another integer type}}
  %y = npu.add %a, %b : (tensor<4xui32>, tensor<4xi8>) -> tensor<4xi64>
  return %y : tensor<4xi64>
}

// -----

func.func @f(%a: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{'npu.bitwise_not' is not defined for f32}}
  %y = npu.bitwise_not %a : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @f(%a: tensor<4xi32>, %s: f64) -> tensor<4xi32> {
  // expected-error @+1 {{computes in i32, so operand 2 must not be a float}}
  %y = npu.add %a, %a, %s : (tensor<4xi32>, tensor<4xi32>, f64) -> tensor<4xi32>
  return %y : tensor<4xi32>
}

// -----

func.func @f(%a: tensor<4xf32>, %b: tensor<3xf32>) -> tensor<?xf32> {
  %p = tensor.cast %a : tensor<4xf32> to tensor<?xf32>
  %q = tensor.cast %b : tensor<3xf32> to tensor<?xf32>
  // expected-error @+1 {{needs equal sizes, but gets}}
  %y = arith.addf %p, %q : tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @f() -> tensor<?xf32> {
  %n = arith.constant -1 : index
  // expected-error @+1 {{cannot allocate a tensor with a negative size}}
  %y = tensor.empty(%n) : tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @f() -> tensor<?x?xf32> {
  %n = arith.constant 4294967296 : index
  // expected-error @+1 {{the size of this allocation overflows 64 bits}}
  %y = tensor.empty(%n, %n) : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// -----

func.func @f(%a: tensor<4x4xf64>) -> tensor<4x4xf64> {
  // expected-remark @+1 {{'linalg.matmul' is left as it is, but ascend910b4 lacks f64}}
  %y = linalg.matmul ins(%a, %a : tensor<4x4xf64>, tensor<4x4xf64>)
      outs(%a : tensor<4x4xf64>) -> tensor<4x4xf64>
  return %y : tensor<4x4xf64>
}

// -----

func.func @f(%a: tensor<4xi32>) -> tensor<4xi32> {
  // expected-remark @+1 {{stays outside a kernel: it holds 'math.ctlz' in a form}}
  %y = linalg.map { math.ctlz } ins(%a : tensor<4xi32>) outs(%a : tensor<4xi32>)
  return %y : tensor<4xi32>
}

// -----

func.func @f(%a: tensor<4xi32>) -> tensor<4xi32> {
  // expected-remark @+1 {{stays outside a kernel: it is not an op that kernels hold}}
  %y = math.ctlz %a : tensor<4xi32>
  return %y : tensor<4xi32>
}

// -----

func.func @f(%a: tensor<4xi4>) -> tensor<4xi4> {
  // expected-remark @+1 {{stays outside a kernel: it has an operand of a type or rank}}
  %y = arith.addi %a, %a : tensor<4xi4>
  return %y : tensor<4xi4>
}

// -----

func.func @f(%a: tensor<4xf32>) -> tensor<4xf32> {
  // expected-remark @+1 {{stays outside a kernel: it has an indexing map that kernels do not take}}
  %y = linalg.generic {
    indexing_maps = [affine_map<(d) -> (d floordiv 2)>, affine_map<(d) -> (d)>],
    iterator_types = ["parallel"]
  } ins(%a : tensor<4xf32>) outs(%a : tensor<4xf32>) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}
