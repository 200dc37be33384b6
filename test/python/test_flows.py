"""Short stretches of a user's program, each of which must end as it does in eager.

A flow takes `wrap`, which compiles a function or leaves it be, and returns all that it can see.
"""

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, compiled, ramp
from torch.utils._pytree import tree_leaves
from torch_programs.custom_ops import custom


def whole(*shape, dtype=torch.float32, start=0):
    """Small integers, whose sums are exact in any order."""
    steps = torch.arange(start, start + torch.Size(shape).numel())
    return (steps * 5 % 13 - 6).view(shape).to(dtype)


def parameter(*shape, **options):
    return torch.nn.Parameter(whole(*shape, **options))


def is_refused(fn, *args):
    try:
        fn(*args)
    except RuntimeError:
        return True
    return False


def flow(run=None, *, exact=True, in_kernels=True):
    """Makes a test of a flow."""
    if run is None:
        return lambda run: flow(run, exact=exact, in_kernels=in_kernels)

    def test():
        tallies = []

        def wrap(fn, **options):
            function, tally = compiled(fn, **options)
            tallies.append(tally)
            return function

        torch.manual_seed(0)
        want = tree_leaves(run(lambda fn, **_: fn))
        torch.manual_seed(0)
        got = tree_leaves(run(wrap))
        assert_same(got, want, exact)
        needs = [[getattr(each, "requires_grad", None) for each in side] for side in (got, want)]
        assert needs[0] == needs[1]
        assert any(tally.ops for tally in tallies) or not in_kernels

    return test


# Translation touches no real tensor, also while gradients are traced.


@flow
def test_pads_of_each_type_in_training(wrap):
    def fn(x, h, counts):
        wide = F.pad(x * 2, (2, 1, 0, 1), value=-0.5) + F.pad(h, (1, 2, 1, 0), value=3e4)
        return wide * F.pad(counts + 1, (3, 0), value=7)

    x, h = parameter(2, 3), parameter(2, 3, dtype=torch.bfloat16)
    y = wrap(fn)(x, h, whole(3, dtype=torch.int16))
    return y, torch.autograd.grad(y.sum(), (x, h))


@flow
def test_constants_and_masks_in_training(wrap):
    def fn(x):
        scores = (x * torch.tensor([1.0, 2.0, 4.0])).masked_fill(x.new_ones(3, 3).tril() == 0, -9)
        return torch.stack([scores, torch.full_like(x, 2) * x + torch.arange(3)])

    x = parameter(3, 3)
    y = wrap(fn)(x)
    return y, torch.autograd.grad(y.sum(), x)


@flow
def test_a_gradient_whose_size_depends_on_data(wrap):
    def fn(x, mask, token):
        y = x * 2
        y[mask] = token
        return y.masked_scatter(~mask[:, None], x) * 3

    function, x, token, seen = wrap(fn), parameter(4, 3), parameter(3), []
    for mask in (whole(4) > 0, whole(4) > -5, whole(4) > 99):
        y = function(x, mask, token)
        seen += [y, torch.autograd.grad(y, (x, token), whole(4, 3))]
    return seen


# Eager's strides and dtypes win over those that tracing predicts.


@flow
def test_mixed_layouts_then_a_flat_view(wrap):
    def fn(a, b):
        results = a // b, torch.xlogy(a * 0, b), torch.rsub(a, b), a.to(torch.int8) + b
        return [(each, each.contiguous(), each.flatten()) for each in results]

    return wrap(fn)(whole(3, 2, 4).permute(2, 0, 1), whole(4, 3, 2).abs() + 1)


@flow(exact=False)
def test_half_norms_with_wide_parameters_in_training(wrap):
    norms = torch.nn.InstanceNorm1d(4, affine=True), torch.nn.GroupNorm(2, 4), torch.nn.LayerNorm(6)
    x = whole(2, 4, 6, dtype=torch.bfloat16)
    results = wrap(lambda x: [norm(x) * 2 for norm in norms])(x)
    return results, torch.autograd.grad(sum(results).sum(), [norm.bias for norm in norms])


@flow
def test_in_place_ops_keep_a_layout_in_training(wrap):
    def fn(x):
        doubled = x * 2
        doubled.mT.triu_()
        return doubled, (x.mT * 2).masked_fill_(x.mT > 0, 1), (x.mT * 3).cumsum_(0) + 1

    x = parameter(3, 4)
    results = wrap(fn)(x)
    return results, torch.autograd.grad(sum(each.sum() for each in results), x)


@pytest.mark.filterwarnings("ignore:npu_mlir leaves a graph")
@flow
def test_a_fake_kernel_with_wrong_strides(wrap):
    def fn(x):
        y = custom.column_major(x + 1)
        flat, dense = y.flatten(), y.contiguous()
        y.mul_(2)
        return flat, dense, (y + 1)[1:]

    function = wrap(fn)
    return function(whole(3, 4)), function(whole(3, 4, start=1))


