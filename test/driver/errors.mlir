// Bad input gets an error and the exit status 1, and leaves an old output file as it was.
// RUN: echo old > %t.out
// DEFINE: %{run} = not npu-run %s -o %t.out
// DEFINE: %{two} = --input 'dense<1.0> : tensor<2xf32>'
// RUN: %{run} 2> %t
// CHECK: error: the module has 5 public functions; choose an entry from 'add', 'divide'
// RUN: %{run} --entry missing 2>> %t
// CHECK: error: no function is named 'missing'
// RUN: %{run} --entry add %{two} 2>> %t
// CHECK: error: the function takes 2 arguments, but --input gives 1; add --seed N
// RUN: %{run} --entry add %{two} --input '[1, 2' 2>> %t
// CHECK: error: --input 2 is not a literal such as
// RUN: %{run} --entry add %{two} --input 'dense<1> : tensor<2xi32>' 2>> %t
// CHECK: error: argument 1 must be f32, not i32
// RUN: %{run} --entry add %{two} --input 'dense<1.0> : tensor<1xf32>' 2>> %t
// CHECK: errors.mlir:[[#@LINE+28]]:{{[0-9]+}}: error: operand sizes differ, and a `?` dimension never broadcasts
// RUN: %{run} --entry divide --input 'dense<[1, 0]> : tensor<2xi32>' 2>> %t
// CHECK: errors.mlir:{{.*}} error: {{.*}}division by zero
// RUN: %{run} --entry fill --input '300 : i64' --input '2 : index' 2>> %t
// CHECK: error: value cannot be converted to i8 without overflow
// RUN: %{run} --entry fill --input '1 : i64' --input '-2 : index' 2>> %t
// CHECK: error: cannot allocate a tensor: a size is negative
// RUN: %{run} --entry fill --input 'dense<1> : tensor<i64>' --seed 1 2>> %t
// CHECK: error: --input 1 must be a scalar of type i64, not a tensor
// RUN: %{run} --entry reshape %{two} --input 'dense<3> : tensor<2xi64>' 2>> %t
// CHECK: error: a reshape must keep the number of elements
// RUN: %{run} --entry external --seed 1 2>> %t
// CHECK: error: cannot run a call to 'elsewhere', which has no body
// RUN: %{run} --seed many 2>> %t
// CHECK: error: --seed takes a whole number, not 'many'
// RUN: %{run} --entry add --seed 1 --target tpu 2>> %t
// CHECK: error: unknown target 'tpu'; the targets are {{.*}}ascend910b4, cpu, cuda
// RUN: not npu-run %t.missing 2>> %t
// CHECK: error: cannot read '{{.*}}missing': No such file or directory
// RUN: not npu-opt %s --npu-pipeline=target=tpu -o %t.out 2>> %t
// CHECK: error: unknown target 'tpu'
// RUN: head -c -40 %s | not npu-opt -o %t.out 2>> %t
// CHECK: <stdin>:{{[0-9]+}}:{{[0-9]+}}: error:
// RUN: FileCheck %s < %t
// RUN: echo old | diff %t.out -

!v = tensor<?xf32>
func.func @add(%a: !v, %b: !v) -> !v {
  %y = npu.add %a, %b : (!v, !v) -> !v
  return %y : !v
}

func.func @divide(%a: tensor<2xi32>) -> tensor<2xi32> {
  %y = arith.divsi %a, %a : tensor<2xi32>
  return %y : tensor<2xi32>
}

func.func @fill(%value: i64, %size: index) -> tensor<?xi8> {
  %y = npu.full %value, %size : (i64, index) -> tensor<?xi8>
  return %y : tensor<?xi8>
}

func.func @reshape(%a: !v, %sizes: tensor<2xi64>) -> tensor<?x?xf32> {
  %y = tensor.reshape %a(%sizes) : (!v, tensor<2xi64>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

func.func private @elsewhere()

func.func @external() {
  call @elsewhere() : () -> ()
  return
}
