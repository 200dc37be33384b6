"""The options `check` and `dump`, PyTorch's logs, and its profiler."""

import copy
import functools
import os
import re
import runpy
import subprocess
import sys
import warnings

import pytest
import torch
from harness import assert_same, ramp, small_model

import npu_mlir
from npu_mlir import _devices, _triton

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def compiled(fn, **options):
    torch._dynamo.reset()
    return torch.compile(fn, backend="npu_mlir", options=options)


@pytest.fixture(autouse=True)
def no_false_alarm():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "npu_mlir")
        yield


def two_layers(x, w, total):
    y = (x + 1).relu() @ w
    total += torch.rand_like(y)
    z = y.abs() - 3
    return z @ w


FAULTY_LINE = f"test_debugging.py:{two_layers.__code__.co_firstlineno + 3}"


def two_layers_inputs(device="cpu"):
    torch.manual_seed(0)
    return [each.to(device) for each in (ramp(4, 8), ramp(8, 8).sin(), torch.zeros(4, 8))]


def mistranslate(monkeypatch):
    """The MLIR itself is wrong, so the kernel and its form in PyTorch's ops agree."""
    text = _devices.module_text
    monkeypatch.setattr(_devices, "module_text", lambda *a: text(*a).replace("npu.sub", "npu.add"))


def miscompile(monkeypatch):
    """Only the machine code is wrong."""
    program = _devices._program
    monkeypatch.setattr(_devices, "_program", lambda x: program(x.replace("npu.sub", "npu.add")))


def misemit(monkeypatch):
    launcher = _triton._in_triton
    wrong = lambda code: re.sub(r"^( +v\d+ = v\d+) - ", r"\1 + ", code, flags=re.MULTILINE)
    monkeypatch.setattr(_triton, "_in_triton", lambda code: launcher(wrong(code)))
    monkeypatch.setattr(_devices, "_driver", _triton.driver)


def assert_gives_way(function, device, remedy):
    ours, theirs = two_layers_inputs(device), two_layers_inputs(device)
    with pytest.warns(npu_mlir.CheckWarning) as caught:
        got = [function(*ours) for _ in range(3)], torch.rand(1, device=device)
    torch.manual_seed(0)
    want = [two_layers(*theirs) for _ in range(3)], torch.rand(1, device=device)
    torch.testing.assert_close((got, ours), (want, theirs))
    (message,) = [str(each.message) for each in caught if each.category is npu_mlir.CheckWarning]
    assert "abs_sub" in message and FAULTY_LINE in message and "z = y.abs() - 3" in message
    assert "relu" not in message and remedy in message and "Please report" in message
    return re.search(r"with (\S+reproduce\.py)", message)[1]


@pytest.mark.parametrize(("plant", "remedy"), [(mistranslate, "graph"), (miscompile, "kernel")])
def test_a_kernel_that_differs_is_named_and_gives_way(plant, remedy, monkeypatch, tmp_path, capsys):
    plant(monkeypatch)
    function = compiled(two_layers, check=True, dump=tmp_path)
    reproducer = assert_gives_way(function, "cpu", f"runs this {remedy}")
    with pytest.raises(AssertionError, match="not close"):
        runpy.run_path(reproducer)
    monkeypatch.undo()
    torch._dynamo.reset()
    runpy.run_path(reproducer)
    assert "agree" in capsys.readouterr().out


def test_a_cpu_that_stands_in_for_a_chip_is_not_checked(monkeypatch):
    miscompile(monkeypatch)
    got = compiled(two_layers, target="ascend910b4")(*two_layers_inputs())
    assert not torch.allclose(got, two_layers(*two_layers_inputs()))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_an_unproven_target_is_checked_on_a_device(device, monkeypatch, tmp_path):
    if device == "cpu":  # Triton's interpreter is the device.
        pytest.importorskip("triton_interpreter").enable(monkeypatch)
        monkeypatch.setattr(_devices, "_runs_triton", lambda _: True)
        monkeypatch.setattr(_triton, "obstacle", lambda _: None)
        monkeypatch.setattr(_triton, "_import", functools.cache(_triton._import.__wrapped__))
    misemit(monkeypatch)
    function = compiled(two_layers, target="ascend910b4", dump=tmp_path)
    reproducer = assert_gives_way(function, device, "runs this kernel")
    with pytest.raises(AssertionError, match="not close"):
        runpy.run_path(reproducer)
    for options in ({"target": "cuda"}, {"target": "ascend910b4", "check": False}):
        got = compiled(two_layers, **options)(*two_layers_inputs(device))
        assert not torch.allclose(got, two_layers(*two_layers_inputs(device)))


