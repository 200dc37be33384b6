name: ascend910b1
chip: Ascend910B1
element_types: [i1, i8, i16, i32, i64, ui8, f16, bf16, f32]
scalar_types: [i32, i64, f32]
cores: 48
local_memory: 196608
alignment: 32
max_arguments: 128
max_blocks: 65535
