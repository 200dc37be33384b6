// An integer op whose operands cancel is folded, with all that follows from its zero.
// RUN: %opt %s --npu-fuse-pointwise | FileCheck %s --implicit-check-not=arith.divf
// RUN: %check_all %s

!ints = tensor<64xi32>
!flags = tensor<64xi1>
!v = tensor<64xf32>

// CHECK-LABEL: @nan_where_set
// CHECK:       arith.constant 0x{{[7F]}}FC00000 : f32
func.func @nan_where_set(%flags: !flags, %x: !ints) -> !v {
  %doubled = arith.addi %flags, %flags : !flags
  %flipped = arith.xori %x, %x : !ints
  %difference = arith.subi %x, %x : !ints
  %a = arith.uitofp %doubled : !flags to !v
  %b = arith.sitofp %flipped : !ints to !v
  %c = arith.sitofp %difference : !ints to !v
  %nan = arith.divf %a, %b : !v
  %y = arith.select %flags, %nan, %c : !flags, !v
  return %y : !v
}
