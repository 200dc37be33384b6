"""Translates max and average pools over two dimensions.

A window's taps are strided slices of the image, so a pool is pointwise work on them. The result is
cut into blocks whose windows lie alike on the image, and no padded copy is needed.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from npu_mlir._mlir import Unsupported, Value, shaped
from npu_mlir._ops import Call, translates
from npu_mlir._terms import Term, example_of, finish, term

MOST_TAPS, MOST_BANDS = 16, 3


class _Band(NamedTuple):
    """A run of results, along one dimension, for which the same taps fall inside the image."""

    results: range
    taps: list[range]  # The positions that each reads.
    padded_taps: int  # How many fall inside the image or its padding.


class _Window(NamedTuple):
    size: int
    stride: int
    padding: int
    dilation: int

    def bands(self, inputs: int, outputs: int) -> Iterator[_Band]:
        step = self.stride
        offsets = [tap * self.dilation - self.padding for tap in range(self.size)]

        def placement(at: int) -> tuple[list[int], int]:
            inside = [each for each in offsets if 0 <= at * step + each < inputs]
            return inside, sum(at * step + each < inputs + self.padding for each in offsets)

        for (taps, padded), run in itertools.groupby(range(outputs), placement):
            first, *rest = run
            last = first + len(rest)
            positions = [range(first * step + tap, last * step + tap + 1, step) for tap in taps]
            yield _Band(range(first, last + 1), positions, padded)


def _bands(call: Call, image: Term, sizes: Sequence[Any]) -> list[list[_Band]]:
    size, stride = call.arguments["kernel_size"], call.arguments["stride"]
    given = (size, stride or size, call.arguments["padding"], call.arguments.get("dilation", 1))
    settings = [[each] if isinstance(each, int) else each for each in given]
    known = [*itertools.chain(*settings), *image.dims[-2:], *sizes[-2:]]
    if not all(isinstance(each, int) for each in known) or 0 in image.dims:
        raise Unsupported("its image or its window has an unknown size")
    if settings[0][0] * settings[0][-1] > MOST_TAPS:
        raise Unsupported("its window is large")
    found = [
        [*_Window(*(each[end] for each in settings)).bands(image.dims[dim] or 0, sizes[dim])]
        for end, dim in ((0, -2), (-1, -1))
    ]
    if any(len(bands) > MOST_BANDS or not all(band.taps for band in bands) for bands in found):
        raise Unsupported("its padding is wide")
    return found


def _window(whole: Term, rows: range, columns: range) -> tuple[str, tuple[int | None, ...]]:
    lead = whole.dims[:-2]
    sizes = [whole.size(dim).name if size is None else str(size) for dim, size in enumerate(lead)]
    listed = ", ".join([*sizes, str(len(rows)), str(len(columns))])
    offsets, strides = [0] * len(lead), [1] * len(lead)
    text = (
        f"{[*offsets, rows.start, columns.start]} [{listed}] {[*strides, rows.step, columns.step]}"
    )
    return text, (*lead, len(rows), len(columns))


def _tap(image: Term, rows: range, columns: range) -> Term:
    (window, shape), whole = _window(image, rows, columns), image.value
    types = f"{whole.type} to {shaped('tensor', shape, whole.element)}"
    text = f"tensor.extract_slice {whole.name}{window} : {types}"
    return Term(image.body, image.body.add(text, whole.element, shape))


def _place(whole: Term, block: Term, rows: range, columns: range) -> Term:
    window, types = _window(whole, rows, columns)[0], f"{block.value.type} into {whole.value.type}"
    text = f"tensor.insert_slice {block.value.name} into {whole.value.name}{window} : {types}"
    return Term(whole.body, whole.body.add(text, whole.value.element, whole.dims))


Combine = Callable[[list[Term], _Band, _Band], Term]


def _pool(call: Call, sizes: Sequence[Any], combine: Combine) -> Term:
    if not example_of(call, "self").is_floating_point():
        raise Unsupported("it takes floats")
    image = term(call, "self")
    blocks = {}
    for rows, columns in itertools.product(*_bands(call, image, sizes)):
        taps = [_tap(image, *each) for each in itertools.product(rows.taps, columns.taps)]
        blocks[rows.results, columns.results] = combine(taps, rows, columns)
    if len(blocks) == 1:
        return blocks.popitem()[1]
    shape, element = (*image.dims[:-2], *sizes[-2:]), image.value.element
    dynamic = ", ".join(size.name for size in image.body.sizes(image.value))
    empty = image.body.add(
        f"tensor.empty({dynamic}) : {shaped('tensor', shape, element)}", element, shape
    )
    whole = Term(image.body, empty)
    for place, block in blocks.items():
        whole = _place(whole, block, *place)
    return whole


@translates("max_pool2d_with_indices")
def _max_pool(call: Call) -> list[Value | None]:
    """Only where nothing reads the indices. As in eager, a NaN wins, and the first of equals."""
    largest = lambda taps, *_: functools.reduce(lambda a, b: a.apply("clamp_min", b), taps)
    return finish(call, _pool(call, call.result[0].shape, largest), None)


@translates("avg_pool2d")
def _average_pool(call: Call) -> list[Value | None]:
    def average(taps: list[Term], rows: _Band, columns: _Band) -> Term:
        padded = rows.padded_taps * columns.padded_taps
        count = padded if call.arguments["count_include_pad"] else len(taps)
        total = functools.reduce(
            Term.__add__, [tap.widened() for tap in taps[1:]], taps[0].widened() + 0
        )
        return (total / (call.arguments["divisor_override"] or count)).to(taps[0].value.element)

    return finish(call, _pool(call, call.result.shape, average))
