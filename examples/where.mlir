// where(c, 1.0, 0.0) from a front end that took Python's f64 for the result's type. It becomes f32.
func.func @pick(%c: tensor<3xi1>) -> tensor<3xf64> {
  %one = arith.constant 1.0 : f64
  %zero = arith.constant 0.0 : f64
  %y = npu.where %c, %one, %zero : (tensor<3xi1>, f64, f64) -> tensor<3xf64>
  return %y : tensor<3xf64>
}
