// A dense layer with a scaled residual: all that follows the matmul becomes one kernel.
!rows = tensor<?x64xf32>

func.func @layer(%x: !rows, %weights: tensor<64x64xf32>, %bias: tensor<64xf32>, %scale: f64) -> !rows {
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %count = tensor.dim %x, %first : !rows
  %zeros = npu.full %zero, %count : (f32, index) -> !rows
  %product = linalg.matmul ins(%x, %weights : !rows, tensor<64x64xf32>) outs(%zeros : !rows) -> !rows
  %biased = npu.add %product, %bias : (!rows, tensor<64xf32>) -> !rows
  %active = npu.tanh %biased : (!rows) -> !rows
  %scaled = npu.mul %active, %scale : (!rows, f64) -> !rows
  %y = arith.addf %x, %scaled : !rows
  return %y : !rows
}
