func.func @f(%x: memref<4x8xf32>) -> memref<8x4xf32> attributes {npu.eager} {
  %turned = npu.view "permute" %x [1, 0] : memref<4x8xf32> to memref<8x4xf32>
  %a = npu.read %turned : memref<8x4xf32> to tensor<8x4xf32>
  %b = npu.neg %a : (tensor<8x4xf32>) -> tensor<8x4xf32>
  %c = npu.buffer %b order [1, 0] : tensor<8x4xf32> to memref<8x4xf32>
  %y = npu.call "aten.cumsum"(%c) {aliases = array<i64: -1>} : (memref<8x4xf32>) -> memref<8x4xf32>
  return %y : memref<8x4xf32>
}
