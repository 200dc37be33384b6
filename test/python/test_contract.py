"""What PyTorch expects of a back end: options, modes, version counters and unusual tensors."""

import pytest
import torch
from harness import assert_same, check, compiled, ramp, small_model
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

BF16 = torch.bfloat16


def test_the_entry_point_needs_no_import():
    x = ramp(5)
    assert_same(torch.compile(lambda x: x * 3 - 1, backend="npu_mlir")(x), x * 3 - 1)


def test_inductors_modes_are_accepted():
    x = ramp(5)
    assert_same(torch.compile(torch.neg, backend="npu_mlir", mode="reduce-overhead")(x), -x)


@pytest.mark.parametrize(
    "options, message", [({"target": "tpu"}, "ascend910b4"), ({"traget": "cpu"}, "traget")]
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 2, backend="npu_mlir", options=options)(ramp(2))


def test_a_write_is_known_to_autograd():
    x = ramp(4)
    loss = (torch.ones(4, requires_grad=True) * x).sum()
    compiled(lambda x: x.add_(1))[0](x)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_a_write_before_an_error_is_known_to_autograd():
    function, _ = compiled(lambda x, i: (x.add_(1), i // i))
    x = torch.zeros(4)
    with pytest.raises(RuntimeError, match="zero"):
        function(x, torch.zeros(3, dtype=torch.int32))
    assert x._version == 1


def test_a_write_leaves_a_lazy_clone_alone():
    x = torch.zeros(4)
    clone = x._lazy_clone()
    compiled(lambda x: x.add_(1))[0](x)
    assert (x.tolist(), clone.tolist()) == ([1] * 4, [0] * 4)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_autocast_in_each_gradient_mode(mode):
    model = small_model().eval()
    function, tally = compiled(model)
    with mode(), torch.autocast("cpu", BF16):
        got, want = function(ramp(3, 2, 8)), model(ramp(3, 2, 8))
    torch.testing.assert_close(got, want, rtol=0.02, atol=0.01)
    assert tally.ops and got.requires_grad == want.requires_grad


def test_modes_set_inside_the_function():
    def fn(x, w):
        with torch.no_grad(), torch.autocast("cpu", BF16):
            y = (x @ w) * 2
        torch.set_grad_enabled(False)
        return y

    with torch.enable_grad():
        got = compiled(fn)[0](ramp(2, 2), ramp(2, 2).requires_grad_())
        assert not torch.is_grad_enabled() and not got.requires_grad
        assert_same(got, fn(ramp(2, 2), ramp(2, 2)))


def test_an_error_leaves_the_gradient_mode_alone():
    def fn(i):
        quotient = i // i
        torch.set_grad_enabled(False)
        return quotient

    with torch.enable_grad():
        with pytest.raises(RuntimeError, match="zero"):
            compiled(fn)[0](torch.zeros(3, dtype=torch.int32))
        assert torch.is_grad_enabled()


def test_autocast_around_a_backward_pass_changes_nothing():
    fn = lambda x: (x @ x).relu() * x
    ours, theirs = (ramp(3, 3).round().requires_grad_() for _ in range(2))
    loss = (compiled(lambda x: fn(x) @ x)[0](ours)).sum()
    with torch.autocast("cpu", BF16):
        loss.backward()
    (fn(theirs) @ theirs).sum().backward()
    assert_same(ours.grad, theirs.grad)


def test_a_function_mode_acts_once():
    class AddsToProducts(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, op, _types, args=(), kwargs=None):
            result = op(*args, **(kwargs or {}))
            return result + 100 if op is torch.mul else result

    with AddsToProducts():
        got = compiled(lambda x: torch.mul(x, 2) + 1)[0](torch.ones(3))
    assert got.tolist() == [103] * 3


GRADIENTS = {
    "negated": lambda y, x: torch.autograd.grad(y, x, torch._neg_view(ramp(4))),
    "zero": lambda y, x: torch.autograd.grad(y.sgn().sum(), x)[0].abs(),
    "zero, at an offset": lambda y, x: torch.autograd.grad(
        y, x, torch._efficientzerotensor(4000)[3996:]
    )[0].abs(),
    "batched": lambda y, x: torch.autograd.grad(y, x, torch.eye(4), is_grads_batched=True),
}


@pytest.mark.parametrize("kind", GRADIENTS)
def test_gradients_that_are_not_plain_memory(kind):
    fn, x = lambda x: x * x + 1, ramp(4).requires_grad_()
    assert_same(GRADIENTS[kind](compiled(fn)[0](x), x), GRADIENTS[kind](fn(x), x))


def test_negated_and_conjugate_views():
    def fn(z, x):
        return z.conj().imag * 2 + x, x.add_(1)

    def make():
        z = lambda: torch.complex(ramp(4), ramp(4, low=1.0))
        return [(z(), z().imag), (z().conj(), z().conj().imag)]

    check(fn, make, all_compiled=False)


def test_tensors_with_no_memory():
    function, _ = compiled(lambda x: x * 2 + 1)
    assert function(torch._efficientzerotensor(4000)[3998:]).tolist() == [1, 1]
    with FakeTensorMode():
        assert function(torch.ones(4000)[3998:]).shape == (2,)


def test_dual_tensors_keep_their_tangents():
    function, x = compiled(lambda x: x * x + 1)[0], ramp(4)
    function(x)
    with forward_ad.dual_level():
        y = function(forward_ad.make_dual(x, torch.ones(4)))
        assert_same(forward_ad.unpack_dual(y).tangent, 2 * x)


def test_a_number_may_outgrow_i64():
    check(lambda x, n: x * n, lambda: [(ramp(4), n) for n in (2, 3, 2**63 + 5)])
