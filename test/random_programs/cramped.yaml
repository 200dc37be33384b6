# So small that most loops are split, and much runs on the host.
name: cramped
element_types: [i1, i8, i16, i32, ui8, f16, f32]
scalar_types: [i32, f32]
cores: 2
local_memory: 1024
alignment: 16
max_arguments: 7
max_blocks: 2
lacks:
  math.sqrt: all
  arith.divf: [f16]
