name: small
element_types: [i1, i32, f16, f32]
scalar_types: [i32, f32]
cores: 8
local_memory: 4096
alignment: 32
max_arguments: 5
max_blocks: 4
lacks:
  math.tan: all
  arith.divf: [f16]
