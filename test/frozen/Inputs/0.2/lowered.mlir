#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d0)>
module attributes {npu.target = {alignment = 32 : i64, attention_keys = 64 : i64, chip = "Ascend950PR_9579", cores = 56 : i64, element_types = ["i1", "i8", "i16", "i32", "i64", "ui8", "ui16", "ui32", "ui64", "f16", "bf16", "f32"], lacks = {math.ipowi = "all"}, local_memory = 253952 : i64, max_arguments = 128 : i64, max_blocks = 65535 : i64, name = "ascend-a5", product_rows = 1 : i64, scalar_types = ["i32", "i64", "f32"], workspace = {arith.divf = 4 : i64, arith.select = 4 : i64, broadcast = 2 : i64, linalg.index = 4 : i64, math.exp = 4 : i64, math.log = 4 : i64, npu.reduce = 10 : i64, strided_load = 4 : i64, strided_store = 4 : i64, tensor.extract = 12 : i64, transposed = 4 : i64}}} {
  func.func @main(%arg0: tensor<?x4xbf16>, %arg1: tensor<f64>) -> (tensor<?x4xbf16>, tensor<?xi64>) {
    %c0 = arith.constant 0 : index
    %dim = tensor.dim %arg0, %c0 : tensor<?x4xbf16>
    %0 = npu.item %arg1 : tensor<f64>
    %1 = arith.truncf %0 : f64 to f32
    %2 = npu.alloc(%dim) : tensor<?x4xbf16>
    %3 = npu.alloc(%dim) : tensor<?xi64>
    %4:2 = npu.launch @main_kernel_0 ins(%arg0, %1 : tensor<?x4xbf16>, f32) outs(%2, %3 : tensor<?x4xbf16>, tensor<?xi64>) -> tensor<?x4xbf16>, tensor<?xi64>
    return %4#0, %4#1 : tensor<?x4xbf16>, tensor<?xi64>
  }
  npu.kernel private @main_kernel_0(%arg0: memref<?x4xbf16>, %arg1: f32, %arg2: memref<?x4xbf16>, %arg3: memref<?xi64>) tile 4096 blocks 56 {
    npu.stages ?x4 reduced [1] maps [#map, #map, #map1] ins(%arg0 : memref<?x4xbf16>) outs(%arg2, %arg3 : memref<?x4xbf16>, memref<?xi64>) {
    ^bb0(%arg4: bf16, %arg5: bf16, %arg6: i64):
      %0 = arith.extf %arg4 : bf16 to f32
      %1 = arith.mulf %0, %arg1 : f32
      %2 = arith.truncf %1 : f32 to bf16
      %3 = arith.extf %2 : bf16 to f32
      %4 = npu.reduce "arith.addf" %3 : f32
      %cst = arith.constant 4.000000e+00 : f32
      %5 = arith.divf %4, %cst : f32
      %6 = arith.truncf %5 : f32 to bf16
      %7 = arith.extf %6 : bf16 to f32
      %8 = arith.subf %3, %7 : f32
      %9 = arith.truncf %8 : f32 to bf16
      %10 = arith.extf %9 : bf16 to f32
      %11 = npu.index 1
      %12 = arith.index_cast %11 : index to i32
      %c2147483647_i32 = arith.constant 2147483647 : i32
      %13 = npu.reduce "arith.maximumf" %10 : f32
      %14 = arith.cmpf oeq, %10, %13 : f32
      %15 = arith.cmpf une, %10, %10 : f32
      %16 = arith.ori %14, %15 : i1
      %17 = arith.select %16, %12, %c2147483647_i32 : i32
      %18 = npu.reduce "arith.minsi" %17 : i32
      %19 = arith.extsi %18 : i32 to i64
      npu.yield %9, %19 : bf16, i64
    }
  }
}

