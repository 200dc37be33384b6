// Code that stock MLIR lowers reports what would crash it. A branch sends a function that way.
// DEFINE: %{run} = not npu-run %s --seed 1 --entry
// RUN: %{run} divide --input '0 : i32' 2> %t
// CHECK: host_errors.mlir:{{.*}} error: integer division by zero
// RUN: %{run} element --input '4 : index' 2>> %t
// RUN: %{run} element --input '-1 : index' 2>> %t
// CHECK-COUNT-2: host_errors.mlir:{{.*}} error: index out of range
// RUN: %{run} slice --input '2 : index' 2>> %t
// RUN: %{run} slice --input '-1 : index' 2>> %t
// RUN: %{run} insert --input '3 : index' 2>> %t
// CHECK-COUNT-3: host_errors.mlir:{{.*}} error: a slice is out of range
// RUN: npu-run %s --seed 1 --entry slice --input '1 : index' --check -o /dev/null
// RUN: npu-run %s --seed 1 --entry insert --input '2 : index' --check -o /dev/null
// RUN: %{run} allocate --input '-3 : index' 2>> %t
// CHECK: error: cannot allocate a tensor with a negative size
// RUN: %{run} allocate --input '4611686018427387904 : index' 2>> %t
// CHECK: error: the size of this allocation overflows 64 bits
// RUN: %{run} allocate --input '1729382256910270464 : index' 2>> %t
// CHECK: error: out of memory
// RUN: %{run} copy --input 'dense<1.0> : tensor<2xf32>' --input 'dense<1.0> : tensor<3xf32>' 2>> %t
// CHECK: error: the tensor and its destination differ in size
// RUN: %{run} copy_of_wide_elements 2>> %t
// CHECK: error: cannot copy a strided memref of this type or rank
// RUN: %{run} short_resource 2>> %t
// CHECK: error: raw data size does not match
// CHECK: error: stock MLIR cannot lower this function to machine code
// RUN: %{run} wild_load --input '1152921504606846976 : index' 2>> %t
// CHECK: error: the program crashed; check its own indices
// RUN: FileCheck %s < %t

!v = tensor<4xf32>
!pair = tensor<2xf32>

func.func @divide(%a: i32) -> i32 {
  cf.br ^body
^body:
  %y = arith.remui %a, %a : i32
  return %y : i32
}

func.func @element(%at: index, %x: !v) -> f32 {
  cf.br ^body
^body:
  %y = tensor.extract %x[%at] : !v
  return %y : f32
}

func.func @slice(%at: index, %x: !v) -> !pair {
  cf.br ^body
^body:
  %y = tensor.extract_slice %x[%at] [2] [2] : !v to !pair
  return %y : !pair
}

func.func @insert(%at: index, %part: !pair, %x: !v) -> !v {
  cf.br ^body
^body:
  %y = tensor.insert_slice %part into %x[%at] [2] [1] : !pair into !v
  return %y : !v
}

func.func @allocate(%size: index, %value: f32) -> tensor<?xf32> {
  cf.br ^body
^body:
  %y = npu.full %value, %size : (f32, index) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

!strided = memref<?xf32, strided<[2]>>
func.func @copy(%from: !strided, %to: !strided) {
  cf.br ^body
^body:
  memref.copy %from, %to : !strided to !strided
  return
}

func.func @copy_of_wide_elements(%value: i64) -> i64 {
  %zero = arith.constant 0 : index
  %from = memref.alloca() : memref<2xi128>
  %whole = memref.alloca() : memref<4xi128>
  %to = memref.subview %whole[0] [2] [2] : memref<4xi128> to memref<2xi128, strided<[2]>>
  memref.copy %from, %to : memref<2xi128> to memref<2xi128, strided<[2]>>
  %wide = memref.load %whole[%zero] : memref<4xi128>
  %y = arith.trunci %wide : i128 to i64
  return %y : i64
}

func.func @short_resource() -> tensor<100000xf32> {
  %y = arith.constant dense_resource<one_element> : tensor<100000xf32>
  return %y : tensor<100000xf32>
}

func.func @wild_load(%at: index, %x: memref<4xf32>) -> f32 {
  cf.br ^body
^body:
  %y = memref.load %x[%at] : memref<4xf32>
  return %y : f32
}

{-# dialect_resources: { builtin: { one_element: "0x040000000000803F" } } #-}
