"""npu-explain."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
from harness import ramp
from processes import TOOLS

import npu_mlir
from npu_mlir._command import main

LAYER = Path(__file__).parents[2] / "examples" / "layer.mlir"
PRODUCT = """!m = tensor<4x?xf64>
func.func @f(%a: tensor<4x4xf64>, %b: !m) -> !m {
  %c = linalg.matmul ins(%a, %b : tensor<4x4xf64>, !m) outs(%b : !m) -> !m
  return %c : !m
}
"""


@pytest.fixture
def run(capsys):
    return lambda *arguments: (main([*map(str, arguments)]), *capsys.readouterr())


def test_it_reads_mlir(run, tmp_path):
    status, text, _ = run(LAYER, "--details")
    assert status == 0 and text.startswith("Fit for ascend910b4") and "layer_kernel_1" in text
    (path := tmp_path / "product.mlir").write_text(PRODUCT, encoding="utf-8-sig", newline="\r\n")
    status, text, _ = run(path, "--json")
    report = json.loads(text)
    assert status == 1 and report["estimates"]["after_fusion"]["unsized_launches"] == 1
    assert report["findings"][0]["sites"] == [
        {"op": "linalg.matmul", "place": f"{path}:3:8", "module": ""}
    ]
    status, text, _ = run(path, "--target", "all")
    rows = {row.split()[0]: row.split()[1] for row in text.splitlines()}
    assert status == 1 and (rows["cuda"], rows["ascend310p"]) == ("yes", "no")
    assert run(path, "--target", "cpu", "--target", "cuda")[0] == 0


def test_the_command_reads_standard_input():
    done = subprocess.run(
        [TOOLS / "npu-explain", "-"], input=PRODUCT, capture_output=True, text=True
    )
    assert done.returncode == 1 and "has no f64: use f32" in done.stdout


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.block = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4))

    def forward(self, x):
        with torch.no_grad():
            scale = x.abs() + 1
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.block(x) / scale,))


def test_it_reads_an_exported_program(run, tmp_path):
    model, x = Net().bfloat16(), ramp(3, 4).bfloat16()
    program = torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    torch.export.save(program, path := tmp_path / "net.pt2")
    status, text, _ = run(path, "--json", "--target", "ascend310p", "--target", "ascend910b4")
    small, large = json.loads(text)
    assert status == 1 and large["ok"] and large["kernels"]
    assert not large["estimates"]["after_fusion"]["unsized_launches"]
    sites = small["findings"][0]["sites"]
    assert {"block.0", "block.1"} <= {site["module"] for site in sites}
    assert {"aten.sin.default", "aten.cos.default"} <= {site["op"] for site in sites}
    assert f"{__file__}:{Net.forward.__code__.co_firstlineno + 3}" in {x["place"] for x in sites}
    assert json.loads(npu_mlir.explain(program).to_json())["kernels"] == large["kernels"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"func.func @", "error"),
        (b"PK\x03\x04no", "torch.export"),
        (None, "No such"),
    ],
)
def test_a_bad_file_is_an_error(content, cause, run, tmp_path):
    path = tmp_path / "model"
    if content is not None:
        path.write_bytes(content)
    status, text, errors = run(path)
    assert (status, text) == (2, "") and str(path) in errors and cause in errors


def test_a_bad_target_is_an_error(run):
    status, _, errors = run(LAYER, "--target", "ascend999")
    assert status == 2 and "ascend999" in errors