@torch.library.custom_op("test_debugging::count", mutates_args=("x",))
def count(x: torch.Tensor) -> None:
    x.add_(1)


def writes(x):
    y = x * 2
    count(y)
    y[0].sub_(x[1])
    y.index_put_((torch.tensor([1]),), y[0].cumsum(0))
    x.mul_(y)
    y.unfold(0, 2, 1)[0].add_(1)
    return y + x, x.shape[0] + 1


DELICATE = {
    "writes": writes,
    "cancels": lambda x: ((x - x.mean(0)).sum(0), (x.sin() - x.sin().mean()).sum()),
    "steps": lambda x: ((x.exp().log() * 64).floor(), x.sigmoid().logit() > x, x.tanh().argmax(0)),
    "not finite": lambda x: (x.log() / (x - x)).softmax(0),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", DELICATE)
def test_right_kernels_pass(name, dtype):
    x = (ramp(513, 33) * 64).round().div(64).to(dtype)
    ours, theirs = x.clone(), x.clone()
    got = compiled(DELICATE[name], check=True)(ours)
    assert_same((got, ours), (compiled(DELICATE[name])(theirs), theirs))


def test_a_checked_training_step_is_the_usual_one():
    model = torch.nn.Sequential(small_model(), torch.nn.Dropout())
    states = []
    for each, check in ((copy.deepcopy(model), True), (model, False)):
        torch.manual_seed(0)
        compiled(each, check=check)(ramp(3, 2, 8)).square().sum().backward()
        states.append([each.state_dict(), [x.grad for x in each.parameters()], torch.rand(1)])
    assert_same(*states)


@pytest.mark.parametrize("step", ["_check._copy", "_check.difference", "_shadow.difference"])
def test_a_check_that_runs_out_of_memory_lets_the_call_go_on(step, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(f"npu_mlir.{step}", fail)
    got = compiled(two_layers, check=True)(*two_layers_inputs())
    torch.testing.assert_close(got, two_layers(*two_layers_inputs()))


def test_a_wrong_store_is_mended(monkeypatch, tmp_path):
    mistranslate(monkeypatch)
    x = ramp(3, 4)
    with pytest.warns(npu_mlir.CheckWarning, match="aten.sub_"):
        compiled(lambda x: x[1].sub_(2).shape, check=True, dump=tmp_path)(x)
    assert_same(x[1], ramp(3, 4)[1] - 2)


def test_a_dump_has_each_stage(tmp_path):
    fn, x = lambda x: (x @ x).relu() @ x, ramp(4, 4).requires_grad_()
    for _ in range(2):
        compiled(fn, dump=tmp_path / "new")(x).sum().backward()
    folders = sorted((tmp_path / "new").iterdir())
    assert [each.name for each in folders] == ["0_forward", "1_backward", "2_forward", "3_backward"]
    texts = {path.name: path.read_text() for path in folders[0].iterdir()}
    assert "aten.relu" in texts["graph.py"] and "npu.relu" in texts["before.mlir"]
    assert "npu.launch" in texts["after.mlir"] and "kernel main_kernel_0" in texts["report.txt"]
    assert "@triton.jit" in texts["kernels.py"] and "hacc.entry" in texts["ascend.mlir"]
    assert texts["graph.dot"].count("->") == 2 and "aten.mm" in texts["graph.dot"]
    with pytest.raises(Exception, match="cannot dump to"):
        compiled(fn, dump=folders[0] / "graph.py")(x)
    with pytest.raises(Exception, match="'check' takes True or False"):
        compiled(fn, check="no")(x)


def test_pytorchs_logs_have_them_too(tmp_path):
    program = "import torch; torch.compile(lambda x: x.relu(), backend='npu_mlir')(torch.ones(3))"
    settings = {"TORCH_LOGS": "ir_pre_fusion,output_code", "TORCH_TRACE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True
    )
    assert "npu.relu" in done.stderr and "@triton.jit" in done.stderr, done.stderr
    assert "npu.launch" not in done.stderr
    trace = "".join(path.read_text() for path in tmp_path.iterdir())
    assert all(each in trace for each in ("npu.relu", "npu.launch", "@triton.jit", "digraph"))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_the_profiler_names_what_kernels_compute(device):
    function = compiled(lambda x: ((x + 1).relu() @ x).softmax(1).double().sin())
    x = ramp(64, 64).to(device)
    function(x)
    with torch.profiler.profile() as profile:
        function(x)
    names = [event.name for event in profile.events() if event.name.startswith("npu_mlir::")]
    assert names[0] == "npu_mlir::add_relu" and "softmax" in names[1] and "sin" in names[-1]
