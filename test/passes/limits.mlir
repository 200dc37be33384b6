// The target takes 5 arguments, sizes included, 4 blocks and 4096 bytes of local memory.
// RUN: %opt %s --npu-pipeline=target=%S/../Inputs/small.yaml --verify-diagnostics | FileCheck %s
// RUN: %check_all %s --target %S/../Inputs/small.yaml

!v = tensor<4096xf32>

// CHECK-LABEL:   @fusion_stops_at_the_limit
// CHECK-COUNT-2: npu.launch
// CHECK-NOT:     npu.launch
func.func @fusion_stops_at_the_limit(%a: !v, %b: !v, %c: !v, %d: !v, %e: !v) -> !v {
  %0 = arith.addf %a, %b : !v
  %1 = arith.mulf %0, %c : !v
  %2 = arith.subf %1, %d : !v
  %3 = arith.mulf %2, %e : !v
  return %3 : !v
}

// CHECK-LABEL:   @one_large_op_is_split
// CHECK-COUNT-2: npu.launch
// CHECK-NOT:     npu.launch
func.func @one_large_op_is_split(%a: !v, %b: !v, %c: !v, %d: !v, %e: !v) -> !v {
  %y = linalg.map ins(%a, %b, %c, %d, %e : !v, !v, !v, !v, !v) outs(%a : !v)
      (%p: f32, %q: f32, %r: f32, %s: f32, %t: f32, %old: f32) {
    %0 = arith.addf %p, %q : f32
    %1 = arith.mulf %0, %r : f32
    %2 = arith.subf %1, %s : f32
    %3 = arith.divf %2, %t : f32
    linalg.yield %3 : f32
  }
  return %y : !v
}

// CHECK-LABEL: @a_lacking_op_runs_on_the_host
// CHECK:       math.tan
// CHECK:       npu.to_device
// CHECK:       npu.launch
func.func @a_lacking_op_runs_on_the_host(%x: !v) -> !v {
  // expected-remark @+1 {{'npu.tan' runs on the host: small lacks 'math.tan' on f32}}
  %slope = npu.tan %x : (!v) -> !v
  %y = npu.abs %slope : (!v) -> !v
  return %y : !v
}

// CHECK-LABEL: @memrefs_are_not_split
// CHECK-NEXT:  linalg.map
func.func @memrefs_are_not_split(%a: memref<4xf32>, %p: f32, %q: f32, %r: f32, %s: f32) {
  // expected-remark @+1 {{stays outside a kernel: it works on memrefs and is too large for one}}
  linalg.map outs(%a : memref<4xf32>) (%old: f32) {
    %0 = math.fma %old, %p, %q : f32
    %1 = math.fma %0, %r, %s : f32
    linalg.yield %1 : f32
  }
  return
}

// CHECK: npu.kernel {{.*}} tile 128 blocks 4 {
