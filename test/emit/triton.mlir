// RUN: npu-opt --npu-pipeline %s | npu-translate --emit=triton > %t.py
// RUN: FileCheck --check-prefixes=CHECK,NPU %s < %t.py
// RUN: %python -m py_compile %t.py
// RUN: npu-opt --npu-pipeline=target=cuda %s | npu-translate --emit=triton \
// RUN:   | FileCheck --check-prefixes=CHECK,GPU %s

// NPU: is_gpu=False, most_arguments=128
// GPU: is_gpu=True, most_arguments=256

// CHECK-LABEL: def scale_kernel_0_tile(
// NPU-NOT: float64
// CHECK: [[X:v[0-9]+]] = load(arg0, at, walks[0], mask)
// CHECK: [[WIDE:v[0-9]+]] = [[X]].to(tl.float32)
// CHECK: [[PRODUCT:v[0-9]+]] = [[WIDE]] * v{{[0-9]+}}
// CHECK: [[Y:v[0-9]+]] = [[PRODUCT]].to(tl.bfloat16)
// NPU-NOT: float64
// CHECK: store(arg2, at, walks[1], mask, [[Y]])
// CHECK-LABEL: def scale_kernel_0(
// NPU-NEXT: arg0, arg1: tl.float32, arg2,
// NPU: for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0)):
// GPU-NOT: tl.range
// CHECK-LABEL: def scale_kernel_0_launch(arg0, arg1, arg2):
// CHECK-NEXT: check("arg0", arg0, torch.bfloat16, None)
// CHECK: sizes = [arg2.shape[0]]
// NPU: blocks=40, static=False
// GPU: tile=1024, blocks=2147483647, static=False
func.func @scale(%x: tensor<?xbf16>, %s: tensor<f64>) -> tensor<?xbf16> {
  %y = "npu.mul"(%x, %s) : (tensor<?xbf16>, tensor<f64>) -> tensor<?xbf16>
  return %y : tensor<?xbf16>
}

// CHECK-LABEL: def exact_kernel_0_tile(
// CHECK: tl.sqrt_rn(
// CHECK: tl.div_rn(
// CHECK: libdevice.fmod(
// CHECK-LABEL: def exact_kernel_0_launch(
// CHECK: walk(arg0, sizes, [0, 1, 0], [0, 0, 1]),
// CHECK: walk(arg1, sizes, [0, 0, 1]),
func.func @exact(%x: tensor<4x8xf32>, %row: tensor<8xf32>) -> tensor<4x8xf32> {
  %root = "npu.sqrt"(%x) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %ratio = "npu.div"(%root, %row) : (tensor<4x8xf32>, tensor<8xf32>) -> tensor<4x8xf32>
  %rest = "npu.fmod"(%ratio, %x) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %rest : tensor<4x8xf32>
}

// CHECK-LABEL: def k____import_os__kernel_0__2(
func.func @"(): \0Aimport os#"(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "npu.neg"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: LAUNCHERS = [
// CHECK-NEXT: scale_kernel_0_launch,
// CHECK-NEXT: exact_kernel_0_launch,
