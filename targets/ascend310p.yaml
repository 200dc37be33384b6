# Huawei Ascend 310P3. bishengir-compile does not know this chip, so there is no `chip` key, and
# no vendor's tool has checked this profile.
name: ascend310p
# From CANN's platform_config/Ascend310P3.ini, as public projects quote it.
cores: 8
local_memory: 262144
# The chip has no bf16 and no f64. i64 is left out as a precaution.
element_types: [i1, i8, i16, i32, ui8, f16, f32]
scalar_types: [i32, f32]
# Taken over from the 910B.
alignment: 32
max_blocks: 65535
max_arguments: 128
