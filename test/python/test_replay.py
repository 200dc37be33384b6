"""Replay must show in nothing but speed. All but the first tests need a CUDA device."""

import gc
import threading

import pytest
import torch

from npu_mlir import _C, _capture, _recording

on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def recorded(index, *arguments):
    staged = index.find(arguments, 0)
    assert isinstance(staged, tuple)
    return staged, index.find(arguments, 0, staged)


def test_a_call_is_recorded_once_it_repeats():
    index, x, w = _C.Recordings("mfi", 1 << 20), torch.ones(4), torch.ones(4)
    assert index.find((x, w, 1), 0) is None
    assert recorded(index, x, w, 1) == ((), 0)
    assert index.find((x, w, 1), 0) == 0
    assert index.find((x, w, 1), 1) is None
    for others in [(x, w, 2), (x[:3], w, 1), (x, w.clone(), 1), (x.view(torch.int32), w, 1)]:
        assert index.find(others, 0) is None


def test_what_moves_is_staged_unless_it_is_large_or_written():
    index, w = _C.Recordings("mw", 16), torch.ones(8)
    small, large = [torch.ones(4) for _ in range(4)], [torch.ones(5) for _ in range(4)]
    assert [index.find((x, w), 0) for x in [*large, *small[:2]]] == [None] * 6
    assert recorded(index, small[2], w) == ((0,), 0)
    assert index.find((small[3], w), 0) == 0
    assert index.find((w[2:6], w), 0) is None


def test_host_numbers_are_told_apart_by_their_bits():
    index, rate = _C.Recordings("hr", 0), torch.tensor(0.5)
    index.find((rate, 0.0), 0)
    recorded(index, rate, 0.0)
    assert index.find((rate.clone(), 0.0), 0) == 0
    assert index.find((rate, -0.0), 0) is None
    assert index.find((rate.add_(1), 0.0), 0) is None


@pytest.fixture
def plays(monkeypatch):
    count, play = [], _recording.Recording.play

    def counted(self, inputs):
        results = play(self, inputs)
        count.extend([1] * (results is not None))
        return results

    monkeypatch.setattr(_recording.Recording, "play", counted)
    torch.compiler.reset()
    torch.manual_seed(0)
    return count


def compiled(function, **settings):
    return torch.compile(function, backend="npu_mlir", **settings)


def layers(*between):
    parts = [
        part for _ in range(8) for part in (torch.nn.Linear(64, 64), torch.nn.Tanh(), *between)
    ]
    return torch.nn.Sequential(*parts).cuda()


def batch(rows=16):
    return torch.randn(rows, 64, device="cuda")


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


@on_cuda
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_results_are_kept_and_inputs_move(plays, mode):
    model, inputs = layers(), [batch() for _ in range(10)]
    with mode():
        results = [*map(compiled(model), inputs)]
        assert_close(results, [*map(model, inputs)])
    assert len(plays) >= 5


@on_cuda
@torch.no_grad()
def test_weights_and_host_scalars_change(plays):
    model, x, scale = layers(), batch(), torch.tensor(2.0, dtype=torch.float64)
    eager = lambda x, scale: model(x) * scale
    ours = compiled(eager)
    for change in (
        lambda: model[0].weight.mul_(2),
        lambda: setattr(model[2].weight, "data", model[2].weight * 3),
        lambda: scale.fill_(5),
    ):
        change()
        plays.clear()
        for _ in range(5):
            assert_close(ours(x, scale), eager(x, scale))
        assert plays


@on_cuda
@torch.no_grad()
def test_writes_and_aliases(plays):
    model = layers()

    def eager(x, total):
        y = model(x)
        return total.add_(y), y, y[1:].t(), x[2]

    ours, totals = compiled(eager), [torch.zeros(16, 64, device="cuda") for _ in range(2)]
    for x in [batch() for _ in range(8)]:
        version = totals[0]._version
        got = ours(x, totals[0])
        assert_close(got, eager(x, totals[1]))
        assert got[0] is totals[0] and totals[0]._version > version
        assert got[2]._base is got[1] and got[3]._base is x
    assert plays


@on_cuda
@torch.no_grad()
def test_dropout_draws_as_eager_does(plays):
    model, x = layers(torch.nn.Dropout(0.1)), batch()
    runs = []
    for function in (compiled(model), model):
        torch.manual_seed(1)
        runs.append([function(x) for _ in range(8)] + [torch.rand(4, device="cuda")])
    assert_close(*runs)
    assert plays


