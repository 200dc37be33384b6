// x.zero_() asks for a tensor of a size known only at run time. The kernel writes straight into x,
// at any size, and nothing is allocated.
func.func @zero(%x: memref<?xf32>) {
  %first = arith.constant 0 : index
  %size = memref.dim %x, %first : memref<?xf32>
  %zero = arith.constant 0.0 : f64
  %zeros = npu.full %zero, %size : (f64, index) -> tensor<?xf32>
  bufferization.materialize_in_destination %zeros in writable %x : (tensor<?xf32>, memref<?xf32>) -> ()
  return
}
