name: ascend-a5
chip: Ascend950PR_9579
cores: 56
local_memory: 253952
alignment: 32
element_types: [i1, i8, i16, i32, i64, ui8, ui16, ui32, ui64, f16, bf16, f32]
scalar_types: [i32, i64, f32]
max_blocks: 65535
max_arguments: 128
lacks:
  # The vendor takes narrow integer powers through floats, which do not wrap around. A constant
  # exponent is multiplied out before this matters.
  math.ipowi: all
workspace:
  broadcast: 2
  transposed: 4
  strided_load: 4
  strided_store: 4
  arith.divf: 4
  math.exp: 4
  math.log: 4
  linalg.index: 4
  tensor.extract: 12
  arith.select: 4
  npu.reduce: 10
product_rows: 1
attention_keys: 64
