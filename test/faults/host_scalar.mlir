// A host f64 scales a bf16 device tensor: the cast runs on the host, and no kernel holds f64.
// RUN: %opt %s --npu-legalize-scalars | FileCheck %s --check-prefix=ALONE
// RUN: %opt %s --npu-pipeline --verify-diagnostics | FileCheck %s
// DEFINE: %{run} = npu-run %s --check --input 'dense<[3.0, 7.0, -13.0]> : tensor<3xbf16>' \
// DEFINE:   --input 'dense<1.0039> : tensor<f64>'
// RUN: %{run} --entry from_linalg | FileCheck %s --check-prefix=VALUES
// RUN: %{run} --entry from_graph | FileCheck %s --check-prefix=VALUES

// Rounded to bf16 first, the factor would be 1.
// VALUES: dense<[3.015625, 7.03125, -13.0625]> : tensor<3xbf16>

// ALONE-LABEL: @from_linalg
// ALONE:       %[[WIDE:.*]] = npu.item %{{.*}} : tensor<f64>
// ALONE:       %[[FACTOR:.*]] = arith.truncf %[[WIDE]] : f64 to f32
// ALONE:       linalg.generic
// ALONE-NOT:   f64
// ALONE:       arith.mulf %{{.*}}, %[[FACTOR]] : f32

// CHECK-LABEL: @from_linalg
// CHECK:       %[[FACTOR:.*]] = arith.truncf %{{.*}} : f64 to f32
// CHECK:       npu.launch @[[KERNEL:.*]] ins(%arg0, %[[FACTOR]] : tensor<?xbf16>, f32)
func.func @from_linalg(%x: tensor<?xbf16>, %s: tensor<f64> {npu.device = "cpu"}) -> tensor<?xbf16> {
  %y = linalg.generic {
    indexing_maps = [affine_map<(d) -> (d)>, affine_map<(d) -> ()>, affine_map<(d) -> (d)>],
    iterator_types = ["parallel"]
  } ins(%x, %s : tensor<?xbf16>, tensor<f64>) outs(%x : tensor<?xbf16>) {
  ^bb0(%element: bf16, %scalar: f64, %old: bf16):
    %single = arith.extf %element : bf16 to f32
    %cast = arith.truncf %scalar : f64 to f32
    %scaled = arith.mulf %single, %cast : f32
    %rounded = arith.truncf %scaled : f32 to bf16
    linalg.yield %rounded : bf16
  } -> tensor<?xbf16>
  return %y : tensor<?xbf16>
}

// CHECK-LABEL: @from_graph
// CHECK:       npu.launch @{{.*}} : tensor<?xbf16>, f32)
func.func @from_graph(%x: tensor<?xbf16>, %s: tensor<f64>) -> tensor<?xbf16> {
  %y = npu.mul %x, %s : (tensor<?xbf16>, tensor<f64>) -> tensor<?xbf16>
  return %y : tensor<?xbf16>
}

// CHECK:     npu.kernel private @from_linalg_kernel_0(%{{.*}}: memref<?xbf16>, %{{.*}}: f32,
// CHECK-NOT: f64
