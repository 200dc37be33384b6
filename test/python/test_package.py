"""The package's own functions, its disk cache, and its life in a process."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch
from harness import ramp

import npu_mlir

TOOLS = Path(npu_mlir._C.__file__).parents[2] / "bin"
SCALE = """
func.func @scale(%x: tensor<?x3xf32>, %s: f64) -> tensor<?x3xf32> {
  %y = npu.mul %x, %s : (tensor<?x3xf32>, f64) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}
"""
RUN_SCALE = f"""
import numpy, npu_mlir
scale = npu_mlir.compile({SCALE!r})
x = numpy.ones((100000, 3), "f")
assert (scale(x, 2.0) == 2).all()
"""


def python(code, cache, **settings):
    environment = {**os.environ, "XDG_CACHE_HOME": str(cache), **settings}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def kernels_compiled(cache, **settings):
    return int(
        python(RUN_SCALE + "print(npu_mlir.statistics()['kernels_compiled'])", cache, **settings)
    )


def entries(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


def test_text_runs_on_any_array():
    class OnlyDLPack:
        __dlpack__ = staticmethod(lambda **options: x.__dlpack__(**options))
        __dlpack_device__ = staticmethod(lambda: x.__dlpack_device__())

    x = numpy.arange(24, dtype="f").reshape(4, 6)[::-1, ::2]
    scale = npu_mlir.compile(SCALE)
    for given in (x, OnlyDLPack(), torch.from_numpy(x.copy()), x.tolist()):
        numpy.testing.assert_array_equal(scale(given, 0.5), x * 0.5, strict=True)


def test_foreign_ops_memrefs_and_scalar_results():
    function = npu_mlir.compile("""
      func.func @f(%a: tensor<2x2xf32>, %m: memref<2x2xf32>) -> (f32, tensor<2x2xf32>) {
        %p = linalg.matmul ins(%a, %a : tensor<2x2xf32>, tensor<2x2xf32>)
            outs(%a : tensor<2x2xf32>) -> tensor<2x2xf32>
        %n = npu.neg %p : (tensor<2x2xf32>) -> tensor<2x2xf32>
        bufferization.materialize_in_destination %n in writable %m
            : (tensor<2x2xf32>, memref<2x2xf32>) -> ()
        %one = arith.constant 1 : index
        %e = tensor.extract %p[%one, %one] : tensor<2x2xf32>
        return %e, %p : f32, tensor<2x2xf32>
      }""")
    a, memory = numpy.array([[1, 2], [3, 4]], "f"), numpy.zeros((2, 2), "f")
    corner, product = function(a, memory)
    assert (corner, product.tolist(), a.sum()) == (26.0, [[8, 12], [18, 26]], 10)
    assert (memory == -product).all()
    with pytest.raises(ValueError, match="overlaps"):
        function(a, a)


def test_mistakes_are_named():
    with pytest.raises(npu_mlir.CompileError, match=r"<source>:3:\d+: error"):
        npu_mlir.compile(SCALE.replace("npu.mul", "npu.mull"))
    scale = npu_mlir.compile(SCALE)
    with pytest.raises(ValueError, match="argument 0 must be f32, not f64"):
        scale(numpy.ones((2, 3)), 1.0)
    with pytest.raises(ValueError, match="size 4 in dimension 1"):
        scale(numpy.ones((2, 4), "f"), 1.0)
    with pytest.raises(TypeError, match="takes 2 arguments"):
        scale(numpy.ones((2, 3), "f"))


def test_a_failed_check_or_allocation_leaves_the_inputs_alone():
    function = npu_mlir.compile("""
      func.func @f(%m: memref<?xf32>, %a: tensor<?xf32>, %b: tensor<?xf32>, %n: index)
          -> (tensor<?xf32>, tensor<?xf32>) {
        %one = arith.constant 1.0 : f64
        %copy = npu.clone %a : (tensor<?xf32>) -> tensor<?xf32>
        bufferization.materialize_in_destination %copy in writable %m
            : (tensor<?xf32>, memref<?xf32>) -> ()
        %sum = npu.add %a, %b : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
        %ones = npu.full %one, %n : (f64, index) -> tensor<?xf32>
        return %sum, %ones : tensor<?xf32>, tensor<?xf32>
      }""")
    memory, a = numpy.zeros(3, "f"), numpy.ones(3, "f")
    for b, n in ((a[:2], 1), (a, -1), (a, 1 << 62), (a, 1 << 50)):
        with pytest.raises((RuntimeError, MemoryError)):
            function(memory, a, b, n)
        assert not memory.any()
    with pytest.raises(RuntimeError):
        function(memory[:2], a, a, 1)
    function(memory, a, a, 1)
    assert memory.all()


def sample(x, scale):
    y = x * scale
    z = (y.double() + 1e9 - 1e9).float()
    return z @ z.t()


def test_explain_names_each_reason_and_line():
    first = sample.__code__.co_firstlineno
    report = npu_mlir.explain(sample, ramp(4, 8, dtype=torch.bfloat16), torch.tensor(0.3).double())
    cannot, scalars, kernels, left = report.split("\n\n")[1:]
    assert f"{__file__}:{first + 2}" in cannot and "ascend910b4 lacks f64" in cannot
    assert f"{__file__}:{first + 1}: a 0-D f64" in scalars and "as f32" in scalars
    assert "mulf" in kernels and "tile" in kernels
    assert f"{__file__}:{first + 3}: aten.mm.default: it is not pointwise" in left
    assert "cannot run:\n  none" in npu_mlir.explain(sample, ramp(4, 8), 0.3, target="cpu")


def test_explain_leaves_its_arguments_alone():
    x = torch.zeros(3)
    assert "Kernel launches: 1" in npu_mlir.explain(lambda x: x.add_(1), x)
    assert not x.any()


def test_export_is_read_by_the_tools():
    source = npu_mlir.export(lambda x: (x * 2).relu(), ramp(2, 3))
    lowered = subprocess.run(
        [TOOLS / "npu-opt", "--npu-pipeline"],
        input=source,
        capture_output=True,
        text=True,
        check=True,
    )
    assert lowered.stdout.count("npu.launch") == 1
    assert npu_mlir.compile(lowered.stdout)(ramp(2, 3)).tolist() == (ramp(2, 3) * 2).relu().tolist()


def test_a_warm_cache_compiles_nothing_and_is_private(tmp_path):
    assert [kernels_compiled(tmp_path), kernels_compiled(tmp_path)] == [1, 0]
    assert (tmp_path / "npu-mlir").stat().st_mode & 0o077 == 0
    assert kernels_compiled(tmp_path, NPU_MLIR_CPU="x86-64") == 1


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


def test_a_forked_child_runs_kernels(tmp_path):
    child = (
        "import os\nif not os.fork(): os._exit(int(scale(x, 3.0).mean()))\nprint(os.wait()[1] >> 8)"
    )
    assert python(RUN_SCALE + child, tmp_path) == "3"


def test_memory_stays_flat_over_many_calls(tmp_path):
    calls = """
