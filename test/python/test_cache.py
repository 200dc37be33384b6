"""The disk cache of kernels."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from processes import RUN_SCALE, SCALE, TOOLS, python


def kernels_compiled(cache, **settings):
    return int(
        python(RUN_SCALE + "print(npu_mlir.statistics()['kernels_compiled'])", cache, **settings)
    )


def entries(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


def test_a_warm_cache_compiles_nothing_and_is_private(tmp_path):
    assert [kernels_compiled(tmp_path), kernels_compiled(tmp_path)] == [1, 0]
    assert (tmp_path / "npu-mlir").stat().st_mode & 0o077 == 0
    assert kernels_compiled(tmp_path, NPU_MLIR_CPU="x86-64") == 1
    sizes = {"0": 1, "inf": 0}
    assert {size: kernels_compiled(tmp_path, NPU_MLIR_CACHE_MB=size) for size in sizes} == sizes


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data[:200] + b"\xcc" * 8 + data[208:],
    ],
)
def test_a_damaged_entry_is_rebuilt(tmp_path, damage):
    kernels_compiled(tmp_path)
    (entry,) = entries(tmp_path)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [kernels_compiled(tmp_path), kernels_compiled(tmp_path)] == [1, 0]


def test_a_cache_that_others_can_write_is_not_used(tmp_path):
    kernels_compiled(tmp_path)
    (tmp_path / "npu-mlir").chmod(0o777)
    assert kernels_compiled(tmp_path) == 1


@pytest.mark.parametrize(
    ("name", "value", "warns"),
    [
        ("NPU_MLIR_CACHE_MB", "", False),
        ("NPU_MLIR_CACHE_MB", " 64\r", False),
        ("NPU_MLIR_CACHE_MB", "lots", True),
        ("NPU_MLIR_CACHE_MB", "0x", True),
        ("NPU_MLIR_CACHE_MB", "-1", True),
        ("NPU_MLIR_CACHE_MB", "nan", True),
        ("NPU_MLIR_CPU", "", False),
        ("NPU_MLIR_CPU", "x86_64", True),
    ],
)
def test_an_empty_or_mistyped_setting_is_the_default(tmp_path, name, value, warns):
    command = [TOOLS / "npu-run", Path(__file__).parents[2] / "examples/layer.mlir", "--seed", "1"]
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run(command, env=environment | {name: value}, capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count(f"{name} is '{value}'") == warns
    assert bool(done.stderr) == warns
    stored = set(entries(tmp_path))
    subprocess.run(command, env=environment, capture_output=True, check=True)
    assert stored and stored == set(entries(tmp_path))


def test_the_cache_is_bounded(tmp_path):
    many = f"""
import numpy, npu_mlir
for k in range(80):
    scaled = f"%k = arith.constant {{k}}.5 : f64 %y = npu.mul %x, %k"
    source = {SCALE!r}.replace("%y = npu.mul %x, %s", scaled)
    assert npu_mlir.compile(source)(numpy.ones((1, 3), "f"), 0.0)[0, 0] == k + 0.5
"""
    python(many, tmp_path, NPU_MLIR_CACHE_MB="0.125")
    assert 0 < sum(entry.stat().st_blocks * 512 for entry in entries(tmp_path)) <= 1 << 17


def test_two_processes_train_with_one_cache(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    script = Path(__file__).parent / "Inputs" / "train_ddp.py"
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        script,
    ]
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    built = [int(a) + int(b) for a, b in re.findall(r"kernels=(\d+)\+(\d+);", done.stdout)]
    assert built == [len(entries(tmp_path / "npu-mlir"))] * 2 and built[0] > 0
