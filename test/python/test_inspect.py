"""npu_mlir.explain and npu_mlir.export."""

import subprocess

import torch
from harness import ramp
from processes import TOOLS

import npu_mlir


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


def test_explain_does_not_use_up_the_limit_on_recompilations():
    fn, graphs = lambda x: x + 1, []
    for _ in range(torch._dynamo.config.recompile_limit):
        npu_mlir.explain(fn, ramp(3))
    torch.compile(fn, backend=lambda graph, _: graphs.append(graph) or graph)(ramp(3))
    assert len(graphs) == 1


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