import resource
def peak_after(count):
    for k in range(count):
        scale(x[: k % 997], 2.0)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = peak_after(2000)
print(peak_after(100000) - before)
"""
    assert int(python(RUN_SCALE + calls, tmp_path)) < 1024


def test_more_than_two_billion_elements():
    count = (1 << 31) + 77
    function = npu_mlir.compile(
        """
      func.func @f(%n: index) -> tensor<?xi8> {
        %one = arith.constant 1 : i64
        %shift = arith.constant 25 : i64
        %i = npu.arange %one, %one, %n : (i64, i64, index) -> tensor<?xi64>
        %high = npu.bitwise_right_shift %i, %shift : (tensor<?xi64>, i64) -> tensor<?xi64>
        %y = npu.convert_element_type %high : (tensor<?xi64>) -> tensor<?xi8>
        return %y : tensor<?xi8>
      }""",
        target="cpu",
    )
    where = numpy.array([0, 1 << 30, (1 << 31) - 2, (1 << 31) - 1, count - 1])
    assert (function(count)[where] == (where + 1) >> 25).all()


@pytest.mark.parametrize("level", ["x86-64", "x86-64-v3"])
def test_older_cpus_give_the_same_values(level):
    selection = "every_half or casts or (math and (exp or tanh or erf or sin))"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        str(Path(__file__).with_name("test_values.py")),
        "-k",
        selection,
    ]
    done = subprocess.run(
        command, env={**os.environ, "NPU_MLIR_CPU": level}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:]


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


def test_the_table_of_ops_is_current():
    assert (
        subprocess.run(
            [sys.executable, Path(__file__).parents[2] / "tools" / "op_table.py", "--check"]
        ).returncode
        == 0
    )