@on_cuda
@pytest.mark.parametrize("forwards", [1, 2])
def test_training(plays, forwards):
    runs, inputs = [], [batch() for _ in range(24)]
    for wrap in (compiled, lambda model: model):
        torch.manual_seed(1)
        model, kept = layers(), []
        function, optimizer = wrap(model), torch.optim.SGD(model.parameters(), lr=0.1)
        for x in inputs:
            optimizer.zero_grad()
            losses = [function(x + i).square().mean() for i in range(forwards)]
            for loss in losses:
                loss.backward()
            optimizer.step()
            kept.append((losses, model[0].weight.grad))
        runs.append(kept)
    assert_close(*runs)
    assert len(plays) > len(inputs)  # So backward passes were replayed too.


@on_cuda
@pytest.mark.parametrize("own_streams", [False, True])
def test_threads_and_streams(plays, own_streams):
    model, failures = layers().requires_grad_(False), []
    ours = compiled(model)
    streams = [torch.cuda.Stream() if own_streams else None for _ in range(3)]

    def work(stream, calls):
        with torch.cuda.stream(stream):
            inputs = [batch() for _ in range(calls)]
            pairs = zip([*map(ours, inputs)], map(model, inputs), strict=True)
            failures.extend(pair for pair in pairs if not torch.allclose(*pair, atol=1e-4))

    for stream in streams:
        work(stream, 6)
    plays.clear()
    threads = [threading.Thread(target=work, args=(stream, 200)) for stream in streams]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures and len(plays) == 600


@on_cuda
def test_a_busy_thread_is_not_disturbed(plays):
    ours, x, done, errors = compiled(layers().requires_grad_(False)), batch(), threading.Event(), []

    def draw():
        try:
            while not done.is_set():
                batch()
                torch.cuda.synchronize()
        except RuntimeError as error:
            errors.append(error)

    ours(x)
    thread = threading.Thread(target=draw)
    thread.start()
    for _ in range(20):
        ours(x)
    done.set()
    thread.join()
    for _ in range(40):
        ours(x)
    assert plays and not errors


@on_cuda
@torch.no_grad()
def test_many_shapes_hold_bounded_memory(plays, monkeypatch):
    gc.collect()
    device, model = torch.device("cuda", 0), layers()
    share = torch.cuda.get_device_properties(0).total_memory // (150 << 20)
    monkeypatch.setattr(_capture, "SHARE_OF_MEMORY", share)
    ours, before = compiled(model, dynamic=True), torch.cuda.memory_reserved()
    for rows in range(16384, 16384 + 40 * 16, 16):
        x = batch(rows)
        for _ in range(4):
            assert_close(ours(x), model(x))
    torch.cuda.empty_cache()
    assert plays and torch.cuda.memory_reserved() - before < 256 << 20
    del ours
    torch.compiler.reset()
    gc.collect()
    assert _capture.Pool.room(device) >= 150 << 20


@on_cuda
@torch.no_grad()
def test_inside_the_users_capture(plays):
    model, x, graph = layers(), batch(), torch.cuda.CUDAGraph()
    ours = compiled(model)
    for _ in range(5):
        ours(x)
    with torch.cuda.graph(graph):
        y = ours(x)
    x.copy_(batch())
    graph.replay()
    assert_close(y, model(x))


@torch.library.custom_op("replay_test::count", mutates_args=())
def count(x: torch.Tensor) -> torch.Tensor:
    COUNTED.append(1)
    return x.clone()


count.register_fake(torch.empty_like)
COUNTED = []


@on_cuda
@torch.no_grad()
@pytest.mark.parametrize(
    "last",
    [
        count,
        lambda y: y.cpu(),
        lambda y: y + torch.rand(()),
        lambda y: torch.linalg.inv(y[:, :16] + 9 * torch.eye(16, device="cuda")),
    ],
)
def test_what_cannot_be_recorded_runs_as_before(plays, last):
    model, x = layers(), batch()
    eager, runs = lambda x: last(model(x)), []
    for function in (compiled(eager), eager):
        torch.manual_seed(1)
        runs.append([function(x) for _ in range(6)] + [batch()])
    assert_close(*runs)
    assert not plays
    ours = compiled(model)
    assert_close([ours(x) for _ in range(6)], [model(x)] * 6)
    assert plays


@on_cuda
@torch.no_grad()
@pytest.mark.parametrize("wanted", [False, True])
def test_the_option(plays, wanted):
    function, x = layers() if not wanted else torch.nn.Tanh(), batch()
    ours = compiled(function, options={"replay": wanted})
    assert_close([ours(x) for _ in range(6)], [function(x)] * 6)
    assert bool(plays) == wanted
