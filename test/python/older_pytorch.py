"""Tests that cannot hold on PyTorch 2.10, since its own eager mode or samples differ there.

tools/check_oldest.sh loads this. docs/wheel.md lists the differences that a user can meet.
"""

import pytest

BOUNDS = "an integer clamp's bound beyond the dtype is wrapped or refused"
FILLS = "a float next to an integer dtype's limit fits, or does not, by another rule"
STACKS = "a stack along a new last dimension is contiguous"
TRACING = "its gradient cannot be traced, so the graph runs in PyTorch"
FUSED = "the multiply-add of that PyTorch's Triton interpreter rounds twice"
DIFFERENCES = {
    "test_joined_slices_of_a_channels_last_image[<lambda>3]": STACKS,
    "test_joined_slices_of_a_channels_last_image[<lambda>4]": STACKS,
    "test_random_programs[50]": STACKS,
    "test_gradients_agree_with_eager[nn.functional.softshrink]": TRACING,
    "test_gradients_agree_with_eager[nn.functional.hardshrink]": TRACING,
    "test_ops[f32-exact]": FUSED,
    "test_ops[f64-exact]": FUSED,
    "test_numbers_as_constants[softshrink]": "lambda is not rounded to bf16",
    "test_numbers_as_constants[clamp_low]": BOUNDS,
    "test_numbers_as_constants[clamp_high]": BOUNDS,
    "test_numbers_as_constants[hardtanh_high]": BOUNDS,
    "test_numbers_at_run_time[clamp_only_max]": BOUNDS,
    "test_numbers_as_constants[masked_fill]": FILLS,
    "test_numbers_as_constants[threshold_at]": FILLS,
    "test_numbers_at_run_time[fill]": FILLS,
    "test_the_angle_of_signed_zeros": "the angle of -0 is 0",
    "test_samples_agree_with_eager[remainder]": "a sample's quotient overflows",
    "test_samples_agree_with_eager[rsub]": "a sample meets eager's scalar code, which rounds twice",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name in DIFFERENCES:
            item.add_marker(pytest.mark.xfail(reason=DIFFERENCES[item.name], raises=AssertionError))
