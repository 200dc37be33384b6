# Huawei Ascend 910B1. docs/ascend.md says how far this profile is verified.
name: ascend910b1
# The chip's name, cores, local memory and alignment are from NPUTargetSpec.td in AscendNPU-IR.
chip: Ascend910B1
cores: 48
local_memory: 196608
alignment: 32
# The types and ops are the 910B4's, which has the same kind of core.
element_types: [i1, i8, i16, i32, i64, ui8, f16, bf16, f32]
scalar_types: [i32, i64, f32]
# The runtime's coreDim is 16 bits wide (triton-ascend's migration guide).
max_blocks: 65535
# Our own bound: not confirmed against a vendor's source.
max_arguments: 128
lacks:
  # The vendor takes narrow integer powers through floats, which do not wrap around. A constant
  # exponent is multiplied out before this matters.
  math.ipowi: all
# Measured with triton-ascend 3.6.0.post4, from the size that it reports for a tile that is too large.
# tools/ascend_sweep.py shows how well they hold.
workspace:
  broadcast: 4
  transposed: 4
  strided_load: 32 # Each element gets an aligned block of its own.
  strided_store: 96
  byte_result: 16
  kept_broadcast: 4
  arith.bitcast: 4
  arith.cmpi: 4
  arith.divsi: 8
  arith.xori: 4
  arith.select: 4
  linalg.index: 4
  tensor.extract: 4
  npu.reduce: 8
