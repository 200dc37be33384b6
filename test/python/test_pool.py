"""The pool serves large temporaries. Results are the caller's own, and never come from it."""

import weakref

import pytest
import torch
from harness import compiled
from processes import python
from torch.multiprocessing.reductions import StorageWeakRef

# How to keep a result's memory, and how to see it again.
KEEPERS = {
    "tensor": (lambda y: y, lambda kept: kept),
    "view": (lambda y: y[5:], lambda kept: kept),
    "numpy": (lambda y: y.numpy(), torch.from_numpy),
    "storage": (lambda y: y.untyped_storage(), lambda kept: torch.empty(0).set_(kept)),
    "dlpack": (lambda y: y.__dlpack__(), torch.from_dlpack),
}
LARGE = """
import time, torch
rss = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20
fn = lambda x: torch.block_diag(*((x + k).topk(1)[0] for k in range(1, 7))).diag()
function, x = torch.compile(fn, backend="npu_mlir"), torch.ones(1 << 24)
function(x[:64].clone())
before = rss()
assert function(x).tolist() == [2, 3, 4, 5, 6, 7]
"""


@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_large_result_is_the_callers_own(keeper):
    function, x = compiled(lambda x: (x + 1).cumsum(0).sign() * 2)[0], torch.zeros(1 << 23)
    keep, see = KEEPERS[keeper]
    kept, later = keep(function(x)), function(x - 2)
    assert (see(kept) == 2).all() and (later == -2).all() and later._base is None
    assert (later.resize_(1 << 24).share_memory_()[: 1 << 23] == -2).all() and later.is_shared()


def test_a_dropped_result_is_out_of_reach():
    result = compiled(lambda x: x + 1)[0](torch.zeros(1 << 23))
    storage, handle = (
        weakref.ref(result.untyped_storage()),
        StorageWeakRef(result.untyped_storage()),
    )
    del result
    assert storage() is None and handle.expired()


def test_the_pool_is_bounded_and_empties_itself(tmp_path):
    script = f"""{LARGE}
assert 60 < rss() - before < 330
for _ in range(600):
    if rss() - before < 50:
        break
    time.sleep(0.1)
assert rss() - before < 50
"""
    python(script, tmp_path)


@pytest.mark.parametrize("setting", ["", "0", "lots"])
def test_the_setting_names_itself_if_it_is_wrong(setting, tmp_path):
    script = """
import os, numpy
os.dup2(1, 2)
from npu_mlir import _C
_C.allocate(1 << 25)
"""
    said = python(script, tmp_path, NPU_MLIR_POOL_MB=setting)
    assert ("NPU_MLIR_POOL_MB is 'lots'" in said) if setting == "lots" else not said
