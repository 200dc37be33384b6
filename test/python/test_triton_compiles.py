"""Stock Triton compiles the emitted kernels for an H100. It needs no GPU for that."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
import torch
from triton_cases import FLOATS, Case, Reduction, launcher, layout_cases, on_pairs, op_cases, ops

sys.path.insert(0, str(Path(__file__).parents[2] / "tools"))

import without_device  # noqa: E402


@pytest.fixture(autouse=True)
def compile_only(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> Iterator[None]:
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    with without_device.for_gpu():
        yield


def ptx_of(case: Case, folder: Path, form: str = "scheduled") -> str:
    lowered = case.lowered().replace("tile 64", "tile 1024" if len(case.body) < 5 else "tile 64")
    ((kernel, _, _),) = launcher(form, lowered, "cuda", folder, *case.operands)(*case.operands)
    return str(kernel.asm["ptx"])


OPS = {
    name: case
    for name, case in op_cases(FLOATS).items()
    if name.split("-")[0] in ("f32", "f64", "i1", "i8", "i64") or name.endswith("casts")
}


@pytest.mark.parametrize("name", OPS)
def test_ops_compile_for_a_gpu(name: str, tmp_path: Path) -> None:
    assert ptx_of(OPS[name], tmp_path).count("st.global") >= len(OPS[name].outputs)


@pytest.mark.parametrize("name", layout_cases(False))
def test_layouts_compile_for_a_gpu(name: str, tmp_path: Path) -> None:
    assert "st.global" in ptx_of(layout_cases(True)[name], tmp_path)


def test_arithmetic_is_exact_on_a_gpu(tmp_path: Path) -> None:
    exact = ops("f32", "arith", "divf mulf") + ops("f32", "math", "sqrt floor", "%a")
    ptx = ptx_of(on_pairs("f32", [*exact, ("arith.addf %r1, %a : f32", "f32")]), tmp_path)
    assert "div.rn.f32" in ptx and "sqrt.rn.f32" in ptx and "mul.rn.f32" in ptx
    assert not re.findall(r"\S*(?:fma|\.ftz|\.approx|div\.full)\S*", ptx.split(".section")[0])


def test_a_power_of_one_and_a_half_takes_few_f64_instructions(tmp_path: Path) -> None:
    body = ["%e = arith.constant 1.5 : f32", "%r0 = math.powf %a, %e : f32"]
    ptx = ptx_of(Case([torch.zeros(4096)], [torch.zeros(4096)], body), tmp_path)
    assert "sqrt.rn.f32" in ptx and "fma.rn.f64" not in ptx


@pytest.mark.parametrize("dynamic", [False, True])
def test_dense_and_broadcast_operands_move_in_vectors(dynamic: bool, tmp_path: Path) -> None:
    x, row, y = (torch.zeros(shape).bfloat16() for shape in ((48, 768), (768,), (48, 768)))
    case = Case([x, row], [y], ["%r0 = arith.addf %a, %b : bf16"], ["i, j", "j"], dynamic=dynamic)
    accesses = re.findall(r"(?:ld|st)\.global\S*", ptx_of(case, tmp_path))
    assert accesses == ["ld.global.v4.b32", "ld.global.v4.b32", "st.global.v4.b32"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_odd_length_moves_in_vectors_until_its_last_tile(dynamic: bool, tmp_path: Path) -> None:
    x = torch.zeros(1_000_003).bfloat16()
    ptx = ptx_of(Case([x], [x], ["%r0 = arith.negf %a : bf16"], dynamic=dynamic), tmp_path)
    assert "ld.global.v4.b32" in ptx and "st.global.v4.b32" in ptx


def test_a_translated_module_compiles_for_a_gpu(tmp_path: Path) -> None:
    assert "st.global" in ptx_of(layout_cases(True)["channel"], tmp_path, "translated")


def test_a_gather_asserts_that_its_index_is_in_range(tmp_path: Path) -> None:
    assert ptx_of(layout_cases(True)["gather"], tmp_path).count("call.uni") == 1


@pytest.mark.parametrize(
    ("shape", "axis", "launches"),
    [
        ((99999, 16), 1, 1),
        ((99, 4096), 1, 1),
        ((9, 50000), 1, 1),
        ((2, 250000), 1, 2),
        ((9000, 256), 0, 2),
    ],
)
def test_stages_compile_for_a_gpu(shape, axis: int, launches: int, tmp_path: Path) -> None:
    case = Reduction("softmax", torch.empty(shape, dtype=torch.bfloat16), [axis], dynamic=True)
    done = launcher("scheduled", case.source(), "cuda", tmp_path, case.x, case.x)(case.x, case.x)
    assert len(done) == launches
    for kernel, _, _ in done:
        assert "ld.global" in kernel.asm["ptx"] and ".v4.b32" in kernel.asm["ptx"]
        assert not re.findall(r"\b(?:atom|red)\.|\.local", kernel.asm["ptx"])
