"""Compiles the emitted kernels with the installed Triton, as far as it goes without a device.

Stock Triton makes a binary for the H100. With triton-ascend installed instead, each kernel
goes through its front end, bishengir-compile and hivmc, up to the call of CANN's `bisheng`.
"""

import importlib.util
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton_cases import (
    FLOATS,
    Case,
    import_kernels,
    layout_cases,
    on_pairs,
    op_cases,
    ops,
    run_tool,
)

IS_ASCEND = importlib.util.find_spec("triton.backends.ascend") is not None
only_stock = pytest.mark.skipif(IS_ASCEND, reason="needs stock Triton")
only_ascend = pytest.mark.skipif(not IS_ASCEND, reason="needs triton-ascend")


class NoDevice:
    """Stands in for a driver, of which compiling needs only the chip's name."""

    def __init__(self, chip: GPUTarget) -> None:
        self.get_current_target = lambda: chip
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda _device: 0


@pytest.fixture(autouse=True)
def compile_only(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> Iterator[None]:
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(
        triton.JITFunction,
        "__getitem__",
        lambda kernel, grid: lambda *args, **options: kernel.warmup(*args, grid=grid, **options),
    )
    yield
    triton.runtime.driver.set_active(None)


def ptx_of(case: Case, folder: Path) -> str:
    triton.runtime.driver.set_active(NoDevice(GPUTarget("cuda", 90, 32)))
    lowered = case.lowered().replace("tile 64", "tile 1024" if len(case.body) < 5 else "tile 64")
    kernels: Any = import_kernels(lowered, "cuda", folder)
    return str(kernels.f_kernel_0_launch(*case.operands).kernel.asm["ptx"])


OPS = {
    name: case
    for name, case in op_cases(FLOATS).items()
    if name.split("-")[0] in ("f32", "f64", "i1", "i8", "i64") or name.endswith("casts")
}


@only_stock
@pytest.mark.parametrize("name", OPS)
def test_ops_compile_for_a_gpu(name: str, tmp_path: Path) -> None:
    assert ptx_of(OPS[name], tmp_path).count("st.global") >= len(OPS[name].outputs)


@only_stock
@pytest.mark.parametrize("name", layout_cases(False))
def test_layouts_compile_for_a_gpu(name: str, tmp_path: Path) -> None:
    assert "st.global" in ptx_of(layout_cases(True)[name], tmp_path)


@only_stock
def test_arithmetic_is_exact_on_a_gpu(tmp_path: Path) -> None:
    exact = ops("f32", "arith", "divf mulf") + ops("f32", "math", "sqrt floor", "%a")
    ptx = ptx_of(on_pairs("f32", [*exact, ("arith.addf %r1, %a : f32", "f32")]), tmp_path)
    assert "div.rn.f32" in ptx and "sqrt.rn.f32" in ptx and "mul.rn.f32" in ptx
    assert not re.findall(r"\S*(?:fma|\.ftz|\.approx|div\.full)\S*", ptx.split(".section")[0])


@only_stock
def test_a_power_of_one_and_a_half_takes_few_f64_instructions(tmp_path: Path) -> None:
    body = ["%e = arith.constant 1.5 : f32", "%r0 = math.powf %a, %e : f32"]
    ptx = ptx_of(Case([torch.zeros(4096)], [torch.zeros(4096)], body), tmp_path)
    assert "sqrt.rn.f32" in ptx and "fma.rn.f64" not in ptx


@only_stock
@pytest.mark.parametrize("dynamic", [False, True])
def test_dense_and_broadcast_operands_move_in_vectors(dynamic: bool, tmp_path: Path) -> None:
    x, row, y = (torch.zeros(shape).bfloat16() for shape in ((48, 768), (768,), (48, 768)))
    case = Case([x, row], [y], ["%r0 = arith.addf %a, %b : bf16"], ["i, j", "j"], dynamic=dynamic)
    accesses = re.findall(r"(?:ld|st)\.global\S*", ptx_of(case, tmp_path))
    assert accesses == ["ld.global.v4.b32", "ld.global.v4.b32", "st.global.v4.b32"]


@only_stock
@pytest.mark.parametrize("dynamic", [False, True])
def test_an_odd_length_moves_in_vectors_until_its_last_tile(dynamic: bool, tmp_path: Path) -> None:
    x = torch.zeros(1_000_003).bfloat16()
    ptx = ptx_of(Case([x], [x], ["%r0 = arith.negf %a : bf16"], dynamic=dynamic), tmp_path)
    assert "ld.global.v4.b32" in ptx and "st.global.v4.b32" in ptx


CHIPS = {"ascend910b4": "Ascend910B4", "ascend-a5": "Ascend950PR_9579"}
ASCEND_CASES = {
    name: case
    for name, case in {**op_cases(["f16", "bf16", "f32"]), **layout_cases(True)}.items()
    if not name.endswith("-power")  # The targets lack it.
}


@pytest.fixture(params=CHIPS)
def chip(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> str:
    """Gives triton-ascend the two facts that it reads from CANN and from the device."""
    toolkit = tmp_path / f"{platform.machine()}-linux"
    toolkit.mkdir()
    (toolkit / "ascend_toolkit_install.info").write_text("version=9.0.0")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    limits = "triton.backends.ascend.compiler._compile_device_limit"
    monkeypatch.setattr(limits, lambda _options: (False, 28, 56))
    triton.runtime.driver.set_active(NoDevice(GPUTarget("npu", CHIPS[request.param], 0)))
    return str(request.param)


def reaches_bisheng(lowered: str, chip: str, folder: Path, *arguments: Any) -> None:
    with pytest.raises(Exception, match="Cannot find bisheng"):
        import_kernels(lowered, chip, folder).LAUNCHERS[0](*arguments)


@only_ascend
@pytest.mark.parametrize("name", ASCEND_CASES)
def test_ascend_takes_each_op_and_layout(name: str, chip: str, tmp_path: Path) -> None:
    case = ASCEND_CASES[name]
    reaches_bisheng(case.lowered(), chip, tmp_path, *case.operands)


@only_ascend
@pytest.mark.parametrize("layout", ["dense", "padded", "transposed"])
@pytest.mark.parametrize("op", ["mul", "gelu", "pow", "floor_divide"])
def test_whole_tiles_fit_local_memory(op: str, layout: str, chip: str, tmp_path: Path) -> None:
    t = "tensor<?x?xbf16>"
    operands = f"(%x) : ({t})" if op == "gelu" else f"(%x, %y) : ({t}, {t})"
    source = f"""func.func @f(%x: {t}, %y: {t}) -> {t} {{
      %r = "npu.{op}"{operands} -> {t}
      return %r : {t}
    }}"""
    lowered = run_tool("npu-opt", f"--npu-pipeline=target={chip}", source=source)
    dense, wide = torch.empty(999, 999).bfloat16(), torch.empty(999, 1200).bfloat16()
    x = {"dense": dense, "padded": wide[:, :999], "transposed": dense.T}[layout]
    reaches_bisheng(lowered, chip, tmp_path, x, *[dense] * (1 if op == "gelu" else 2))
