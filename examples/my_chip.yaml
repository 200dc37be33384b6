name: my-chip
element_types: [i1, i8, i32, f16, f32]
scalar_types: [i32, f32]
cores: 4
local_memory: 65536
alignment: 64
max_arguments: 16
max_blocks: 1024
lacks:
  math.tanh: all
