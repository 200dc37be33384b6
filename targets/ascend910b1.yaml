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