@flow
def test_a_fake_kernel_with_wrong_strides_after_a_write(wrap):
    x = whole(3, 4)
    return wrap(lambda x: custom.column_major(x.add_(1)) * 2)(x), x


@flow
def test_a_reshape_that_copies_only_in_eager_after_a_write(wrap):
    def fn(x):
        y = custom.column_major(x.add_(1)) * 2
        return y, y.reshape(4, 3)

    y, other = wrap(fn)(whole(3, 4))
    return y.add_(1), other


@pytest.mark.filterwarnings("ignore:npu_mlir leaves a graph")
@flow
def test_wrong_strides_of_a_tensor_that_is_not_read(wrap):
    return wrap(lambda x: torch.ones_like(custom.column_major(x)) * 2)(whole(3, 4))


@flow
def test_a_custom_op_sets_a_storage_with_other_strides(wrap):
    def fn(x, y):
        doubled = x * 2
        custom.take_storage(doubled, y)
        return doubled, (doubled + 1).unsqueeze(0)

    return wrap(fn)(whole(4, 4).t(), whole(4, 4, start=1))


@flow
def test_a_custom_op_sets_the_storage_of_a_view(wrap):
    def fn(x):
        part = (x * 2)[::2]
        copy = part.clone()
        custom.take_storage(part, copy)
        return part, copy

    part, copy = wrap(fn)(whole(4, 3))
    return part.add_(1), copy


@flow
def test_a_class_out_of_range_is_refused(wrap):
    function = wrap(lambda x: F.one_hot(x, 3) * 2)
    classes = torch.tensor([[0, 2, 1], [1, 1, 0]]).t()
    return function(classes), is_refused(function, classes + 1), is_refused(function, classes - 1)


# No op is taken to leave its operands' memory and shape alone.


@flow(in_kernels=False)
def test_data_assigned_between_two_reads(wrap):
    def fn(p, saved):
        before = p * 1
        p.data = saved
        saved.add_(1)
        return before, p * 1

    p, saved = parameter(4), whole(4, start=3)
    return wrap(fn)(p, saved), p, saved


@flow(in_kernels=False)
def test_data_that_is_read_before_it_is_assigned(wrap):
    def fn(x):
        old = x.data
        x.data = x * 2
        return old

    x = whole(4)
    return wrap(fn)(x), x


@flow(in_kernels=False)
def test_a_dynamic_input_is_transposed_in_place(wrap):
    x = whole(4, 4)
    return wrap(lambda x: torch.ops.aten.t_(x) * 2, dynamic=True)(x), x


@flow(in_kernels=False)
def test_data_is_written_in_one_element_of_an_expanded_input(wrap):
    x = whole(1).expand(3)
    return wrap(lambda x: x[1].data.add_(1) * 2)(x), x


@flow
def test_a_write_through_data_leaves_the_graph_usable(wrap):
    w = parameter(4)
    loss = (w * w).sum()
    wrap(lambda w: w.data.clamp_(-2, 2))(w)
    return w, torch.autograd.grad(loss, w)


@flow(in_kernels=False)
def test_a_backward_pass_sees_a_write_through_data(wrap):
    w = parameter(4)
    loss, _ = wrap(lambda w: ((w * w).sum(), w.data.clamp_(-2, 2)))(w)
    return w, torch.autograd.grad(loss, w)


@flow
def test_shapes_changed_in_place(wrap):
    def fn(x, y):
        row = x[0]
        x.transpose_(0, 1).unsqueeze_(0)
        z = (y * 2).as_strided_((2, 2), (1, 3), 1)
        return row + 1, x + 1, z - 1

    x = whole(2, 3)
    return wrap(fn)(x, whole(6)), x


@flow(in_kernels=False)
def test_a_tensor_reshaped_in_place_stays_one_object(wrap):
    first, second = wrap(lambda x: (y := x * 2, y.t_()))(whole(2, 3))
    return first, first is second


@flow
def test_a_custom_view_follows_later_writes(wrap):
    def fn(x):
        y = x * 2
        row = custom.last_row(y)
        y.add_(1)
        row.mul_(3)
        return y + 1, row

    return wrap(fn)(whole(3, 2))


@flow(in_kernels=False)
def test_a_custom_op_sets_a_storage_in_training(wrap):
    def fn(cache, fresh, w):
        custom.take_storage(cache, fresh)
        fresh.add_(1)
        return cache * w

    cache, fresh = whole(4), whole(4, start=2)
    y = wrap(fn)(cache, fresh, parameter(4))
    return y, cache, cache.data_ptr() == fresh.data_ptr()


