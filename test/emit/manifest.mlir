// RUN: %opt --npu-pipeline %s | npu-translate --emit=ascend --manifest %t.json -o %t.mlir
// RUN: %python -m json.tool --compact %t.json | FileCheck %s --check-prefixes=CHECK,ASCEND
// RUN: %opt --npu-pipeline=target=cuda %s | npu-translate --emit=triton --manifest %t.json -o %t.py
// RUN: %python -m json.tool --compact %t.json | FileCheck %s --implicit-check-not=flags

// ASCEND: "target":"ascend910b4","chip":"Ascend910B4"

// CHECK: "symbol":"a \"scale\"_kernel_0","name":"a__scale__kernel_0__0","blocks":{{[0-9]+}},"tile":{{[0-9]+}}
// CHECK-SAME: "arguments":[{"kind":"buffer","dtype":"bf16","use":"read","shape":[null,8]},
// CHECK-SAME: {"kind":"scalar","dtype":"f32","use":"read"},
// CHECK-SAME: {"kind":"buffer","dtype":"bf16","use":"write","shape":[null,8]}]
// ASCEND-SAME: "form":"dynamic","parameters":[{"role":"input","type":"tensor<?x8xbf16>","argument":0},
// ASCEND-SAME: {"role":"input","type":"f32","argument":1},
// ASCEND-SAME: {"role":"output","type":"tensor<?x8xbf16>","argument":2}]
// ASCEND-SAME: "flags":["-enable-hfusion-compile=true","-target=Ascend910B4","-block-dim=40"
func.func @"a \"scale\""(%x: tensor<?x8xbf16>, %s: f32) -> tensor<?x8xbf16> {
  %y = "npu.mul"(%x, %s) : (tensor<?x8xbf16>, f32) -> tensor<?x8xbf16>
  return %y : tensor<?x8xbf16>
}

// CHECK-SAME: "symbol":"square_kernel_0"
// CHECK-SAME: "arguments":[{"kind":"buffer","dtype":"i32","use":"read-write","shape":[null]}]
// ASCEND-SAME: "form":"tiled","parameters":[{"role":"buffer","type":"memref<?xi32>","argument":0},
// ASCEND-SAME: {"role":"size","type":"i64","argument":0,"dim":0}]
func.func @square(%x: memref<?xi32>) {
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%x : memref<?xi32>) {
  ^bb0(%a: i32):
    %square = arith.muli %a, %a : i32
    linalg.yield %square : i32
  }
  return
}
