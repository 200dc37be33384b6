// With strict=true, all work that the chip cannot take is an error. Without it, all of this passes.
// RUN: %opt %s --split-input-file --npu-pipeline -o %t
// RUN: not %opt %t --split-input-file --npu-verify-target=strict=true 2>&1 \
// RUN:   | FileCheck %s --implicit-check-not=error:
// RUN: not %opt %s --split-input-file --npu-pipeline=strict=true 2>&1 \
// RUN:   | FileCheck %s --implicit-check-not=error:

!m = tensor<4x4xf64>
func.func @product(%a: !m, %b: !m) -> !m {
  // CHECK: error: 'linalg.matmul' needs f64, which ascend910b4 lacks
  %c = linalg.matmul ins(%a, %a : !m, !m) outs(%b : !m) -> !m
  return %c : !m
}

// -----

!v = tensor<4xf64>
func.func @moved_to_the_host(%a: !v) -> !v {
  // CHECK: error: this loop runs on the host: it needs f64, which ascend910b4 lacks
  %y = npu.exp %a : (!v) -> !v
  return %y : !v
}

// -----

!v = tensor<4xf32>
func.func @placed_on_the_host(%a: !v {npu.device = "cpu"}) -> !v {
  // CHECK: error: this loop runs on the host, not on ascend910b4
  %y = npu.exp %a : (!v) -> !v
  return %y : !v
}

// -----

func.func @by_elements(%a: memref<4xf32>, %x: f32) {
  affine.for %i = 0 to 4 {
    // CHECK: error: 'affine.store' cannot be a kernel: it runs on the host, an element at a time
    affine.store %x, %a[%i] : memref<4xf32>
  }
  return
}

// -----

!v = tensor<4xcomplex<f32>>
func.func @unknown_type(%a: !v) -> !v {
  // CHECK: error: 'linalg.add' needs complex<f32>, which ascend910b4 lacks
  %y = linalg.add ins(%a, %a : !v, !v) outs(%a : !v) -> !v
  return %y : !v
}

// -----

func.func @call(%a: memref<4xf64>, %b: memref<4xf32>) {
  // CHECK: error: 'aten.sort' needs f64, which ascend910b4 lacks
  npu.call "aten.sort"(%a) : (memref<4xf64>) -> ()
  npu.call "aten.sort"(%b) : (memref<4xf32>) -> ()
  return
}

// -----

// A host scalar in f64, and a product in a type that the chip has.
!m = tensor<4x4xf32>
func.func @fit(%a: !m, %s: tensor<f64>) -> !m {
  %t = npu.exp %s : (tensor<f64>) -> tensor<f64>
  %b = npu.mul %a, %t : (!m, tensor<f64>) -> !m
  %c = linalg.matmul ins(%a, %a : !m, !m) outs(%b : !m) -> !m
  return %c : !m
}
