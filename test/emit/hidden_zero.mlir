// 0 / 0 is NaN, however late LLVM finds that its operands are zero.
// RUN: env NPU_MLIR_CPU=x86-64-v3 npu-run %s --seed 1 --check -o /dev/null
// RUN: npu-run %s --seed 1 --check -o /dev/null

!v = tensor<64xf32>

func.func @f(%x: tensor<64xi32>, %y: !v) -> !v {
  %zeros = arith.constant dense<0.0> : !v
  %same = arith.maxsi %x, %x : tensor<64xi32>
  %none = arith.xori %x, %same : tensor<64xi32>
  %hidden = arith.sitofp %none : tensor<64xi32> to !v
  %nan = arith.divf %hidden, %hidden : !v
  %negative = arith.cmpf olt, %y, %zeros : !v
  %r = arith.select %negative, %nan, %zeros : tensor<64xi1>, !v
  return %r : !v
}
