"""The pool of large results."""

import subprocess
import sys

import pytest
import torch
from harness import compiled

from npu_mlir import _pool

KEEPERS = {
    "tensor": lambda y: y,
    "view": lambda y: y[5:],
    "numpy": lambda y: y.numpy(),
    "storage": lambda y: y.untyped_storage(),
    "dlpack": lambda y: torch.from_dlpack(y.__dlpack__()),
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_large_result_is_reused_only_once_it_is_dropped(keeper, monkeypatch):
    monkeypatch.setattr(_pool, "SECONDS_KEPT", 30.0)
    function, x = compiled(lambda x: x + 1)[0], torch.zeros(1 << 23)
    first = function(x)
    address, kept = first.data_ptr(), KEEPERS[keeper](first)
    del first
    second = function(x)
    assert second.data_ptr() != address and kept is not None
    address = second.data_ptr()
    del second
    with _pool._lock:
        _pool._entries[:] = [each for each in _pool._entries if each.storage.data_ptr() == address]
    assert len(_pool._entries) == 1
    again = function(x + 1)
    assert again.data_ptr() == address and (again == 2).all() and again._base is None
    assert again.resize_(1 << 24).share_memory_().is_shared()


def test_the_pool_is_bounded_and_empties_itself():
    script = """
import threading, torch
from npu_mlir import _pool
kept = [_pool.allocate((1 << 26,), (1,), torch.uint8) for _ in range(9)]
assert len(_pool._entries) <= 4
for thread in threading.enumerate()[1:]:
    thread.join()
assert not _pool._entries
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=100).returncode == 0
