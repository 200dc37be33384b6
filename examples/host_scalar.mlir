// A host f64 scales a bf16 tensor on a chip with no f64. The cast moves to the host, and the kernel
// takes an f32.
func.func @scale(%x: tensor<?xbf16>, %factor: tensor<f64>) -> tensor<?xbf16> {
  %y = npu.mul %x, %factor : (tensor<?xbf16>, tensor<f64>) -> tensor<?xbf16>
  return %y : tensor<?xbf16>
}
