"""torch.compile on the path for devices: on a GPU if there is one, else in Triton's interpreter."""

import math
import re
import subprocess
import sys
import threading

import pytest
import torch
import triton_interpreter

from npu_mlir import _devices, _triton, selfcheck

pytestmark = [
    pytest.mark.filterwarnings("error:npu_mlir "),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
only_gpu = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """Each launch that went through Python."""
    if DEVICE.type == "cpu":
        triton_interpreter.enable(monkeypatch)
        monkeypatch.setattr(_devices, "_runs_triton", lambda _device: True)
        monkeypatch.setattr(_triton, "obstacle", lambda _device: None)
    seen, real_run = [], _triton._Launcher.run

    def spying_run(self, kernel, views):
        seen.append(list(map(_triton._operand, views)))
        return real_run(self, kernel, views)

    monkeypatch.setattr(_triton._Launcher, "run", spying_run)
    _triton._import.cache_clear()
    _devices._driver.cache_clear()
    torch.compiler.reset()
    yield seen
    torch.compiler.reset()


def compiled(function, target=None, **flags):
    return torch.compile(function, backend="npu_mlir", options={"target": target}, **flags)


def ramp(*shape, dtype=torch.float32):
    return selfcheck.ramp(*shape, dtype=dtype).to(DEVICE)


@pytest.mark.parametrize("target", ["cuda", "ascend910b4"])
@pytest.mark.parametrize("check", [*selfcheck.core_faults()], ids=lambda check: check.name)
def test_core_faults(check, target, launches):
    selfcheck.run(check, DEVICE, target)
    assert launches


def test_a_host_scalar_is_passed_by_value(launches):
    x, scale = ramp(64, dtype=torch.bfloat16), torch.tensor(0.25, dtype=torch.float64)
    assert torch.equal(compiled(lambda x, s: x * s)(x, scale), x * scale)
    assert [type(each) for each in launches[0]] == [torch.Tensor, float, torch.Tensor]


def test_views_are_written_in_place(launches):
    def update(x, y):
        x[1:, ::2].mul_(y.T).add_(1)

    x, want, y = ramp(5, 8), ramp(5, 8), ramp(4, 4)
    compiled(update)(x, y)
    update(want, y)
    assert torch.equal(x, want) and launches


def test_shifted_writes_read_the_old_values():
    def shift(x):
        x[1:] = x[:-1] * 2

    x, want = ramp(5000), ramp(5000)
    compiled(shift, "cuda")(x)
    shift(want)
    assert torch.equal(x, want)


def test_what_the_target_lacks_runs_on_the_host(launches):
    def function(x):
        return ((x + 1).double() * 0.1).float() * 3

    x = ramp(100)
    assert torch.equal(compiled(function, "ascend910b4")(x), function(x))
    assert launches and all(t.dtype == torch.float32 for each in launches for t in each)


@pytest.mark.parametrize("exponent", [1.3, 1.5])
def test_powers_of_a_changing_exponent(exponent):
    x = ramp(300).abs()
    torch.testing.assert_close(compiled(torch.pow, "cuda", dynamic=True)(x, exponent), x**exponent)


def test_powers_by_halves_are_exact_where_they_can_be():
    whole = torch.arange(1.0, 4097 if DEVICE.type == "cuda" else 50, dtype=torch.float64)
    roots = whole.outer(2.0 ** torch.arange(-74.0, 52, dtype=torch.float64)).flatten()
    edges = torch.tensor([0.0, 1e-45, 0.3, 1.0, 7.7, 3e38, math.inf, math.nan])
    x = torch.cat([roots.square().float(), roots.float(), edges, -edges])
    function = compiled(lambda x, e: x**e, "cuda", dynamic=True)
    for exponent in (0.0, 1.0, 1.5, 2.5, 4.0, 5.0, 15.5, 31.0, 31.5, -1.5, -3.0, -4.0, -31.5):
        got, want = function(x.to(DEVICE), exponent).cpu(), x.double() ** exponent
        selfcheck.compare(got, want.float(), ulps=2)
        exact = want.float().double() == want
        assert torch.equal(got[exact].view(torch.int32), want[exact].float().view(torch.int32))


def test_gradients(launches):
    def loss(x):
        return (torch.nn.functional.gelu(x) * x).sum()

    x = ramp(7, 9).requires_grad_()
    (got,), (want,) = (torch.autograd.grad(f(x), x) for f in (compiled(loss), loss))
    torch.testing.assert_close(got, want)
    assert len(launches) >= 2


@pytest.mark.parametrize(
    ("name", "target"),
    [("Ascend910B2C", "ascend910b1"), ("Ascend950PR_9579", "ascend-a5"), ("Ascend310P3", None)],
)
def test_the_target_comes_from_the_chip(name, target, monkeypatch):
    class Npu:
        type, index = "npu", 0
        get_device_name = staticmethod(lambda _device: name)

    monkeypatch.setattr(torch, "get_device_module", lambda _device: Npu)
    assert _triton.target_of(Npu) == target


def test_selfcheck_says_why_it_cannot_start(capsys):
    assert selfcheck.main(["--device", "abacus"]) == 1
    assert capsys.readouterr().err.startswith("error: cannot use abacus")


@only_gpu
def test_repeated_launches_skip_python(launches):
    function, memory = compiled(lambda x, n: x * n + 1, dynamic=True), ramp(4200)
    for _ in range(3):
        for x in (memory[:4096], memory[1:4097], memory[:777]):
            for n in (3, 2**40):
                assert torch.equal(function(x, n), x * n + 1)
    assert len(launches) <= 4


@only_gpu
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.bfloat16], ids=str)
def test_repeated_launches_pass_narrow_scalars(dtype):
    fn = lambda c, x, s: torch.where(c, x, s)
    function, c, x = compiled(fn), ramp(99) > 0, ramp(99).abs().to(dtype)
    for value in (1, 0, 200, 16, 1):
        s = torch.tensor(value).to(dtype)
        assert torch.equal(function(c, x, s), fn(c, x, s))


