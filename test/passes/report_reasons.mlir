// Each reason that the report gives for two neighbours staying apart.
// RUN: %opt %s --npu-pipeline=target=%S/../Inputs/small.yaml --npu-report -o /dev/null 2>&1 \
// RUN:   | FileCheck %s

!v = tensor<?xf32>
!m = tensor<8x8xf32>
#same = affine_map<(i) -> (i)>

// CHECK-LABEL: kernel host_and_device_kernel_0
// CHECK-NEXT:  moves up to 8 bytes an element
// CHECK-NEXT:  not fused with host loop at {{.*}}: one runs on the host and the other on the device
func.func @host_and_device(%x: !v) -> !v {
  %on_host = npu.tan %x : (!v) -> !v
  %y = npu.neg %on_host : (!v) -> !v
  return %y : !v
}

// CHECK-LABEL: kernel blocks_kernel_1
// CHECK:       not fused with kernel blocks_kernel_0 at {{.*}}: it is in another block
func.func @blocks(%x: !v) -> !v {
  %outside = npu.exp %x : (!v) -> !v
  cf.br ^next
^next:
  %y = npu.log %outside : (!v) -> !v
  return %y : !v
}

// CHECK-LABEL: kernel stored_kernel_1
// CHECK:       not fused with kernel stored_kernel_0 at {{.*}}: a store can change its result
func.func @stored(%x: !v, %at: index, %value: f32) -> !v {
  %changed = npu.sin %x : (!v) -> !v
  %buffer = bufferization.to_buffer %changed : !v to memref<?xf32>
  memref.store %value, %buffer[%at] : memref<?xf32>
  %y = npu.cos %changed : (!v) -> !v
  return %y : !v
}

// CHECK-LABEL: kernel lookup_kernel_1
// CHECK:       not fused with kernel lookup_kernel_0 at {{.*}}: its result is read at computed indices
func.func @lookup(%x: !v, %indices: tensor<?xi32>, %out: !v) -> !v {
  %table = npu.erf %x : (!v) -> !v
  %y = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%indices : tensor<?xi32>) outs(%out : !v) {
  ^bb0(%number: i32, %old: f32):
    %at = arith.index_cast %number : i32 to index
    %found = tensor.extract %table[%at] : !v
    linalg.yield %found : f32
  } -> !v
  return %y : !v
}

// CHECK-LABEL: kernel sliced_kernel_1
// CHECK:       not fused with kernel sliced_kernel_0 at {{.*}}: its result is sliced, and recomputing it does not pay
func.func @sliced(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<4xf32>) {
  %whole = npu.tanh %x : (tensor<8xf32>) -> tensor<8xf32>
  %half = tensor.extract_slice %whole[4] [4] [1] : tensor<8xf32> to tensor<4xf32>
  %y = npu.abs %half : (tensor<4xf32>) -> tensor<4xf32>
  return %whole, %y : tensor<8xf32>, tensor<4xf32>
}

// CHECK-LABEL: kernel too_many_operands_kernel_1
// CHECK:       not fused with kernel too_many_operands_kernel_0 at {{.*}}: together they exceed the target's limits
func.func @too_many_operands(%a: !v, %b: !v, %c: !v, %d: !v, %e: !v) -> !v {
  %first = npu.fma %a, %b, %c : (!v, !v, !v) -> !v
  %y = npu.lerp %first, %d, %e : (!v, !v, !v) -> !v
  return %y : !v
}

// CHECK-LABEL: kernel matmul_between_kernel_1
// CHECK-DAG:   not fused with kernel matmul_between_kernel_0 at {{.*}}: another op must run between them
// CHECK-DAG:   not fused with linalg.matmul at {{.*}}: it is not pointwise
func.func @matmul_between(%x: !m) -> !m {
  %before = npu.exp %x : (!m) -> !m
  %product = linalg.matmul ins(%before, %x : !m, !m) outs(%x : !m) -> !m
  %y = npu.add %before, %product : (!m, !m) -> !m
  return %y : !m
}

// CHECK-LABEL: kernel foreign_body_kernel_0
// CHECK:       not fused with math.ctlz at {{.*}}: it is not an op that kernels hold
func.func @foreign_body(%x: tensor<8xi32>) -> tensor<8xi32> {
  %zeros = math.ctlz %x : tensor<8xi32>
  %y = npu.neg %zeros : (tensor<8xi32>) -> tensor<8xi32>
  return %y : tensor<8xi32>
}
