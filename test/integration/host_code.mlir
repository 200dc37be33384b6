// Scalar code that stock MLIR lowers gives the values of kernels, where LLVM alone has none or
// upstream a poor one. A branch makes each function go through stock lowering.
// DEFINE: %{run} = npu-run %s --entry
// RUN: %{run} divide --input '-2147483648 : i32' --input '-1 : i32' > %t
// CHECK:      -2147483648 : i32
// CHECK-NEXT: 0 : i32
// CHECK-NEXT: -2147483648 : i32
// CHECK-NEXT: -2147483648 : i32
// RUN: %{run} divide --input '-7 : i32' --input '2 : i32' >> %t
// CHECK-NEXT: -3 : i32
// CHECK-NEXT: -1 : i32
// CHECK-NEXT: -4 : i32
// CHECK-NEXT: -3 : i32
// RUN: %{run} shift --input '-8 : i32' --input '33 : i32' >> %t
// CHECK-NEXT: {{^}}0 : i32
// CHECK-NEXT: {{^}}0 : i32
// CHECK-NEXT: -1 : i32
// RUN: %{run} cast --input '1.0e19 : f64' >> %t
// CHECK-NEXT: {{^}}0 : i8
// CHECK-NEXT: -9223372036854775808 : i64
// CHECK-NEXT: -8446744073709551616 : i64
// RUN: %{run} near_zero --input '1.0e-10 : f32' >> %t
// RUN: env NPU_MLIR_OPTIMISE_HOST=0 %{run} near_zero --input '1.0e-10 : f32' >> %t
// CHECK-COUNT-4: 1.0e-10 : f32
// RUN: %{run} at_the_origin --input 'dense<5> : tensor<2xi32>' --check >> %t
// CHECK-NEXT: dense<[0.0, 0.0]> : tensor<2xf32>
// CHECK-NEXT: 3.1415927 : f32
// RUN: %{run} view_nothing --input 'dense<> : tensor<3x0xf32>' --input '0 : index' --check >> %t
// CHECK-NEXT: dense<> : tensor<0xf32>
// CHECK-NEXT: dense<> : tensor<1x0xf32>
// RUN: %{run} beside_other_symbols --input '3 : i32' >> %t
// CHECK-NEXT: 6 : i32
// RUN: FileCheck %s < %t

func.func @divide(%a: i32, %b: i32) -> (i32, i32, i32, i32) {
  cf.br ^body
^body:
  %quotient = arith.divsi %a, %b : i32
  %rest = arith.remsi %a, %b : i32
  %floor = arith.floordivsi %a, %b : i32
  %ceiling = arith.ceildivsi %a, %b : i32
  return %quotient, %rest, %floor, %ceiling : i32, i32, i32, i32
}

func.func @shift(%a: i32, %b: i32) -> (i32, i32, i32) {
  cf.br ^body
^body:
  %left = arith.shli %a, %b : i32
  %logical = arith.shrui %a, %b : i32
  %arithmetic = arith.shrsi %a, %b : i32
  return %left, %logical, %arithmetic : i32, i32, i32
}

func.func @cast(%a: f64) -> (i8, i64, i64) {
  cf.br ^body
^body:
  %narrow = arith.fptosi %a : f64 to i8
  %signed = arith.fptosi %a : f64 to i64
  %unsigned = arith.fptoui %a : f64 to i64
  return %narrow, %signed, %unsigned : i8, i64, i64
}

func.func @near_zero(%a: f32) -> (f32, f32) {
  cf.br ^body
^body:
  %grown = math.expm1 %a : f32
  %logarithm = math.log1p %a : f32
  return %grown, %logarithm : f32, f32
}

// Upstream's canonicalization would find the zeros, in a kernel and outside, and fold to NaN.
func.func @at_the_origin(%a: tensor<2xi32>) -> (tensor<2xf32>, f32) {
  cf.br ^body
^body:
  %same = arith.maxsi %a, %a : tensor<2xi32>
  %none = arith.xori %a, %same : tensor<2xi32>
  %zeros = arith.sitofp %none : tensor<2xi32> to tensor<2xf32>
  %angles = math.atan2 %zeros, %zeros : tensor<2xf32>
  %zero = arith.constant 0.0 : f32
  %negative_zero = arith.constant -0.0 : f32
  %angle = math.atan2 %zero, %negative_zero : f32
  return %angles, %angle : tensor<2xf32>, f32
}

func.func @view_nothing(%x: tensor<?x0xf32>, %size: index) -> (tensor<?xf32>, tensor<1x?xf32>) {
  cf.br ^body
^body:
  %any = tensor.cast %x : tensor<?x0xf32> to tensor<?x?xf32>
  %y = tensor.collapse_shape %any [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
  %row = tensor.extract_slice %any[0, 0] [1, %size] [1, 1] : tensor<?x?xf32> to tensor<1x?xf32>
  return %y, %row : tensor<?xf32>, tensor<1x?xf32>
}

// What the entry does not use is dropped, whatever it is.
!v = tensor<2xf32>
module {
  func.func @in_a_module(%a: !v) -> !v {
    %y = arith.addf %a, %a : !v
    return %y : !v
  }
}

ml_program.func @of_another_dialect(%a: !v) -> !v {
  %y = arith.addf %a, %a : !v
  ml_program.return %y : !v
}

func.func private @npu_entry(%a: i32) -> i32 {
  %y = arith.addi %a, %a : i32
  return %y : i32
}

func.func @beside_other_symbols(%a: i32) -> i32 {
  %y = call @npu_entry(%a) : (i32) -> i32
  return %y : i32
}