@only_gpu
def test_a_stream_set_inside_the_function():
    def fn(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = (x @ x) * 2 + 1
        torch.cuda.current_stream().wait_stream(side)
        return y - 3

    side, function = torch.cuda.Stream(), compiled(fn)
    for value in (1.0, 2.0, 3.0):
        x = torch.full((4096, 4096), value, device=DEVICE)
        assert (function(x) == 8192 * value * value - 2).all()


@only_gpu
def test_kernels_run_on_the_current_stream_with_no_synchronisation():
    function, x = compiled(lambda x, s: x * s), ramp(4096)
    function(x, torch.tensor(2.0, dtype=torch.float64))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # Capture fails on a blocking copy or a wait.
        y = function(x, torch.tensor(3.0, dtype=torch.float64))
    x.fill_(5)
    graph.replay()
    assert y.tolist() == [15] * 4096


@only_gpu
def test_new_threads_launch_too():
    function, x, answers = compiled(lambda x: x * 2 + 1), ramp(999), []
    function(x)
    threads = [threading.Thread(target=lambda: answers.append(function(x))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [torch.equal(answer, x * 2 + 1) for answer in answers] == [True] * 4


@only_gpu
def test_pow_is_exact_where_it_can_be():
    whole = torch.arange(1.0, 4097, dtype=torch.float64)
    roots = whole.outer(2.0 ** torch.arange(-149.0, 128, dtype=torch.float64)).flatten().to(DEVICE)
    powers = roots.expand(24, -1).cumprod(0)
    fits = (powers.float().double() == powers) & powers.isfinite() & (powers > 0)
    function = compiled(lambda a, b: a**b, dynamic=True)
    for degree in (1, 2, 4, 8):
        exponents = torch.arange(1.0, 25, device=DEVICE)[:, None] / degree
        exact = fits & fits[degree - 1]
        got = function(powers[degree - 1].float(), exponents)
        assert torch.equal(got[exact], powers[exact].float())


@only_gpu
def test_more_than_2_to_the_31_elements():
    x = torch.ones(2**31 + 4096, dtype=torch.int8, device=DEVICE)
    x[-1] = 5
    function = compiled(lambda x: x * 3)
    assert all(torch.equal(function(x), x * 3) for _ in range(2))


@only_gpu
def test_more_transposed_matrices_than_a_grid_has_blocks():
    x = torch.tensor([[1, 2], [3, 4]], dtype=torch.int8, device=DEVICE).repeat(2**31 + 8, 1, 1)
    assert compiled(lambda x: x * 5 + x.mT)(x)[-9:].tolist() == [[[6, 13], [17, 24]]] * 9


@only_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_transformer_trains(dtype, launches):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).to(DEVICE, dtype)
    function = compiled(model)
    for length in (64, 64, 37):
        x, weights = torch.randn(2, 4, length, 256, device=DEVICE, dtype=dtype)
        outputs = [f(x) for f in (function, model)]
        got, want = ([y, *torch.autograd.grad(y, model.parameters(), weights)] for y in outputs)
        for ours, eager in zip(got, want, strict=True):
            error = (ours - eager).float().norm() / eager.float().norm()
            assert error < 8 * torch.finfo(dtype).eps
    assert launches


def refuse(monkeypatch, is_refused):
    """Makes the device's compiler fail on the modules whose text `is_refused` picks."""
    real_import = _triton._import

    def failing_import(code):
        if "@triton.jit\ndef npu_" in code and is_refused(code):
            raise subprocess.CalledProcessError(1, "compiler")
        return real_import(code)

    monkeypatch.setattr(_triton, "_import", failing_import)
    monkeypatch.setattr(_triton, "_refusals", {})
    monkeypatch.setattr(_triton, "_warned", set())


def test_a_refused_kernel_gets_a_smaller_tile(monkeypatch):
    tiles = []

    def is_refused(code):
        tiles.append(int(re.findall(r"tl.arange\(0, (\d+)\)", code)[0]))
        return len(tiles) < 3

    refuse(monkeypatch, is_refused)
    x = ramp(200_000)
    assert torch.equal(compiled(lambda x: x * 2, "ascend910b4")(x), x * 2)
    assert tiles == [tiles[0], tiles[0] // 2, tiles[0] // 4]


def test_kernels_that_stay_refused_run_in_pytorch_with_one_warning(monkeypatch):
    def function(x, w):
        x.add_(1)  # This kernel is taken, and has written before the others are refused.
        y = (x @ w).exp().softmax(0)
        return x.mul_((y @ w).exp())

    refuse(monkeypatch, lambda code: "exp" in code.rpartition("def npu_")[2])
    x, want, w = ramp(5, 8) / 9, ramp(5, 8) / 9, ramp(8, 8) / 9
    with pytest.warns(UserWarning, match="Triton cannot compile.*CalledProcessError") as warned:
        ours = compiled(function, "cuda")
        for _ in range(2):
            torch.testing.assert_close(ours(x, w), function(want, w))
    assert sum("Triton" in str(each.message) for each in warned) == 1


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
@pytest.mark.parametrize("target", ["cuda", "ascend-a5"])
def test_fp8_is_stored_and_read(target, dtype, launches):
    x = ramp(30, 40) * 77
    small = compiled(lambda x: (x * 0.5).to(dtype), target)(x)
    assert torch.equal(small.view(torch.uint8), (x * 0.5).to(dtype).view(torch.uint8))
    assert torch.equal(compiled(lambda x: x.float() + 1, target)(small.T), small.T.float() + 1)
    assert len(launches) == 2


def test_norms_and_their_gradients():
    def loss(x, w):
        return (torch.nn.functional.layer_norm(x, (40,), w).log_softmax(-1) * x).mean()

    operands = ramp(70, 40).sin().requires_grad_(), ramp(40).requires_grad_()
    got, want = (
        torch.autograd.grad(f(*operands), operands) for f in (compiled(loss, "cuda"), loss)
    )
    torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-4)


@only_gpu
@pytest.mark.parametrize("source", [torch.float16, torch.float32, torch.float64], ids=str)
def test_a_float_that_does_not_fit_converts_as_in_eager(source):
    def function(x):
        return [x.to(dtype) for dtype in selfcheck.INTEGERS]

    values = [0.0, 1.5, 200, 300, 40000, 70000, 3e9, 5e9, 1e19, 1e30, math.inf, math.nan]
    x = torch.tensor([*values, *(-each for each in values)], dtype=source, device=DEVICE)
    assert [y.tolist() for y in compiled(function)(x)] == [y.tolist() for y in function(x)]


@only_gpu
def test_an_index_out_of_range_stops_the_device():
    program = """import torch
lookup = torch.compile(lambda table, i: table[i] * 2, backend="npu_mlir")
for index in (3, 9):
    print(lookup(torch.ones(9, 4, device="cuda"), torch.tensor([index], device="cuda")).sum())"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode and done.stdout.count("tensor(8.") == 1
    assert "npu_mlir" in done.stderr and "index out of range" in done.stderr


@only_gpu
@pytest.mark.parametrize("length", [24, 128, 197, 1000, 3001, 30000, 250002])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_row_has_the_same_bits_in_any_batch(length, dtype):
    def normed(x, w):
        return x.sum(-1, dtype=torch.float32), torch.nn.functional.layer_norm(x, w.shape, w).float()

    function, w = compiled(normed), torch.randn(length, device=DEVICE, dtype=dtype)
    x = torch.randn(300, length, device=DEVICE, dtype=dtype)
    batches = [function(x[:rows], w) for rows in (300, 2)]
    alone = [function(x[row : row + 1].clone(), w) for row in range(16)]
    for i in range(2):
        assert torch.equal(batches[0][i][:2], batches[1][i])
        assert torch.equal(batches[0][i][:16], torch.cat([each[i] for each in alone]))


@only_gpu
def test_a_layer_can_be_captured_in_a_graph():
    def layer(ids, table, w, s):
        h = torch.nn.functional.rms_norm(table[ids] * s, (256,)) @ w
        return h.log_softmax(-1), h.sum(0), torch.where(h > 0, 1.0, 0.0).mean()

    ids, table = torch.arange(640, device=DEVICE), torch.randn(700, 256, device=DEVICE)
    arguments = ids, table, torch.randn(256, 70000, device=DEVICE), torch.tensor(0.5).double()
    function, graph = compiled(layer), torch.cuda.CUDAGraph()
    function(*arguments)
    with torch.cuda.graph(graph):  # Capture fails on a blocking copy or a wait.
        results = function(*arguments)
    ids.add_(7)
    graph.replay()
    torch.testing.assert_close(results, layer(*arguments), rtol=1e-4, atol=1e-2)
