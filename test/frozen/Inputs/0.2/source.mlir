func.func @main(%x: tensor<?x4xbf16>, %scale: tensor<f64>) -> (tensor<?x4xbf16>, tensor<?xi64>) {
  %scaled = npu.mul %x, %scale : (tensor<?x4xbf16>, tensor<f64>) -> tensor<?x4xbf16>
  %mean = npu.mean %scaled {axes = array<i64: 1>} : (tensor<?x4xbf16>) -> tensor<?x1xbf16>
  %y = npu.sub %scaled, %mean : (tensor<?x4xbf16>, tensor<?x1xbf16>) -> tensor<?x4xbf16>
  %at = npu.argmax %y {axes = array<i64: 1>} : (tensor<?x4xbf16>) -> tensor<?xi64>
  return %y, %at : tensor<?x4xbf16>, tensor<?xi64>
}
