"""Runs the emitted kernels in Triton's interpreter, against the CPU back end."""

import math
import re
from pathlib import Path

import pytest
import torch
import triton_interpreter
from triton_cases import (
    FLOATS,
    FORMS,
    Case,
    code_for,
    import_kernels,
    launcher,
    layout_cases,
    op_cases,
    ramp,
    run_tool,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on overflow.

TARGETS = ["cuda", "ascend910b4"]
OPS = op_cases(FLOATS)
SCALE = """
func.func @f(%x: tensor<?xbf16>, %s: tensor<f64>) -> tensor<?xbf16> {
  %y = "npu.mul"(%x, %s) : (tensor<?xbf16>, tensor<f64>) -> tensor<?xbf16>
  return %y : tensor<?xbf16>
}"""


@pytest.fixture(autouse=True)
def interpret(monkeypatch: pytest.MonkeyPatch) -> None:
    triton_interpreter.enable(monkeypatch)


def lower(source: str, target: str) -> str:
    return run_tool("npu-opt", f"--npu-pipeline=target={target}", source=source)


def check(case: Case, target: str, folder: Path, form: str = "scheduled") -> None:
    wanted = case.on_cpu()
    launcher(form, case.lowered(), target, folder, *case.operands)(*case.operands)
    for got, want, op in zip(case.outputs, wanted, case.body[-len(wanted) :], strict=True):
        if "fpto" in op and (target == "cuda" or form == "pytorch"):  # Each has its own overflow.
            fits = (case.inputs[0].double().abs() < 2**31) & (
                case.inputs[0] > -("ui" not in op) * 2.0**31
            )
            got, want = got[fits], want[fits]
        # On a CPU its fmod fails where the quotient overflows, and its sqrt misrounds 65504.
        if form == "pytorch" and ("remf" in op or "sqrt" in op):
            fits = (case.inputs[0] / case.inputs[1]).isfinite() & (case.inputs[0] != 65504)
            got, want = got[fits], want[fits]
        info = torch.finfo(got.dtype) if case.ulps else None
        rtol = case.ulps * info.eps if info else 0
        atol = rtol * info.smallest_normal if info else 0
        torch.testing.assert_close(
            got, want, rtol=rtol, atol=atol, equal_nan=True, msg=lambda text, op=op: f"{op}: {text}"
        )
        if "max" not in op and "min" not in op:  # NumPy's do not order the zeros.
            assert torch.equal(
                got[want == 0].double().signbit(), want[want == 0].double().signbit()
            )


@pytest.mark.parametrize("name", OPS)
def test_ops(name: str, tmp_path: Path) -> None:
    check(OPS[name], "cuda", tmp_path)


NPU_OPS = {k: v for k, v in op_cases(["f16", "bf16", "f32"]).items() if not k.endswith("-power")}


@pytest.mark.parametrize("name", [name for name in NPU_OPS if name[:2] not in ("f1", "bf")])
def test_ops_as_an_npu_computes_them(name: str, tmp_path: Path) -> None:
    check(NPU_OPS[name], "ascend910b4", tmp_path)


@pytest.mark.parametrize("name", OPS)
def test_ops_in_pytorch(name: str, tmp_path: Path) -> None:
    check(OPS[name], "cuda", tmp_path, "pytorch")


def test_a_gpu_saturates_a_float_that_does_not_fit(tmp_path: Path) -> None:
    x, y = torch.tensor([3e9, -3e9, math.nan, -2.7]), torch.zeros(4, dtype=torch.int32)
    source = Case([x], [y], ["%r0 = arith.fptosi %a : f32 to i32"]).lowered()
    launcher("scheduled", source, "cuda", tmp_path, x, y)(x, y)
    assert y.tolist() == [2**31 - 1, -(2**31), 0, -2]


@pytest.mark.parametrize(
    ("target", "form"), [*((t, form) for t in TARGETS for form in FORMS[:2]), ("cuda", "pytorch")]
)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", layout_cases(False))
def test_layouts(name: str, dynamic: bool, target: str, form: str, tmp_path: Path) -> None:
    check(layout_cases(dynamic)[name], target, tmp_path, form)


@pytest.mark.parametrize("target", TARGETS)
def test_one_launcher_serves_all_sizes_within_the_grid(target: str, tmp_path: Path) -> None:
    launch = import_kernels(lower(SCALE, target), target, tmp_path).f_kernel_0_launch
    for size in (1, 6528, 400_001):
        x = ramp(size).bfloat16()
        y = torch.zeros(size + 1, dtype=torch.bfloat16)
        ((_, blocks, _),) = launch(x, 0.3, y[:-1])
        assert torch.equal(y[:-1], (x.float() * 0.3).bfloat16()) and y[-1] == 0
        assert target == "cuda" or blocks <= 40
    assert launch(x[:0], 0.3, y[:0]) == []


def test_a_module_has_only_the_helpers_that_it_uses() -> None:
    code = run_tool("npu-translate", "--emit=triton", source=lower(SCALE, "cuda"))
    defined = re.findall(r"^def (\w+)", code, re.MULTILINE)
    assert defined == ["contiguous", "write_back", "launch", "f_kernel_0", "f_kernel_0_launch"]


def test_sizes_change_only_the_launcher() -> None:
    codes = [code_for(SCALE, "cuda", x, 1.0, x) for x in map(torch.empty, (5000, 77777))]
    assert codes[0] != codes[1] and len({code.split("def run(")[0] for code in codes}) == 1


def test_unsigned_tensors_and_wide_scalars(tmp_path: Path) -> None:
    source = """
    func.func @f(%x: tensor<4xui8>, %n: i64, %s: f64)
        -> (tensor<4xui8>, tensor<4xi64>, tensor<4xf64>) {
      %half = "npu.trunc_divide"(%x, %n) : (tensor<4xui8>, i64) -> tensor<4xui8>
      %i = "npu.convert_element_type"(%x) : (tensor<4xui8>) -> tensor<4xi64>
      %sum = "npu.add"(%i, %n) : (tensor<4xi64>, i64) -> tensor<4xi64>
      %d = "npu.convert_element_type"(%x) : (tensor<4xui8>) -> tensor<4xf64>
      %scaled = "npu.mul"(%d, %s) : (tensor<4xf64>, f64) -> tensor<4xf64>
      return %half, %sum, %scaled : tensor<4xui8>, tensor<4xi64>, tensor<4xf64>
    }"""
    lowered = lower(source, "cuda")
    x = torch.tensor([0, 127, 200, 255], dtype=torch.uint8)
    results = [torch.empty_like(x, dtype=t) for t in (torch.uint8, torch.int64, torch.float64)]
    import_kernels(lowered, "cuda", tmp_path).f_kernel_0_launch(x, 2**40 + 2, 0.1, *results)
    assert [r.tolist() for r in results] == [
        (x // 2).tolist(),
        (x.long() + 2**40 + 2).tolist(),
        (x.double() * 0.1).tolist(),
    ]


@pytest.mark.parametrize("name", ["dense", "channels-last"])
def test_dense_operands_take_one_flat_loop(name: str) -> None:
    case = layout_cases(True)[name]
    code = code_for(case.lowered(), "cuda", *case.operands)
    assert re.findall(r"arg\d \+ [^,]*", code) == [f"arg{i} + columns" for i in range(3)]
    assert "int64" not in code


@pytest.mark.parametrize("target", TARGETS)
def test_offsets_beyond_32_bits(target: str, tmp_path: Path) -> None:
    far = torch.empty(2**31 + 1, dtype=torch.int8)[:: 2**30]  # Only three pages are ever touched.
    far.copy_(torch.tensor([3, 4, 5]))
    case = Case([far], [ramp(3).char()], ["%r0 = arith.addi %a, %a : i8"], dynamic=True)
    launcher("scheduled", case.lowered(), target, tmp_path, *case.operands)(*case.operands)
    assert case.outputs[0].tolist() == [6, 8, 10]


@pytest.mark.parametrize(
    ("count", "side", "blocks"), [(1024, 16, 1024), (1024, 2, 32), (2**31, 16, 2**32)]
)
def test_a_gpu_grid_fills_its_blocks(count: int, side: int, blocks: int) -> None:
    x = torch.empty(count, side, side, device="meta")
    case = Case([x.mT], [x], ["%r0 = arith.negf %a : f32"], dynamic=True)
    source = case.lowered().replace("tile 64", "tile 1024" if count > 1024 else "tile 128")
    code = code_for(source, "cuda", *case.operands)
    assert f"(npu_pointwise, {blocks // 8 if count > 1024 else blocks})" in code


def test_strides_become_constants_past_the_argument_limit(tmp_path: Path) -> None:
    outputs = [torch.zeros(8, 12)[::2, ::3] for _ in range(70)]
    body = [f"%r{i} = arith.negf %a : f32" for i in range(70)]
    case = Case([ramp(4, 4)], outputs, body, dynamic=True)
    code = code_for(case.lowered(), "ascend910b4", *case.operands)
    parameters = re.findall(r"def npu_pointwise\((.*)\)", code)[0].split(", ")
    assert sum("constexpr" not in each for each in parameters) == 128 < len(parameters)
    launcher("scheduled", case.lowered(), "ascend910b4", tmp_path, *case.operands)(*case.operands)
    assert all(torch.equal(output, -ramp(4, 4)) for output in outputs)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("index", [9, -1, 2**40])
def test_a_gather_outside_the_table_is_an_error(index, form, target, tmp_path: Path) -> None:
    case = layout_cases(True)["gather"]
    case.inputs[0][2] = index
    with pytest.raises(Exception, match="index.* out of"):
        launcher(form, case.lowered(), target, tmp_path, *case.operands)(*case.operands)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (torch.zeros(4), torch.zeros(4).bfloat16(), "arg0 must be torch.bfloat16"),
        (torch.zeros(3).bfloat16(), torch.zeros(4).bfloat16(), r"arg2 must be \S+3., not \S+4"),
        (torch.zeros(4).bfloat16(), torch.zeros(1).bfloat16().expand(4), "single memory location"),
    ],
)
def test_bad_operands(x: torch.Tensor, y: torch.Tensor, message: str, tmp_path: Path) -> None:
    with pytest.raises((ValueError, RuntimeError), match=message):
        import_kernels(lower(SCALE, "cuda"), "cuda", tmp_path).f_kernel_0_launch(x, 1.0, y)


@pytest.mark.parametrize("form", FORMS[:2])
def test_an_operand_that_is_too_small_is_refused(form: str, tmp_path: Path) -> None:
    case = layout_cases(True)["affine"]
    operands = case.inputs[0][:88], *case.operands[1:]
    with pytest.raises((ValueError, RuntimeError), match="smaller than the loop"):
        launcher(form, case.lowered(), "cuda", tmp_path, *operands)(*operands)


@pytest.mark.parametrize("symbol", ["load", "class", "x():\\0A  raise SystemExit \\22\\22\\22#"])
def test_symbols_are_only_names(symbol: str, tmp_path: Path) -> None:
    case = layout_cases(False)["dense"]
    lowered = case.lowered().replace("@f_kernel_0", f'@"{symbol}"')
    import_kernels(lowered, "cuda", tmp_path).LAUNCHERS[0](*case.operands)
    assert torch.equal(case.outputs[0], 2 * case.inputs[0])
