func.func @main(%x: tensor<?xbf16>, %scale: tensor<f64>, %count: memref<?xi32>) -> tensor<?xbf16> {
  %zero = arith.constant 0.0 : f64
  %scaled = npu.mul %x, %scale : (tensor<?xbf16>, tensor<f64>) -> tensor<?xbf16>
  %positive = npu.gt %scaled, %zero : (tensor<?xbf16>, f64) -> tensor<?xi1>
  %y = npu.where %positive, %scaled, %zero : (tensor<?xi1>, tensor<?xbf16>, f64) -> tensor<?xbf16>
  %old = bufferization.to_tensor %count restrict : memref<?xi32> to tensor<?xi32>
  %new = npu.add %old, %positive : (tensor<?xi32>, tensor<?xi1>) -> tensor<?xi32>
  bufferization.materialize_in_destination %new in writable %count : (tensor<?xi32>, memref<?xi32>) -> ()
  return %y : tensor<?xbf16>
}
