"""What a line of a program may be.

{a} and {b} are tensors, {n} is a number, {t} a dtype, and {d} and {e} are dimensions of {a}.
"""


def _split(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(" | ")]


POINTWISE = _split("""
    {a} + {b} | {a} - {b} | {a} * {b} | {a} / {b} | {a} + {n} | {a} * {n} | {n} - {a} | -{a}
    {a}.abs() | {a}.floor() | {a}.round() | {a}.sign() | {a}.isnan() | {a} < {b} | {a} >= {n}
    {a} & {b} | {a} ^ {b} | {a} % 3 | {a}.logical_or({b}) | {a}.to({t}) | {a}.to({t}) | {a}.clone()
    torch.where({a} > {n}, {a}, {b}) | torch.where({a} == {b}, {n}, 0.5) | {a}.contiguous()
    {a}.masked_fill({b} < 1, 2) | torch.full_like({a}, {n}) | {a}.new_ones({a}.shape[::-1])
    {a} * {a}.shape[{d}] | {a} + torch.arange({a}.shape[-1]) | {a}.clamp(1, 3) | {a}.relu() + 0
    {a}.nan_to_num(1, 2, 3)
""")
VIEWS = _split("""
    {a}.transpose({d}, {e}) | {a}.unsqueeze({d}) | {a}.flatten() | {a}.reshape({a}.shape[::-1])
    {a}[..., 1:] | {a}[::2] | {a}[..., ::3] | {a}.select({d}, -1) | {a}.chunk(2, {d})[-1]
    {a}.expand_as({b}) | {a}.squeeze({d}) | {a}.diagonal(0, {d}, {e}) | {a}.detach()
""")
MOVES = _split("""
    torch.cat(({a}, {b}), {d}) | torch.cat(({a}, -{a}), {d}) | torch.stack(({a}, {b}), {d})
    torch.stack(({a}, {b}, {a} * 2), -1) | {a}.tril() | {a}.triu(1) | {a}.flip({d})
    F.pad({a}, (1, 2), value=1) | F.pad({a}, (0, 1, 2, 0)) | F.pad({a}, (-1, 1), value=2)
    F.pad({a}, (1, 1), mode="reflect") | {a}.roll(1, {d})
    {a}.index_select({d}, torch.arange(2) % {a}.shape[{d}])
""")
WRITES = _split("""
    {a}.add_({b}) | {a}.mul_({n}) | {a}.copy_({b}) | {a}.zero_() | {a}.neg_() | {a}.fill_({n})
    {a}.masked_fill_({b} > 0, 1) | {a}.tril_()
""")
# Exact where the elements are small integers. Adding 0 hides the sign of a zero.
SUMS = _split("""
    {a}.sum({d}) + 0 | {a}.sum(({d}, -1), keepdim=True) + 0 | {a}.sum() + 0 | {a}.cumsum({d}) + 0
    {a} - {a}.sum({d}, keepdim=True) + 0 | {a} @ {b}.to({a}.dtype).transpose(0, -1) + 0
    {a} @ {a}.mT + 0 | F.linear({a}, {b}.to({a}.dtype)) + 0
""")
SELECTIONS = _split("""
    ({a} != 0).sum({d}, keepdim=True) | {a}.amax({d}) + 0 | {a} - {a}.amin({d}, keepdim=True) + 0
    {a}.argmax({d}) | {a}.max({d}, keepdim=True)[1] | ({a} > 0).any({d})
""")
# Each is rounded to a multiple of 1/4, which hides its last bits.
INEXACT = _split("""
    {a}.float().exp() | {a}.float().sin() | {a}.float().tanh() | {a}.float().sigmoid()
    {a}.float().abs().log1p() | {a}.double().erf() | F.gelu({a}.float()) | F.silu({a}.double())
    torch.atan2({a}.float(), {b}) | ({a}.float().abs() + 1).rsqrt() | {a}.float().softmax({d})
    {a}.float().mean({d}) | {a}.float().var({d}, correction=0) | {a}.float().logsumexp({d})
    F.layer_norm({a}.float(), {a}.shape[-1:], eps=0.5)
""")
CUSTOM = ["custom.last_row({a})"]
CUSTOM_WRITES = _split("custom.negate({a}) or {a} | custom.take_storage({a}, {b}) or {a}")
# The rest need Dynamo's graph.
MISPREDICTED = ["custom.column_major({a})"]
DATA = _split("{a}.data | {a}.data * 2 | {a}.data.add_(1) | {a}.data.copy_({b})")
REPOINTS = _split("""
    {a}; {a}.data = {b} | {a}; {a}.data = {a} * 2 | {a}.t_() | {a}.unsqueeze_({d})
    {a}.transpose_({d}, {e}) | {a}.squeeze_({d}) | torch.ops.aten.t_({a})
""")
