// RUN: npu-opt --npu-pipeline %s | npu-translate --emit=triton > %t.py
// RUN: FileCheck --check-prefixes=CHECK,NPU %s < %t.py
// RUN: %python -m py_compile %t.py
// RUN: npu-opt --npu-pipeline=target=cuda %s | npu-translate --emit=triton \
// RUN:   | FileCheck --check-prefixes=CHECK,GPU %s

// CHECK-NOT: @triton.jit
// CHECK: def launch(

// CHECK-LABEL: def scale_kernel_0(
// NPU-SAME: arg0, arg1: tl.float32, arg2,
// NPU-NEXT: for tile in range(tl.program_id(0), n0, tl.num_programs(0)):
// GPU-NEXT: tile = tl.program_id(0)
// NPU-NOT: float64
// CHECK: [[X:v[0-9]+]] = tl.load(arg0 + columns
// CHECK: [[WIDE:v[0-9]+]] = [[X]].to(tl.float32)
// CHECK: [[PRODUCT:v[0-9]+]] = [[WIDE]] * v{{[0-9]+}}
// CHECK: [[Y:v[0-9]+]] = [[PRODUCT]].to(tl.bfloat16)
// NPU-NOT: float64
// CHECK: tl.store(arg2 + columns, [[Y]]
// CHECK-LABEL: def scale_kernel_0_launch(given0, arg1, given2):
// CHECK-NEXT: size0 = given0.shape[0]
// CHECK-NEXT: arg0 = contiguous("arg0", given0, torch.bfloat16, size0)
// NPU: launch([(scale_kernel_0, min(triton.cdiv(size0, {{[0-9]+}}), 40))],
// GPU: launch([(scale_kernel_0, triton.cdiv(size0, 1024))],
// CHECK-NEXT: write_back(given2, arg2)
func.func @scale(%x: tensor<?xbf16>, %s: tensor<f64>) -> tensor<?xbf16> {
  %y = "npu.mul"(%x, %s) : (tensor<?xbf16>, tensor<f64>) -> tensor<?xbf16>
  return %y : tensor<?xbf16>
}

// The Ascend's own remainder goes through a quotient, so it gets a formula.
// CHECK-LABEL: def exact_kernel_0(
// GPU: tl.sqrt_rn(
// GPU: tl.div_rn(
// GPU: libdevice.fmod(
// NPU-NOT: fmod
// CHECK-LABEL: def exact_kernel_0_launch(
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
