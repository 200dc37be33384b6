// RUN: %opt %s --allow-unregistered-dialect --npu-pipeline | FileCheck %s

!v = tensor<?xf32>

// CHECK-LABEL: @around_and_inside
// CHECK:       %[[BEFORE:.*]] = npu.launch
// CHECK:       %[[THEIRS:.*]] = "vendor.region"(%[[BEFORE]])
// CHECK:       npu.launch
// CHECK:       "vendor.yield"
// CHECK:       npu.launch @{{.*}} ins(%[[THEIRS]] : tensor<?xf32>) outs(%[[BEFORE]] :
// CHECK:       "vendor.unused"
func.func @around_and_inside(%x: !v) -> !v {
  %before = npu.neg %x : (!v) -> !v
  %theirs = "vendor.region"(%before) ({
  ^bb0(%inner: !v):
    %inside = npu.abs %inner : (!v) -> !v
    "vendor.yield"(%inside) : (!v) -> ()
  }) : (!v) -> !v
  %y = npu.add %theirs, %before : (!v, !v) -> !v
  %effect = "vendor.unused"() : () -> i32
  return %y : !v
}
