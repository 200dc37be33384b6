"""Runs each architecture for inference and a training step, in three precisions, against eager.

In f32, each tensor must be close to eager's. In bf16 and under autocast, it may be twice as far
from the f32 answer as eager's is.
"""

import argparse
import collections
import gc
import itertools
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import numpy
import torch
import transformers
from architectures import ARCHITECTURES, Inputs
from coverage_tally import Coverage
from torch import Tensor

PRECISIONS = ("f32", "bf16", "autocast")
STEPS = ("inference", "training")
# One ReLU that a rounding flips can make a tiny model's error on one batch several times larger.
BATCHES = 32


def _step(
    function: Any, model: torch.nn.Module, inputs: Inputs, labels: Tensor, autocast: bool
) -> dict[str, Tensor]:
    """All that it gives or changes."""
    model.zero_grad()
    with torch.set_grad_enabled(model.training), torch.autocast("cpu", enabled=autocast):
        outputs = function(inputs, labels if model.training else None)
    seen = dict(zip(("logits", "loss"), reversed(outputs), strict=False))
    if model.training:
        seen["loss"].backward()
    gradients = ((key, each.grad) for key, each in model.named_parameters())
    seen |= {f"the gradient of {key}": each for key, each in gradients if each is not None}
    return seen | {key: each.clone() for key, each in model.named_buffers()}


def _observe(
    name: str, precision: str, step: str, wrap: Callable[..., Any], in_f32: bool = False
) -> dict[str, list[Tensor]]:
    """Each tensor of each batch. `in_f32` keeps the rounded weights and inputs."""
    architecture = ARCHITECTURES[name]
    model = architecture.build()[0].train(step == "training")
    dtypes = [torch.bfloat16, torch.float32][: 1 + in_f32] if precision == "bf16" else []
    for dtype in dtypes:
        model.to(dtype)
    function, seen = wrap(model), collections.defaultdict(list)
    for seed in range(BATCHES):
        torch.manual_seed(seed)
        numpy.random.seed(seed)  # Speech models draw their masks from it.
        inputs, labels = architecture.make_inputs(model.model, 2, architecture.extents[0])
        for dtype in dtypes:
            inputs = {key: x.to(dtype) if x.is_floating_point() else x for key, x in inputs.items()}
        autocast = precision == "autocast" and not in_f32
        for key, each in _step(function, model, inputs, labels, autocast).items():
            seen[key].append(each)
    return seen


def _joined(batches: list[Tensor]) -> Tensor:
    return torch.stack(batches).detach().double()


def _distance(a: list[Tensor], b: list[Tensor]) -> float:
    return float((_joined(a) - _joined(b)).norm())


@torch._dynamo.config.patch(use_numpy_random_stream=True)
def differences(name: str, precision: str, step: str, coverage: Coverage) -> list[str]:
    torch._dynamo.reset()
    want = _observe(name, precision, step, lambda model: model)
    got = _observe(name, precision, step, coverage.compile)
    if got.keys() != want.keys():
        return [f"only one has {key}" for key in got.keys() ^ want.keys()]
    is_f32 = precision == "f32"
    exact = want if is_f32 else _observe(name, precision, step, lambda model: model, in_f32=True)
    sizes = {key: float(_joined(each).norm()) for key, each in exact.items()}
    # A gradient that is zero in theory, such as that of a bias before a norm, is only rounding.
    noise = 1e-2 * max((size for key, size in sizes.items() if "gradient" in key), default=0)
    found = []
    for key, theirs in want.items():
        forms = [
            (x.dtype, x.shape, x.requires_grad, x.is_contiguous()) for x in (got[key][0], theirs[0])
        ]
        if forms[0] != forms[1]:
            found.append(f"{key} is {forms[0]}, and not {forms[1]}")
            continue
        rounding = 0 if not theirs[0].is_floating_point() else 2e-5 if is_f32 else 2**-8
        size = max(sizes[key], noise) if "gradient" in key else sizes[key]
        if key.endswith("running_mean"):  # It too may be zero in theory, after another norm.
            size = max(size, 1e-2 * sizes[key.replace("mean", "var")])
        allowed = 2 * _distance(theirs, exact[key]) + rounding * size
        if not (error := _distance(got[key], exact[key])) <= allowed:
            found.append(f"{key} is off by {error:.1e}, more than {allowed:.1e}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ARCHITECTURES))
    parser.add_argument("--precision", choices=PRECISIONS, action="append")
    parser.add_argument("--step", choices=STEPS, action="append")
    args = parser.parse_args()
    if unknown := set(args.names) - ARCHITECTURES.keys():
        parser.error(f"there is no architecture {min(unknown)}")
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", "npu_mlir")
    cases = [
        *itertools.product(
            args.names or ARCHITECTURES, args.precision or PRECISIONS, args.step or STEPS
        )
    ]
    gc.freeze()  # Collections would otherwise scan all that the imports made, again and again.
    total, failed = Coverage(), 0
    for case in cases:
        coverage = Coverage()
        try:
            found = differences(*case, coverage)
        except Exception:
            found = [traceback.format_exc(-3)]
        found += ["no op ran in a kernel"] * (coverage.in_kernels == 0)
        print(
            f"{'FAIL' if found else 'ok'} {' '.join(case)}: {coverage}",
            *found[:5],
            sep="\n  ",
            flush=True,
        )
        total.in_kernels += coverage.in_kernels
        total.left += coverage.left
        failed += bool(found)
    print(f"{len(cases) - failed} passed, {failed} failed; {total}")
    print(f"left to PyTorch: {total.commonest_left(40)}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
