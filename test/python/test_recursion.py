"""Recursion that a thread's stack cannot hold is an error, and the function stays usable."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import npu_mlir

SOURCE = (Path(__file__).parents[1] / "driver" / "recursion.mlir").read_text()


def recurse(count):
    with pytest.raises(RuntimeError, match="deeper than the stack allows"):
        count(1 << 40)
    assert count(10) == 1013


def test_on_the_main_thread_and_on_a_small_one():
    count = npu_mlir.compile(SOURCE)
    recurse(count)
    usual = threading.stack_size(1 << 18)
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(recurse, count).result()
    finally:
        threading.stack_size(usual)
