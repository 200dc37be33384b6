"""Runs the emitted kernels in Triton's interpreter, against the CPU back end."""

from pathlib import Path

import pytest
import torch
import triton_interpreter
from triton_cases import FLOATS, Case, import_kernels, layout_cases, op_cases, ramp, run_tool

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


def check(case: Case, target: str, folder: Path) -> None:
    wanted = case.on_cpu()
    import_kernels(case.lowered(), target, folder).f_kernel_0_launch(*case.operands)
    for got, want, op in zip(case.outputs, wanted, case.body[-len(wanted) :], strict=True):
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


@pytest.mark.parametrize("name", ["i64-unsigned", "i64-unsigned-division", "f32-functions"])
def test_ops_that_an_npu_computes_another_way(name: str, tmp_path: Path) -> None:
    check(op_cases(["f16", "bf16", "f32"])[name], "ascend910b4", tmp_path)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", layout_cases(False))
def test_layouts(name: str, dynamic: bool, target: str, tmp_path: Path) -> None:
    check(layout_cases(dynamic)[name], target, tmp_path)


@pytest.mark.parametrize("target", TARGETS)
def test_one_launcher_serves_all_sizes_within_the_grid(target: str, tmp_path: Path) -> None:
    launcher = import_kernels(lower(SCALE, target), target, tmp_path).f_kernel_0_launch
    for size in (1, 6528, 400_001):
        x = ramp(size).bfloat16()
        y = torch.zeros(size + 1, dtype=torch.bfloat16)
        blocks = launcher(x, 0.3, y[:-1]).blocks
        assert torch.equal(y[:-1], (x.float() * 0.3).bfloat16()) and y[-1] == 0
        assert target == "cuda" or blocks <= 40
    assert launcher(x[:0], 0.3, y[:0]) is None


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
def test_dense_operands_take_one_flat_loop(name: str, tmp_path: Path) -> None:
    case = layout_cases(True)[name]
    launch = import_kernels(case.lowered(), "cuda", tmp_path).f_kernel_0_launch(*case.operands)
    assert launch.layout["sizes"] == (case.outputs[0].numel(),)
    assert launch.layout["walks"] == ((0, 1),) * 3
    assert not launch.layout["WIDE"]


@pytest.mark.parametrize("target", TARGETS)
def test_offsets_beyond_32_bits(target: str, tmp_path: Path) -> None:
    case = Case([ramp(3).char()], [ramp(3).char()], ["%r0 = arith.addi %a, %a : i8"], dynamic=True)
    far = torch.empty(2**31 + 1, dtype=torch.int8)[:: 2**30]  # Only three pages are ever touched.
    far.copy_(torch.tensor([3, 4, 5]))
    launch = import_kernels(case.lowered(), target, tmp_path).f_kernel_0_launch(far, *case.outputs)
    assert launch.layout["WIDE"] and case.outputs[0].tolist() == [6, 8, 10]


def test_a_gpu_grid_covers_every_tile_and_fills_its_blocks(tmp_path: Path) -> None:
    kernels = import_kernels(lower(SCALE, "cuda"), "cuda", tmp_path)

    def tiles_for(count: int, side: int) -> tuple[int, int | None]:
        sizes_and_steps = ((side, [side, 1]), (side, [1, side]), (count, [side * side] * 2))
        loops = [kernels.Loop(*each) for each in sizes_and_steps]
        return kernels.choose_tiles(kernels.TARGET, loops, 1024, 2**31 - 1)[:2]

    assert tiles_for(1024, 16) == (1024, 16)
    assert tiles_for(1024, 2) == (4, None)
    assert tiles_for(2**31, 16) == (2**29, None)
    with pytest.raises(ValueError, match="needs 2147483648 blocks"):
        tiles_for(2**33, 16)


def test_strides_become_constants_past_the_argument_limit(tmp_path: Path) -> None:
    outputs = [torch.zeros(8, 12)[::2, ::3] for _ in range(60)]
    body = [f"%r{i} = arith.negf %a : f32" for i in range(60)]
    case = Case([ramp(4, 4)], outputs, body, dynamic=True)
    kernels = import_kernels(case.lowered(), "ascend910b4", tmp_path)
    walks = kernels.f_kernel_0_launch(*case.operands).layout["walks"]
    assert not any(type(step) is int for walk in walks for step in walk)
    assert all(torch.equal(output, -ramp(4, 4)) for output in outputs)


def test_gather_outside_the_table_reads_zero(tmp_path: Path) -> None:
    case = layout_cases(True)["gather"]
    case.inputs[0][:] = torch.tensor([9, -1, 2**40, 1])
    import_kernels(case.lowered(), "cuda", tmp_path).f_kernel_0_launch(*case.operands)
    assert case.outputs[0].count_nonzero(1).tolist() == [0, 0, 0, 5]


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (torch.zeros(4), torch.zeros(4).bfloat16(), "arg0 must be torch.bfloat16"),
        (torch.zeros(3).bfloat16(), torch.zeros(4).bfloat16(), "smaller than the loop"),
        (torch.zeros(4).bfloat16(), torch.zeros(1).bfloat16().expand(4), "single memory location"),
    ],
)
def test_bad_operands(x: torch.Tensor, y: torch.Tensor, message: str, tmp_path: Path) -> None:
    with pytest.raises(ValueError, match=message):
        import_kernels(lower(SCALE, "cuda"), "cuda", tmp_path).f_kernel_0_launch(x, 1.0, y)


@pytest.mark.parametrize("symbol", ["load", "class", "x():\\0A  raise SystemExit \\22\\22\\22#"])
def test_symbols_are_only_names(symbol: str, tmp_path: Path) -> None:
    case = layout_cases(False)["dense"]
    lowered = case.lowered().replace("@f_kernel_0", f'@"{symbol}"')
    import_kernels(lowered, "cuda", tmp_path).LAUNCHERS[0](*case.operands)
    assert torch.equal(case.outputs[0], 2 * case.inputs[0])
