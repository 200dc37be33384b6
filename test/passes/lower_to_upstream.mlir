// RUN: %opt %s --npu-lower-to-upstream | FileCheck %s --implicit-check-not=npu
// RUN: %opt %s --npu-pipeline --npu-lower-to-upstream -o %t 2> /dev/null
// RUN: FileCheck %s --implicit-check-not=npu < %t
// RUN: npu-run %s --reference %t --seed 1 -o /dev/null

!v = tensor<?xf32>

// CHECK-LABEL: @every_kind_of_op
// CHECK:       linalg.generic
// CHECK:       materialize_in_destination
func.func @every_kind_of_op(%buffer: memref<?xf32>, %s: tensor<f64> {npu.device = "cpu"},
                            %wide: tensor<?xf64>) -> (!v, tensor<?xf64>) {
  %x = bufferization.to_tensor %buffer restrict : memref<?xf32> to !v
  %scaled = npu.mul %x, %s : (!v, tensor<f64>) -> !v
  %sum = npu.add %scaled, %x : (!v, !v) -> !v
  %square = npu.mul %wide, %wide : (tensor<?xf64>, tensor<?xf64>) -> tensor<?xf64>
  bufferization.materialize_in_destination %scaled in writable %buffer : (!v, memref<?xf32>) -> ()
  return %sum, %square : !v, tensor<?xf64>
}
