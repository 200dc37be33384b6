# NVIDIA GPUs, through Triton. The figures are an H100 SXM's. docs/triton.md says what ran there.
name: cuda
element_types: [i1, i8, i16, i32, i64, ui8, ui16, ui32, ui64, f16, bf16, f32, f64, f8E4M3FN, f8E5M2]
scalar_types: [i32, i64, f32, f64]
# As cuDeviceGetAttribute gives them: MULTIPROCESSOR_COUNT, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN and
# MAX_GRID_DIM_X. The first two only size tiles, so other GPUs take the same kernels.
cores: 132
local_memory: 232448
max_blocks: 2147483647
# The widest load, and the alignment that Triton specializes on.
alignment: 16
# Our own bound. At 8 bytes each, it is half of the 4 KiB that any GPU takes.
max_arguments: 256
# Measured on an H100: beyond these, cuBLAS and PyTorch's attention are faster than our kernels.
product_rows: 1
attention_keys: 4096
