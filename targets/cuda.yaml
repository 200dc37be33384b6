name: cuda
element_types: [i1, i8, i16, i32, i64, ui8, ui16, ui32, ui64, f16, bf16, f32, f64]
scalar_types: [i32, i64, f32, f64]
cores: 132
local_memory: 232448
alignment: 16
max_arguments: 256
max_blocks: 2147483647
