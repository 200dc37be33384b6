"""Ctrl-C stops the work, and leaves arguments, modes and caches fit for the next call."""

import _thread
import itertools
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy
import pytest
import torch
from harness import assert_same, compiled, ramp, without_dynamo
from processes import TOOLS

import npu_mlir
from npu_mlir import _devices

PACKAGE = (str(Path(npu_mlir.__file__).parent), "<npu_mlir>")


def is_interrupted(work, moment):
    """Raise KeyboardInterrupt at the n-th place in our Python where a signal's handler can run."""
    moments = itertools.count()

    def watch(frame, event, _argument):
        code = frame.f_code  # Closing a generator counts as a call, but runs no handler.
        is_ours = code.co_filename.startswith(PACKAGE) and code.co_name != "<genexpr>"
        if is_ours and event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert next(moments) <= moment, "the interrupt was swallowed"
    return False


def update(a, b):
    a.add_(1)
    b.add_(1)
    return a * 2, b * 3


@pytest.mark.parametrize("needs_gradients", [False, True])
def test_during_compilation(needs_gradients):
    def fn(x):
        with torch.no_grad():
            scale = x.abs()
        return (x * scale).sum(0) + 1

    def work():
        y = function(x)
        return (y, torch.autograd.grad(y.sum(), x)) if needs_gradients else y

    x, function = ramp(2, 3).requires_grad_(needs_gradients), fn
    want = work()
    for power in itertools.count():
        _devices._program.cache_clear()
        function, _ = compiled(fn)
        if not is_interrupted(work, 3**power):
            break
        assert torch.is_grad_enabled() and not torch._C._len_torch_dispatch_stack()
        assert_same(work(), want)
    assert power > 4


def test_at_each_moment_of_a_call_that_writes():
    function, _ = compiled(lambda a, b: (update(a, b)[0].flip(0), b * 3))
    for moment in itertools.count():
        a, b = torch.zeros(1 << 23), torch.zeros(7)  # Python allocates a temporary this large.
        with torch.autocast("cpu"):
            kept = function(a, b)[1]
            if not is_interrupted(lambda a=a, b=b: function(a, b), moment):
                break
            assert torch.is_grad_enabled() and torch.is_autocast_enabled("cpu")
        count = b[0].item()
        assert count in (1, 2) and a._version >= count and a[0] == a[-1] == count
        assert [y[-1].item() for y in function(a, b)] == [2 * count + 2, 3 * count + 3]
        assert kept.tolist() == [3] * 7
    assert moment > 3


def test_a_signal_stops_a_graph_at_its_next_call(request):
    before = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    library = torch.library.Library("interrupts", "FRAGMENT")
    library.define("press(Tensor x) -> Tensor")
    library.impl("press", lambda x: (_thread.interrupt_main(), x + 1)[1], "CPU")
    library.impl("press", torch.empty_like, "Meta")
    fn = lambda a, b: (a.add_(1), b.add_(torch.ops.interrupts.press(a).cumsum(0)))
    a, b = torch.zeros(3), torch.zeros(3)
    function, _ = without_dynamo(fn, a, b)
    with pytest.raises(KeyboardInterrupt):
        function(a, b)
    library._destroy()
    assert (a.tolist(), b.tolist()) == ([1] * 3, [0] * 3)


def test_an_allocation_between_two_writes():
    function = npu_mlir.compile("""
      func.func @f(%a: memref<3xf32>, %b: memref<4xf32>, %x: tensor<3xf32>, %y: tensor<2x2xf32>) {
        bufferization.materialize_in_destination %x in writable %a
            : (tensor<3xf32>, memref<3xf32>) -> ()
        %flat = tensor.collapse_shape %y [[0, 1]] : tensor<2x2xf32> into tensor<4xf32>
        bufferization.materialize_in_destination %flat in writable %b
            : (tensor<4xf32>, memref<4xf32>) -> ()
        return
      }""")
    x, transposed = numpy.ones(3, "f"), numpy.ones((2, 2), "f").T
    for moment in itertools.count():
        a, b = numpy.zeros(3, "f"), numpy.zeros(4, "f")
        if not is_interrupted(lambda a=a, b=b: function(a, b, x, transposed), moment):
            break
        assert len({*a, *b}) == 1
    assert moment > 10


def test_a_signal_in_a_loop_of_large_calls():
    a, b, started = torch.zeros(1 << 23), torch.zeros(1 << 16), threading.Event()
    function, _ = without_dynamo(update, a, b)  # A guard can swallow any exception.
    main = threading.get_ident()
    sender = threading.Thread(
        target=lambda: started.wait() and signal.pthread_kill(main, signal.SIGINT)
    )
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        sender.start()
        with pytest.raises(KeyboardInterrupt):
            for _ in range(1000):
                function(a, b)
                started.set()
    finally:
        signal.signal(signal.SIGINT, previous)
    count = a[0].item()
    assert (a == count).all() and (b == count).all()
    assert (function(a, b)[0] == 2 * count + 2).all()


def test_npu_run_ends_and_keeps_the_old_output(tmp_path):
    source, output = tmp_path / "endless.mlir", tmp_path / "output"
    source.write_text("""
      func.func @f(%m: memref<i1>, %x: tensor<2xf64>) -> tensor<2xf64> {
        %y = npu.neg %x : (tensor<2xf64>) -> tensor<2xf64>
        scf.while : () -> () {
          %true = arith.constant true
          memref.store %true, %m[] : memref<i1>
          scf.condition(%true)
        } do {
          scf.yield
        }
        return %y : tensor<2xf64>
      }""")
    output.write_text("old")
    command = ["env", "--default-signal=INT", TOOLS / "npu-run", source, "--seed=1", "-o", output]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "lacks f64" in process.stderr.readline()  # It has been compiled.
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == -signal.SIGINT
        finally:
            process.kill()
    assert output.read_text() == "old" and {*tmp_path.iterdir()} == {source, output}
