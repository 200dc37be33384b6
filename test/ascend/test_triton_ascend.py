"""triton-ascend compiles the kernels of torch.compile at full size, up to CANN's `bisheng`.

It replaces Triton, so these run on their own: PYTHONPATH=build/triton-ascend pytest test/ascend
"""

import re
import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "tools"))

import ascend_acceptance  # noqa: E402
import ascend_sweep as sweep  # noqa: E402
import without_device  # noqa: E402

from npu_mlir import _triton, selfcheck  # noqa: E402

PROGRAMS = {check.name: check for check in [*selfcheck.full_size(), *selfcheck.layers()]}
REWRITES = {check.name: check for check in selfcheck.rewrites()}
ONE_KERNEL = [name for name in PROGRAMS if name != "the largest of all"]


def test_this_is_the_vendors_triton():
    assert without_device.IS_ASCEND


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_fit_on_the_first_tile_and_fill_it(name):
    is_dynamic = [*PROGRAMS].index(name) % 3 == 1
    jobs = [*sweep.check_jobs([PROGRAMS[name]], is_dynamic)]
    assert {job.target for job in jobs} == {*sweep.TARGETS}
    assert name not in ONE_KERNEL or len(jobs) == len(sweep.TARGETS)
    for job in jobs:
        outcome = sweep.through_triton(job)
        assert outcome["halvings"] == 0, outcome["error"]
        assert outcome["share"] > 0.1 or sweep.elements(job) < sweep.LARGE


@pytest.mark.parametrize("name", [check.name for check in selfcheck.layers()][:7:2])
def test_the_exporter_takes_the_same_layers(name):
    for job in sweep.check_jobs([PROGRAMS[name]], dynamic=False):
        assert sweep.through_hfusion(job)["error"] is None


@pytest.mark.parametrize("op", [torch.floor, torch.abs, torch.sqrt])
def test_every_other_column_compiles(op):
    for job in sweep.jobs_of("", lambda x: op(x[:, ::2]), torch.empty(512, 8192), dynamic=False):
        assert sweep.through_triton(job)["halvings"] == 0


def test_a_gather_compiles_with_its_check():
    table, ids = torch.empty(32000, 1024).bfloat16(), torch.zeros(4096, dtype=torch.int64)
    jobs = sweep.jobs_of("", lambda table, ids: table[ids] * 2, table, ids, dynamic=False)
    checking = [job for job in jobs if "fault" in job.code(0)]
    assert [sweep.through_triton(job)["halvings"] for job in checking] == [0, 0]


def test_a_tile_that_overflows_is_tried_again_smaller(tmp_path):
    profile = (ascend_acceptance.BUILD.parent / "targets" / "ascend910b4.yaml").read_text()
    (tmp_path / "hopeful.yaml").write_text(profile.replace("196608", "3145728"))
    t = "tensor<?x?xf32>"
    function = (
        f"func.func @f(%x: {t}) -> {t} {{ %y = npu.neg %x : ({t}) -> {t}\n return %y : {t} }}"
    )
    (job,) = sweep.module_job("", str(tmp_path / "hopeful.yaml"), function)
    outcome = sweep.through_triton(job._replace(target="ascend910b4"))
    assert outcome["halvings"] and "ub overflow" in outcome["error"]


def instructions(name, target):
    """The vendor's library calls and vector instructions, and its float constants."""
    (job,) = (job for job in sweep.check_jobs([REWRITES[name]], False) if job.target == target)
    with without_device.for_ascend(target) as done:
        _triton._import.__wrapped__(job.code(0)).run(*job.tensors())
    found = re.findall(r"call @(\w+)|intr\.hivm\.(v[\w.]+)|(\d\.\d+\S*) : f32", done[0].lowered)
    return " ".join("".join(each) for each in found)


# What must be in the vendor's lowered code, and what must not.
KEPT = {
    ("a quotient by a constant", "ascend910b4"): ("vdiv", "0.3333|vmul"),
    ("a quotient by a constant", "ascend-a5"): ("div_rn", "0.3333|vmul"),
    ("a product with a reciprocal", "ascend910b4"): ("vdiv.*vmul_", None),
    ("a product with a reciprocal", "ascend-a5"): (r"(?=.*div_rn).*vmul\.", None),
    ("a fused multiply-add", "ascend910b4"): ("vand.*vsel", None),
    ("a fused multiply-add", "ascend-a5"): ("vmula", None),
    ("the sign of -0 + 0", "ascend910b4"): ("vcmps?_eq.*vsel", None),
    ("the sign of -0 + 0", "ascend-a5"): (r"vcmps?\.eq.*vsel", None),
    ("rounding through bf16", "ascend910b4"): ("to_bfloat16.*bfloat16_t_to_float.*vsub", None),
    ("rounding through bf16", "ascend-a5"): ("f322bf16.*bf162f32.*vsub", None),
    ("rounding to even", "ascend910b4"): ("vadds.*v(adds|subs)", None),
    ("rounding to even", "ascend-a5"): ("vadds?.*v(add|sub)", None),
    ("wrapping through int8", "ascend910b4"): ("vshl.*vshr", None),
    ("wrapping through int8", "ascend-a5"): ("vshl.*vshr", None),
    ("a quotient of large integers", "ascend910b4"): ("int32_t_to_int64", "vdiv"),
}


@pytest.mark.parametrize(("name", "target"), KEPT)
def test_the_vendor_keeps_our_arithmetic(name, target):
    (wanted, unwanted), found = KEPT[name, target], instructions(name, target)
    assert re.search(wanted, found), found
    assert not (unwanted and re.search(unwanted, found)), found
