// RUN: npu-opt %s --npu-forward-memory | FileCheck %s
// RUN: npu-opt %s --npu-forward-memory > %t
// RUN: npu-opt %t --npu-forward-memory | diff %t -

!t = tensor<4x8xf32>
!m = memref<4x8xf32>

// CHECK-LABEL: func @memory_that_nobody_sees
// CHECK-SAME:    {npu.read_only}
// CHECK:         %[[A:.*]] = npu.neg
// CHECK-NEXT:    %[[B:.*]] = npu.exp %[[A]]
// CHECK-NEXT:    npu.buffer %[[B]] order [1, 0] {access = "kept"}
func.func @memory_that_nobody_sees(%x: !m) -> !m attributes {npu.eager} {
  %0 = npu.read %x : !m to !t
  %1 = npu.neg %0 : (!t) -> !t
  %a = npu.buffer %1 order [0, 1] : !t to !m
  %2 = npu.read %a : !m to !t
  %3 = npu.exp %2 : (!t) -> !t
  bufferization.materialize_in_destination %3 in writable %a : (!t, !m) -> ()
  %4 = npu.read %a : !m to !t
  %b = npu.buffer %4 order [1, 0] : !t to !m
  return %b : !m
}

// CHECK-LABEL: func @a_call_sees_the_last_store
// CHECK:         %[[A:.*]] = npu.neg
// CHECK-NOT:     materialize_in_destination
// CHECK:         %[[B:.*]] = npu.exp %[[A]]
// CHECK-NEXT:    materialize_in_destination %[[B]]
// CHECK-NEXT:    npu.call "look"
func.func @a_call_sees_the_last_store(%x: !m) attributes {npu.eager} {
  %0 = npu.read %x : !m to !t
  %1 = npu.neg %0 : (!t) -> !t
  bufferization.materialize_in_destination %1 in writable %x : (!t, !m) -> ()
  %2 = npu.read %x : !m to !t
  %3 = npu.exp %2 : (!t) -> !t
  bufferization.materialize_in_destination %3 in writable %x : (!t, !m) -> ()
  npu.call "look"(%x) {aliases = array<i64>} : (!m) -> ()
  return
}

// CHECK-LABEL: func @unknown_effects
// CHECK:         %[[A:.*]] = npu.buffer {{.*}} {access = "written"}
// CHECK:         npu.call "anything"(%[[A]])
// CHECK:         npu.view "current" %[[A]]
func.func @unknown_effects(%x: !m) -> !m attributes {npu.eager} {
  %0 = npu.read %x : !m to !t
  %1 = npu.neg %0 : (!t) -> !t
  %a = npu.buffer %1 order [0, 1] : !t to !m
  npu.call "anything"(%a) : (!m) -> ()
  %2 = npu.read %a : !m to !t
  %3 = npu.exp %2 : (!t) -> !t
  %b = npu.buffer %3 order [0, 1] : !t to !m
  return %b : !m
}
