name: ascend-a5
chip: Ascend950PR_9579
cores: 56
local_memory: 253952
alignment: 32
element_types: [i1, i8, i16, i32, i64, ui8, f16, bf16, f32]
scalar_types: [i32, i64, f32]
max_blocks: 65535
max_arguments: 128
lacks:
  math.ipowi: all
