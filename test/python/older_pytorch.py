"""Tests that cannot hold on PyTorch 2.10, since its own eager mode or samples differ there.

tools/check_oldest.sh loads this. docs/wheel.md lists the differences that a user can meet.
"""

import pytest

BOUNDS = "an integer clamp's bound beyond the dtype is wrapped or refused"
FILLS = "a float next to an integer dtype's limit fits, or does not, by another rule"
DIFFERENCES = {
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
