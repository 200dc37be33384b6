// With the verifier off, a launch of a missing kernel is still an error and not a crash.
// RUN: %opt %s --mlir-very-unsafe-disable-verifier-on-parsing --npu-verify-target \
// RUN:   --verify-diagnostics

func.func @f(%out: memref<4xf32>) {
  // expected-error @+1 {{the kernel must be in the nearest builtin.module}}
  npu.launch @missing outs(%out : memref<4xf32>)
  return
}
