// RUN: npu-opt %s --split-input-file --verify-diagnostics --npu-forward-memory

func.func @f(%x: memref<4x8xf32>, %t: tensor<4x8xf32>) attributes {npu.eager} {
  // expected-error @+1 {{names a position in `writes` that it does not have}}
  npu.call "f"(%x) {writes = array<i64: 1>} : (memref<4x8xf32>) -> ()
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %t: tensor<4x8xf32>) attributes {npu.eager} {
  // expected-error @+1 {{in `aliases` for each result}}
  npu.call "f"(%x) {aliases = array<i64: 0>} : (memref<4x8xf32>) -> ()
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %t: tensor<4x8xf32>) attributes {npu.eager} {
  // expected-error @+1 {{in `orders` for each result}}
  %y = npu.call "f"() {orders = [array<i64: 0, 0>]} : () -> memref<4x8xf32>
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %t: tensor<4x8xf32>) attributes {npu.eager} {
  // expected-error @+1 {{takes and gives numbers, objects, and memrefs}}
  %y = npu.call "f"() : () -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %t: tensor<4x8xf32>) attributes {npu.eager} {
  // expected-error @+1 {{must be a reshape, permute}}
  %y = npu.view "twist" %x [1, 0] : memref<4x8xf32> to memref<8x4xf32>
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %t: tensor<4x8xf32>) attributes {npu.eager} {
  // expected-error @+1 {{has entries that do not fit its kind}}
  %y = npu.view "select" %x [2, 0] : memref<4x8xf32> to memref<8xf32>
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %t: tensor<4x8xf32>) attributes {npu.eager} {
  // expected-error @+1 {{needs two memrefs of one element type}}
  %y = npu.view "reshape" %x [32] : memref<4x8xf32> to memref<32xi32>
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %t: tensor<4x8xf32>) attributes {npu.eager} {
  // expected-error @+1 {{needs a tensor and a memref of one shape}}
  %y = npu.read %x : memref<4x8xf32> to tensor<8x4xf32>
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %t: tensor<4x8xf32>) attributes {npu.eager} {
  // expected-error @+1 {{needs an order that names each dimension once}}
  %y = npu.buffer %t order [1] : tensor<4x8xf32> to memref<4x8xf32>
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %t: tensor<4x8xf32>) attributes {npu.eager} {
  // expected-error @+1 {{cannot make memory in an npu.eager function}}
  %y = memref.alloc() : memref<4xf32>
  return
}

// -----

func.func @f(%x: memref<4x8xf32>, %t: tensor<4x8xf32>) attributes {npu.eager} {
  // expected-error @+1 {{cannot use memory in an npu.eager function}}
  memref.copy %x, %x : memref<4x8xf32> to memref<4x8xf32>
  return
}
