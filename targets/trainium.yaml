# AWS Trainium (NeuronCore-v2). No exporter writes for it, and no vendor's tool has checked this
# profile: it decides what stays on the host, and how kernels are tiled.
name: trainium
# From AWS's "Trainium/Inferentia2 Architecture Guide for NKI".
cores: 2
# The state buffer, 24 MiB in 128 partitions, as public NKI projects quote that guide.
local_memory: 25165824
alignment: 128
# No f64, and the compiler narrows 64-bit integers (AWS Neuron documentation, "Data Types").
element_types: [i1, i8, i16, i32, ui8, ui16, ui32, f16, bf16, f32]
scalar_types: [i32, f32]
# Our own bounds.
max_blocks: 65535
max_arguments: 128
