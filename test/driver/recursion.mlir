// Recursion that the stack cannot hold is an error with a place.
// RUN: npu-run %s --input '10 : i64' --check | FileCheck %s
// CHECK: 1013 : i64
// RUN: not npu-run %s --input '1000000000000 : i64' 2>&1 | FileCheck %s --check-prefix=DEEP

func.func @count(%n: i64) -> i64 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %done = arith.cmpi eq, %n, %zero : i64
  %total = scf.if %done -> i64 {
    scf.yield %zero : i64
  } else {
    %less = arith.subi %n, %one : i64
    // DEEP: recursion.mlir:[[#@LINE+1]]:{{[0-9]+}}: error: calls nest deeper than the stack allows
    %below = func.call @count(%less) : (i64) -> i64
    %twice = arith.shli %below, %one : i64
    %sum = arith.addi %twice, %less : i64
    scf.yield %sum : i64
  }
  return %total : i64
}
