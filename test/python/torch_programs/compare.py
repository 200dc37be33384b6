"""Compares all that a caller can see of a program's run with eager's."""

import contextlib
import itertools
import re

import torch
from harness import assert_same, compiled, without_dynamo

from torch_programs.generate import HALVES, REFUSALS, function_of
from torch_programs.inputs import make_inputs


def _sharing(tensors):
    """For each pair with one storage, how far apart they begin."""
    return {
        (i, j): b.storage_offset() - a.storage_offset()
        for (i, a), (j, b) in itertools.combinations(enumerate(tensors), 2)
        if a.numel() and b.numel() and a.untyped_storage()._cdata == b.untyped_storage()._cdata
    }


def _gradients(results, inputs):
    results = [each for each in results if each.requires_grad and torch.is_grad_enabled()]
    weights = [(torch.arange(x.numel()) % 3 + 1).view(x.shape).to(x.dtype) for x in results]
    leaves = [each for each in inputs if each.requires_grad and each.is_leaf]
    if not results or not leaves:
        return []
    return torch.autograd.grad(results, leaves, weights, materialize_grads=True)


def _assert_close_gradients(ours, theirs, has_halves):
    """Sums over several uses of a tensor may be in another order."""
    for own, eager in zip(ours, theirs, strict=True):
        finite = eager.isfinite()
        scale = max(float(eager[finite].abs().max()), 1) if finite.any() else 1
        bound = scale * (3e-2 if has_halves else 1e-4)
        torch.testing.assert_close(own[finite], eager[finite], rtol=0, atol=bound)


def _compile(setting, fn):
    """The function is compiled for inputs that share nothing, since no guard says otherwise."""
    apart = make_inputs(setting, may_share=False)
    if not setting.uses_dynamo:
        return without_dynamo(fn, *apart, target=setting.target)[0]
    function = compiled(fn, setting.target, dynamic=setting.is_dynamic)[0]
    if _sharing(make_inputs(setting)) and setting.seed % 4 < 2:
        with contextlib.suppress(*REFUSALS):
            function(*apart)
    return function


def check(setting, lines):
    fn, ours, theirs = function_of(lines), make_inputs(setting), make_inputs(setting)
    try:
        want = fn(*theirs)
    except REFUSALS as refusal:
        with contextlib.suppress(*REFUSALS, AssertionError):
            _compile(setting._replace(uses_dynamo=True), fn)(*ours)
            return f"eager refuses it: {refusal}"
        return None
    try:
        expected = _gradients(want, theirs)
    except REFUSALS:  # A tensor that was saved for them has been written to.
        with torch.no_grad():
            return check(setting, lines)
    got = _compile(setting, fn)(*ours)
    own, eager = [*ours, *got], [*theirs, *want]
    assert_same(own, eager, same_strides=False)
    for i, (a, b) in enumerate(zip(own, eager, strict=True)):
        strides = zip(b.shape, a.stride(), b.stride(), strict=True)
        if b.numel() and any(size > 1 and x != y for size, x, y in strides):
            return f"tensor {i} has strides {a.stride()}, and not {b.stride()}"
        if a.requires_grad != b.requires_grad:
            return f"requires_grad of tensor {i} differs"
    if _sharing(own) != _sharing(eager):
        return f"the tensors share {_sharing(own)}, and not {_sharing(eager)}"
    if expected:
        has_halves = any(each.dtype in HALVES for each in theirs) or "float16" in "".join(lines)
        _assert_close_gradients(_gradients(got, ours), expected, has_halves)
    return None


def difference(setting, lines):
    try:
        found = check(setting, lines)
    except Exception as error:
        found = str(error) or repr(error)
    return found and " ".join(found.split())[:300]


def shrunk(setting, lines):
    for i in reversed(range(len(lines))):
        shorter = lines[:i] + lines[i + 1 :]
        is_used = any(
            lines[i].split(" = ")[0] in re.findall(r"v\d+", line) for line in lines[i + 1 :]
        )
        if shorter and not is_used and difference(setting, shorter):
            lines = shorter
    return lines
