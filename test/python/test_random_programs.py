"""Seeded random PyTorch programs against eager. NPU_RANDOM_PROGRAMS sets how many.

Values must have eager's bits, and gradients must be close. Strides, shared storages, the inputs
afterwards and what eager refuses are compared too.
"""

import os

import pytest
from layouts import describe
from torch_programs.compare import difference, shrunk
from torch_programs.generate import make_program
from torch_programs.inputs import make_inputs, setting_of

COUNT, BATCH = int(os.environ.get("NPU_RANDOM_PROGRAMS", "200")), 50


@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_random_programs(first):
    failures = []
    for setting in map(setting_of, range(first, first + BATCH)):
        lines = make_program(setting)
        if lines and difference(setting, lines):
            lines = shrunk(setting, lines)
            inputs, found = describe(make_inputs(setting)), difference(setting, lines)
            failures.append(f"{setting}: {inputs}: {'; '.join(lines)}: {found}")
    assert not failures, "\n".join(failures)
