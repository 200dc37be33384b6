// Products run in our own code, in oneDNN, or in plain loops. Stock MLIR's own loops check each.
// RUN: %check_all %s
// RUN: env NPU_MLIR_CPU=x86-64-v2 %check_all %s
// RUN: env NPU_MLIR_CPU=x86-64-v2 NPU_MLIR_ONEDNN=0 %check_all %s

func.func @matmul(%a: tensor<?x33xf32>, %b: tensor<33x17xf32>, %c: tensor<?x17xf32>) -> tensor<?x17xf32> {
  %y = linalg.matmul ins(%a, %b : tensor<?x33xf32>, tensor<33x17xf32>) outs(%c : tensor<?x17xf32>) -> tensor<?x17xf32>
  return %y : tensor<?x17xf32>
}

func.func @all_transposed_halves(%a: tensor<3x9x5xbf16>, %b: tensor<7x9xf16>, %c: tensor<7x3x5xf32>) -> tensor<7x3x5xf32> {
  %y = linalg.contract indexing_maps = [affine_map<(b, m, n, k) -> (b, k, m)>, affine_map<(b, m, n, k) -> (n, k)>,
                                        affine_map<(b, m, n, k) -> (n, b, m)>]
      ins(%a, %b : tensor<3x9x5xbf16>, tensor<7x9xf16>) outs(%c : tensor<7x3x5xf32>) -> tensor<7x3x5xf32>
  return %y : tensor<7x3x5xf32>
}

func.func @batch_innermost(%a: tensor<4x6x3xf32>, %b: tensor<6x5x3xf32>, %c: tensor<4x5x3xf32>) -> tensor<4x5x3xf32> {
  %y = linalg.contract indexing_maps = [affine_map<(b, m, n, k) -> (m, k, b)>, affine_map<(b, m, n, k) -> (k, n, b)>,
                                        affine_map<(b, m, n, k) -> (m, n, b)>]
      ins(%a, %b : tensor<4x6x3xf32>, tensor<6x5x3xf32>) outs(%c : tensor<4x5x3xf32>) -> tensor<4x5x3xf32>
  return %y : tensor<4x5x3xf32>
}

!column = memref<6xf32, strided<[3]>>
func.func @strided(%a: memref<6x8xf32, strided<[1, 10]>>, %b: memref<8xf32, strided<[-2], offset: ?>>, %c: !column) {
  linalg.matvec ins(%a, %b : memref<6x8xf32, strided<[1, 10]>>, memref<8xf32, strided<[-2], offset: ?>>) outs(%c : !column)
  return
}

func.func @nothing_to_sum(%a: tensor<2x0xf32>, %b: tensor<0x3xf32>, %c: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %y = linalg.matmul ins(%a, %b : tensor<2x0xf32>, tensor<0x3xf32>) outs(%c : tensor<2x3xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

func.func @channels_first(%x: tensor<2x3x12x11xf32>, %w: tensor<4x3x3x2xf32>, %c: tensor<2x4x5x8xf32>) -> tensor<2x4x5x8xf32> {
  %y = linalg.conv_2d_nchw_fchw {strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 3]> : tensor<2xi64>}
      ins(%x, %w : tensor<2x3x12x11xf32>, tensor<4x3x3x2xf32>) outs(%c : tensor<2x4x5x8xf32>) -> tensor<2x4x5x8xf32>
  return %y : tensor<2x4x5x8xf32>
}

func.func @channels_last(%x: tensor<2x7x7x3xf32>, %w: tensor<3x3x3x4xf32>, %c: tensor<2x5x5x4xf32>) -> tensor<2x5x5x4xf32> {
  %y = linalg.conv_2d_nhwc_hwcf ins(%x, %w : tensor<2x7x7x3xf32>, tensor<3x3x3x4xf32>) outs(%c : tensor<2x5x5x4xf32>) -> tensor<2x5x5x4xf32>
  return %y : tensor<2x5x5x4xf32>
}

func.func @depthwise(%x: tensor<2x7x7x3xf32>, %w: tensor<3x3x3xf32>, %c: tensor<2x5x5x3xf32>) -> tensor<2x5x5x3xf32> {
  %y = linalg.depthwise_conv_2d_nhwc_hwc ins(%x, %w : tensor<2x7x7x3xf32>, tensor<3x3x3xf32>) outs(%c : tensor<2x5x5x3xf32>) -> tensor<2x5x5x3xf32>
  return %y : tensor<2x5x5x3xf32>
}

// One channel in and out: the windows overlap, though each operand looks like a matrix.
func.func @one_channel(%x: tensor<40xf32>, %w: tensor<5xf32>, %c: tensor<36xf32>) -> tensor<36xf32> {
  %y = linalg.conv_1d ins(%x, %w : tensor<40xf32>, tensor<5xf32>) outs(%c : tensor<36xf32>) -> tensor<36xf32>
  return %y : tensor<36xf32>
}
