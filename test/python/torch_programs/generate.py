"""Makes a program line by line. It keeps a line if eager's answer to it is the only right one."""

import random
from typing import NamedTuple

import torch
from harness import DTYPES

from torch_programs import steps
from torch_programs.custom_ops import custom
from torch_programs.inputs import make_inputs


def rounded(x):
    """To a multiple of 1/4, with the gradient of `x`."""
    return (x.detach() * 4).round() / 4 + (x - x.detach())


SCOPE = {"torch": torch, "F": torch.nn.functional, "custom": custom, "rounded": rounded}
HALVES = (torch.float16, torch.bfloat16)
REFUSALS = (RuntimeError, IndexError, TypeError, ValueError)


def function_of(lines):
    names = [line.split(" = ")[0] for line in lines]
    scope = {**SCOPE}
    exec("\n    ".join(["def fn(v0, v1, v2):", *lines, f"return {', '.join(names[-3:])},"]), scope)
    return scope["fn"]


def _run(setting, lines):
    scope = {**SCOPE, **{f"v{i}": value for i, value in enumerate(make_inputs(setting))}}
    exec("\n".join(lines), scope)
    return scope


class Step(NamedTuple):
    template: str
    expression: str
    a: torch.Tensor
    b: torch.Tensor

    @property
    def sources(self):
        return (self.a, self.b) if "{b}" in self.template else (self.a,)

    @property
    def changes_a(self):
        writers = steps.WRITES + steps.CUSTOM_WRITES + steps.DATA + steps.REPOINTS
        return self.template in writers


def _is_below(tensor, bound):
    return bool((tensor.detach().double().abs() < bound).all())


def _has_defined_operands(step):
    template, a, b = step.template, step.a, step.b
    storages = {each.untyped_storage()._cdata for each in step.sources}
    if step.changes_a and len(storages) < len(step.sources):
        return False
    if "tril_" in template:
        return 0 not in a.stride()
    if "take_storage" in template:
        return (a.shape, a.dtype) == (b.shape, b.dtype)
    if "data = " in template:  # Dynamo takes the dtype to stay.
        return a.dtype == (b if "{b}" in template else a * 2).dtype
    if template in steps.SUMS:
        return all(_is_below(x, 100) and not (x.double() % 1).any() for x in step.sources)
    if template in steps.INEXACT:
        return all(_is_below(each, 9) for each in step.sources)
    return "%" not in template or not a.is_floating_point() or _is_below(a, 1e4)


def _has_defined_result(step, sources, result):
    """`sources` are as they were before the step."""
    if result.numel() > 1 << 16:
        return False
    if result.dtype in HALVES and any(
        each.numel() == 1 and (each.float() != each.to(result.dtype).float()).any()
        for each in sources
    ):
        return False
    if step.template in steps.SUMS and result.is_floating_point():  # No partial sum rounds.
        total = sum(each.double().abs().sum() for each in sources)
        return bool(
            total ** (1 if "sum" in step.template else 2) < 1 / torch.finfo(result.dtype).eps
        )
    if step.template in steps.INEXACT:
        return _is_below(result, 50) and _is_below(result * 4 - (result * 4).round(), 0.498)
    if ".to(" in step.template or "copy_" in step.template:
        source = sources[-1]
        return (
            result.is_floating_point() or not source.is_floating_point() or _is_below(source, 100)
        )
    return True


def _templates(setting, choose):
    kinds = [steps.POINTWISE, steps.VIEWS, steps.MOVES, steps.WRITES]
    optional = [steps.SUMS + steps.SELECTIONS, steps.INEXACT]
    if not setting.trains:  # They have no gradients.
        optional.append((steps.CUSTOM + steps.CUSTOM_WRITES) * 2)
    if setting.uses_dynamo:
        optional += [steps.DATA * 3, steps.REPOINTS, steps.MISPREDICTED * 4 * (not setting.trains)]
    return sum(kinds + [each for each in optional if choose.random() < 0.5], [])


def make_program(setting):
    """Eager takes all its lines, or all but the last."""
    choose, lines = random.Random(setting.seed), []
    templates, may_be_refused = _templates(setting, choose), choose.random() < 0.08
    scope, names = _run(setting, []), ["v0", "v1", "v2"]
    for _ in range(choose.randint(3, 20)):
        template, a, b = choose.choice(templates), choose.choice(names[-4:]), choose.choice(names)
        d, e = choose.choices(range(max(scope[a].ndim, 1)), k=2)
        n, t = choose.choice([2, 3, -1, 0.5, -1.25, 0]), choose.choice(DTYPES)
        step = Step(template, template.format(a=a, b=b, n=n, t=t, d=d, e=e), scope[a], scope[b])
        if not _has_defined_operands(step):
            continue
        name, sources = f"v{len(names)}", [each.detach().clone() for each in step.sources]
        line = f"{name} = {step.expression}"
        try:
            exec(line, scope)
            is_kept = _has_defined_result(step, sources, scope[name].detach())
        except REFUSALS:
            if may_be_refused:
                return [*lines, line]
            is_kept = False
        if is_kept and template in steps.INEXACT:
            line = f"{name} = rounded({step.expression})"
            exec(line, scope)
        if is_kept:
            names.append(name)
            lines.append(line)
        elif step.changes_a:
            scope = _run(setting, lines)
    return lines