@flow
def test_inputs_alias_only_in_a_later_training_step(wrap):
    function = wrap(lambda total, seen, w: (total.add_(1) + seen) * w)
    w, x = parameter(4), whole(6)
    return function(whole(4), whole(4), w), function(x[:4], x[1:5], w), x


# What eager allows is allowed, and what it refuses is refused.


@flow(in_kernels=False)
def test_writes_through_an_expanded_view(wrap):
    seen = []
    for w in (whole(4), parameter(4)):
        x = whole(4)
        seen += [wrap(lambda x, w: x.expand(2, 4).zero_() + w)(x, w), x]
        seen.append(is_refused(wrap(lambda x, w: x.expand(2, 4).add_(1) + w), x, w))
    return seen


@flow(in_kernels=False)
def test_a_write_from_an_overlapping_part_is_refused(wrap):
    def fn(x, w):
        y = x * w
        return y[1:].add_(y[:-1])

    return [is_refused(wrap(fn), whole(5), w) for w in (whole(5), parameter(5))]


@flow(in_kernels=False)
def test_a_result_that_its_tensor_cannot_hold_is_refused(wrap):
    def halve(x):
        x /= 2

    writes = (halve, lambda x: x.mul_(0.5), lambda x: x.sin_(), lambda x: (x > 0).mul_(2))
    return [is_refused(wrap(fn), whole(4, dtype=torch.int32)) for fn in writes]


@flow
def test_integers_may_be_written_in_place(wrap):
    def fn(x, w):
        x += 3
        x //= 2
        F.relu(x, inplace=True).clamp_(max=3).masked_fill_(w > 0, 1.5).eq_(1.0)
        return x.expand(2, 4).int() * w

    x = whole(4, dtype=torch.int32)
    return wrap(fn)(x, parameter(4)), x


@flow
def test_results_that_are_no_views_may_be_written_later(wrap):
    fn = lambda x, w: ((x + 1) @ w, torch.stack((x, x * w[0])), (x * w[1]).mT.reshape(-1))
    w, bias = parameter(3, 3), parameter(1)
    results = [*wrap(fn)(whole(2, 4, 3), w)]
    with torch.no_grad():
        results += wrap(fn)(whole(2, 4, 3), w)
    for each in results:
        each += bias
    return results, torch.autograd.grad(sum(each.sum() for each in results), (w, bias))


@flow
def test_a_returned_view_may_be_written_in_training(wrap):
    w = parameter(2, 3)
    whole_result, row = wrap(lambda w: (y := w * 2, y[1]))(w)
    row *= 3
    return whole_result, torch.autograd.grad(whole_result.sum(), w)


@flow
def test_an_inference_tensor_is_written_only_in_its_mode(wrap):
    with torch.inference_mode():
        x = whole(2, 3)
        wrap(lambda x: x[0].sub_(1))(x)
    written = x.clone()
    writes = (lambda x, w: x[0].sub_(1) + w, lambda x, w: x.copy_(x * 2) + w)
    return written, [is_refused(wrap(fn), x, w) for fn in writes for w in (whole(3), parameter(3))]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, scale: (x, (x * 2).sin()),
        lambda x, scale: (y := x + 1, (y.T * 2).cos()),
        lambda x, scale: (scale, x * scale.clone()),
        lambda x, scale: (x, torch.nn.functional.rms_norm(x.double()[1:], (4,))),
    ],
)
def test_what_eager_does_not_save_may_be_written_before_the_backward_pass(fn):
    gradients = []
    for function in (compiled(fn)[0], fn):
        leaf = ramp(3, 4).requires_grad_()
        written, result = function(leaf * 1, ramp(4))
        written.mul_(3)
        gradients += torch.autograd.grad(result, leaf, ramp(*result.shape, dtype=result.dtype))
    torch.testing.assert_close(*gradients)


def test_a_cast_of_a_parameter_is_not_saved():
    leaf, saved = ramp(8, dtype=torch.bfloat16).requires_grad_(), []
    function = compiled(lambda x: x.float().sin())[0]
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.dtype), lambda x: x):
        function(leaf)
    assert saved == [torch.bfloat16]


@flow(in_kernels=False)
def test_a_write_through_an_expansion_that_repeats_nothing(wrap):
    def fn(x, weight):
        y = x * 1e9
        y.expand(1, 3, 4).fill_(0.1)
        return y * weight

    return wrap(fn)(whole(3, 4), whole(4).requires_grad_())


@flow
def test_a_write_to_a_tensor_with_gaps_keeps_its_order_in_training(wrap):
    def fn(mask, x):
        return mask.masked_fill_(x > 0, 1) / x

    return wrap(fn)((whole(4, 6) > 3)[::2].T, whole(2).requires_grad_())
