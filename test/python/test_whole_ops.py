"""An op that we do not compile reaches eager whole, and so gives eager's bits."""

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, compiled, ramp

aten = torch.ops.aten

# Each takes an image, and has a Python version that tracing would use instead.
OPS = {
    "nearest": lambda x: F.interpolate(x, scale_factor=1.7),
    "nearest-exact": lambda x: F.interpolate(x, size=(5, 11), mode="nearest-exact"),
    "linear": lambda x: F.interpolate(x[0], scale_factor=1.3, mode="linear"),
    "bilinear": lambda x: F.interpolate(x, scale_factor=(0.7, 2.1), mode="bilinear"),
    "bicubic": lambda x: F.interpolate(x, size=(9, 4), mode="bicubic", align_corners=True),
    "antialiased": lambda x: F.interpolate(x, size=(3, 4), mode="bilinear", antialias=True),
    "trilinear": lambda x: F.interpolate(x[None], scale_factor=1.5, mode="trilinear"),
    "dropout": lambda x: F.dropout(x.mT, 0.3),
    "multi_margin_loss": lambda x: F.multi_margin_loss(x[0, 0], x[0, 0, :, 0].gt(0).long()),
    "stft": lambda x: torch.view_as_real(
        x.flatten().stft(8, window=x.new_ones(8), return_complex=True)
    ),
}


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("trains", [False, True])
def test_results_and_gradients_have_eagers_bits(name, trains):
    fn = lambda x: OPS[name](x * 2)
    function, tally = compiled(fn, dynamic=True)
    for shape in ((2, 3, 6, 7), (4, 5, 9, 11)):
        seen = []
        for each in (function, fn):
            x = ramp(*shape).sin().requires_grad_(trains)
            torch.manual_seed(0)
            y = each(x)
            seen.append([y, *(torch.autograd.grad(y, x, y.detach()) if trains else ())])
        assert_same(*seen, same_strides=not trains)
    assert tally.ops and (tally.graphs == 1 or name == "stft")  # Its C++ fixes the length.
