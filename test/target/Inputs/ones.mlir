func.func @ones() -> tensor<SHAPExf32> {
  %one = arith.constant 1.0 : f64
  %y = npu.full %one : (f64) -> tensor<SHAPExf32>
  return %y : tensor<SHAPExf32>
}
