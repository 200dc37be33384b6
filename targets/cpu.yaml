# The host itself. Its back end takes the number of threads and the tile size from the machine.
name: cpu
element_types: [i1, i8, i16, i32, i64, ui8, ui16, ui32, ui64, f16, bf16, f32, f64, f8E4M3FN, f8E5M2]
scalar_types: [i32, i64, f32, f64]
cores: 64
local_memory: 1048576
alignment: 64
max_arguments: 256
max_blocks: 2147483647
