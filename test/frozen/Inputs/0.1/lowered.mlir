#map = affine_map<(d0) -> (d0)>
module attributes {npu.target = {alignment = 32 : i64, chip = "Ascend950PR_9579", cores = 56 : i64, element_types = ["i1", "i8", "i16", "i32", "i64", "ui8", "f16", "bf16", "f32"], lacks = {math.ipowi = "all"}, local_memory = 253952 : i64, max_arguments = 128 : i64, max_blocks = 65535 : i64, name = "ascend-a5", scalar_types = ["i32", "i64", "f32"]}} {
  func.func @main(%arg0: tensor<?xbf16>, %arg1: tensor<f64>, %arg2: memref<?xi32>) -> tensor<?xbf16> {
    %c0 = arith.constant 0 : index
    %dim = memref.dim %arg2, %c0 : memref<?xi32>
    %c0_0 = arith.constant 0 : index
    %dim_1 = tensor.dim %arg0, %c0_0 : tensor<?xbf16>
    %0 = arith.cmpi eq, %dim, %dim_1 : index
    cf.assert %0, "operand sizes differ, and a `?` dimension never broadcasts"
    %1 = npu.item %arg1 : tensor<f64>
    %2 = arith.truncf %1 : f64 to f32
    %3 = bufferization.to_tensor %arg2 restrict : memref<?xi32> to tensor<?xi32>
    %4 = npu.alloc(%dim_1) : tensor<?xbf16>
    %5 = npu.launch @main_kernel_0 ins(%arg0, %2, %3 : tensor<?xbf16>, f32, tensor<?xi32>) outs(%4, %arg2 : tensor<?xbf16>, memref<?xi32>) -> tensor<?xbf16>
    return %5 : tensor<?xbf16>
  }
  npu.kernel private @main_kernel_0(%arg0: memref<?xbf16>, %arg1: f32, %arg2: memref<?xi32>, %arg3: memref<?xbf16>, %arg4: memref<?xi32>) tile 8192 blocks 56 {
    linalg.generic {indexing_maps = [#map, #map, #map, #map], iterator_types = ["parallel"]} ins(%arg0, %arg2 : memref<?xbf16>, memref<?xi32>) outs(%arg3, %arg4 : memref<?xbf16>, memref<?xi32>) {
    ^bb0(%in: bf16, %in_0: i32, %out: bf16, %out_1: i32):
      %0 = arith.extf %in : bf16 to f32
      %1 = arith.mulf %0, %arg1 : f32
      %2 = arith.truncf %1 : f32 to bf16
      %3 = arith.extf %2 : bf16 to f32
      %cst = arith.constant 0.000000e+00 : f32
      %4 = arith.cmpf ogt, %3, %cst : f32
      %5 = arith.select %4, %3, %cst : f32
      %6 = arith.truncf %5 : f32 to bf16
      %7 = arith.extui %4 : i1 to i32
      %8 = arith.addi %in_0, %7 : i32
      linalg.yield %6, %8 : bf16, i32
    }
  }
}

