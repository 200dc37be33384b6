"""Triton kernels from npu-translate. Call NAME_launch with the arguments of the kernel NAME.

Tensors may have any strides. A destination may be an input too, but must not overlap another one.
"""

import contextlib
import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

FEW_TILES = 256  # Up to here a launch takes longer than its kernel, however that loads.
GPU_THREADS = 128  # In a block of Triton's four warps.


@triton.jit
def position(
    tile: tl.tensor, sizes: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr, WIDE: tl.constexpr
) -> tl.tuple:
    """The loops' counters over one tile, innermost first, and which of its lanes exist."""
    tile = tl.cast(tile, tl.int64 if WIDE else tl.int32)
    if ROWS is None:  # A run of steps. Their numbers come first, for the dense operands.
        rest = tile * COLUMNS + tl.arange(0, COLUMNS)
        mask = rest < sizes[0]
        at = (rest,)  # type: tl.tuple
    else:
        across, down = (sizes[0] - 1) // COLUMNS + 1, (sizes[1] - 1) // ROWS + 1
        columns = (tile % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
        rows = (tile // across % down * ROWS + tl.arange(0, ROWS))[:, None]
        rest = tile // across // down
        mask = (rows < sizes[1]) & (columns < sizes[0])
        at = (columns, rows)
    for loop in tl.static_range(len(at), len(sizes)):
        at = at + (rest % sizes[loop],)
        rest = rest // sizes[loop]
    return at + (rest,), mask


@triton.jit
def is_whole(tile: tl.tensor, sizes: tl.tuple, COLUMNS: tl.constexpr) -> tl.tensor:
    """A mask that can end inside a vector rules out vector loads, so whole runs go without."""
    return tile < sizes[0] // COLUMNS


@triton.jit
def offset(at: tl.tuple, walk: tl.tuple) -> tl.tensor:
    """A walk is a start, then a step for each counter up to the last that matters."""
    total = tl.full((), 0, at[0].dtype) + walk[0]
    for loop in tl.static_range(1, len(walk)):
        total = total + at[loop - 1] * walk[loop]
    return total


@triton.jit
def load(tensor: tl.tensor, at: tl.tuple, walk: tl.tuple, mask: tl.tensor) -> tl.tensor:
    address = tensor + offset(at, walk)
    return tl.load(address) if len(address.shape) == 0 else tl.load(address, mask)


@triton.jit
def store(
    tensor: tl.tensor, at: tl.tuple, walk: tl.tuple, mask: tl.tensor, value: tl.tensor
) -> None:
    tl.store(tl.broadcast_to(tensor + offset(at, walk), mask.shape), value, mask)


@triton.jit
def gather(table: tl.tensor, indices: tl.tuple, layout: tl.tuple, mask: tl.tensor) -> tl.tensor:
    """`layout` is the table's sizes, then its strides. An index outside it reads 0."""
    total = tl.full(mask.shape, 0, tl.int64)
    for dim in tl.static_range(len(indices)):
        mask = mask & (indices[dim] >= 0) & (indices[dim] < layout[dim])
        total = total + indices[dim] * layout[len(indices) + dim]
    return tl.load(table + total, mask, other=0)


@triton.jit
def integer_power(base: tl.tensor, exponent: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    one = tl.full((), 1, base.dtype)
    power = tl.where((exponent < 0) & (base != 1) & (base != -1), one - one, one)
    for bit in tl.static_range(BITS - 1):
        power = power * tl.where((exponent >> bit) & 1 != 0, base, one)
        base = base * base
    return power


@triton.jit
def power_by_halves(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """For a multiple of 1/2 below 32. Only a square has an exact odd power of its root."""
    halves = (tl.abs(b) * 2).to(tl.int32)
    base, power = a.to(tl.float64), tl.full(a.shape, 1, tl.float64)
    if halves & 1 != 0:  # As in C, -0 and -inf count as positive.
        root = tl.sqrt_rn(tl.where(a == float("-inf"), float("inf"), a))
        base, power = tl.abs(base), tl.abs(root).to(tl.float64)
    for bit in tl.static_range(1, 6):
        power = tl.where((halves >> bit) & 1 != 0, power * base, power)
        base = base * base
    if b < 0:
        power = 1 / power
    return power.to(tl.float32)


@triton.jit
def power_in_f64(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return libdevice.pow(a.to(tl.float64), b.to(tl.float64)).to(tl.float32)


@triton.jit
def exact_power(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """An f32 power that is exact wherever it can be: only if b is a multiple of 1/128."""
    if len(b.shape) != 0:
        power = power_in_f64(a, b)
    elif tl.floor(b * 128) != b * 128:
        power = libdevice.pow(a, b)
    elif (tl.floor(b * 2) == b * 2) & (tl.abs(b) < 32):
        power = power_by_halves(a, b)
    else:
        power = power_in_f64(a, b)
    return power


class Target(NamedTuple):
    name: str
    is_gpu: bool  # It schedules a block for each tile. Elsewhere, blocks loop over the tiles.
    most_arguments: int
    least_columns: int  # Rows in local memory are padded to this.


class Walk(NamedTuple):
    """How the loops move through a tensor, in elements."""

    start: int
    steps: list[int]


class Loop(NamedTuple):
    size: int
    steps: list[int]  # For each walk.


class Launch(NamedTuple):
    """What a launcher did. The same serves tensors of equal sizes, strides and alignment."""

    kernel: Any  # As Triton compiled it.
    blocks: int
    layout: dict[str, Any]  # The arguments that the launcher added.


def check(name: str, tensor: torch.Tensor, dtype: torch.dtype, *shape: int | None) -> None:
    fits = tensor.dtype == dtype and len(tensor.shape) == len(shape)
    if not fits or any(
        size not in (None, given) for size, given in zip(shape, tensor.shape, strict=True)
    ):
        raise ValueError(f"{name} must be {dtype}{[*shape]}, not {tensor.dtype}{[*tensor.shape]}")


def walk(tensor: torch.Tensor, sizes: list[int], *indices: list[int]) -> Walk:
    """An index is an offset, then a scale for each loop."""
    start, steps = 0, [0] * len(sizes)
    for (first, *scales), extent, stride in zip(
        indices, tensor.shape, tensor.stride(), strict=True
    ):
        moves = [scale * (size - 1) for scale, size in zip(scales, sizes, strict=True)]
        lowest, highest = (first + sum(end(move, 0) for move in moves) for end in (min, max))
        if 0 not in sizes and (lowest < 0 or highest >= extent):
            raise ValueError("an operand is smaller than the loop that reads it")
        start += first * stride
        steps = [step + scale * stride for step, scale in zip(steps, scales, strict=True)]
    return Walk(start, steps)


def destination(tensor: torch.Tensor, sizes: list[int], *indices: list[int]) -> Walk:
    written = walk(tensor, sizes, *indices)
    if 0 not in sizes and any(
        size > 1 and not step for size, step in zip(sizes, written.steps, strict=True)
    ):
        raise ValueError(
            "more than one element of the written-to tensor refers to a single memory location"
        )
    return written


def counter(sizes: list[int], loop: int) -> Walk:
    return Walk(0, [int(other == loop) for other in range(len(sizes))])


def join_loops(sizes: list[int], walks: list[Walk]) -> list[Loop]:
    """As few loops as the strides allow, innermost first in the last walk's memory."""
    loops = [Loop(size, [each.steps[i] for each in walks]) for i, size in enumerate(sizes)]
    joined: list[Loop] = []
    for loop in sorted(reversed(loops), key=lambda loop: abs(loop.steps[-1])):
        if loop.size == 1:
            continue
        if joined and loop.steps == [step * joined[-1].size for step in joined[-1].steps]:
            joined[-1] = Loop(joined[-1].size * loop.size, joined[-1].steps)
        else:
            joined.append(loop)
    return joined or [Loop(1, [1] * len(walks))]


def transposed_loop(loops: list[Loop]) -> int | None:
    """The loop along which an operand is dense, if it is strided along the first."""
    for i, loop in enumerate(loops[1:], 1):
        if any(
            step == 1 and first > 1 for step, first in zip(loop.steps, loops[0].steps, strict=True)
        ):
            return i
    return None


class Tiles(NamedTuple):
    total: int
    rows: int | None
    columns: int
    sizes: list[int]
    steps: list[list[int]]  # For each walk.


def tile_by_runs(loops: list[Loop], tile: int) -> Tiles:
    sizes = [loop.size for loop in loops]
    dense = [math.prod(sizes[:i]) for i in range(len(loops))]
    each = [list(steps) for steps in zip(*(loop.steps for loop in loops), strict=True)]
    steps = [[1] if steps == dense else [0, *steps] for steps in each]
    count = math.prod(sizes)
    return Tiles(triton.cdiv(count, tile), None, tile, [count, *sizes[:-1]], steps)


def tile_by_rows(loops: list[Loop], tile: int, transposed: int | None, least_columns: int) -> Tiles:
    least_rows = 1
    if transposed:
        loops = [loops[0], loops[transposed], *loops[1:transposed], *loops[transposed + 1 :]]
        least_rows = min(triton.next_power_of_2(loops[1].size), 1 << tile.bit_length() // 2)
    sizes = [loop.size for loop in loops]
    width = min(max(triton.next_power_of_2(sizes[0]), least_columns), tile)
    columns = min(width, max(tile // least_rows, least_columns))
    rows = min(triton.next_power_of_2(sizes[1]), tile // columns)
    count = triton.cdiv(sizes[0], columns) * triton.cdiv(sizes[1], rows) * math.prod(sizes[2:])
    steps = [list(steps) for steps in zip(*(loop.steps for loop in loops), strict=True)]
    return Tiles(count, rows, columns, sizes[: max(2, len(sizes) - 1)], steps)


def choose_tiles(target: Target, loops: list[Loop], tile: int, blocks: int) -> Tiles:
    transposed = transposed_loop(loops)
    if not target.is_gpu:
        if len(loops) == 1:
            return tile_by_runs(loops, tile)
        return tile_by_rows(loops, tile, transposed, target.least_columns)
    if transposed:  # Larger, so that both sides of a tile span whole cache lines.
        tiles = tile_by_rows(loops, 4 * tile, transposed, target.least_columns)
        # Threads that share an element may each load it, even after another has stored to it.
        if (tiles.rows or 1) * tiles.columns >= GPU_THREADS and tiles.total <= blocks:
            return tiles
    tiles = tile_by_runs(loops, tile)
    if tiles.total > blocks:
        raise ValueError(f"the loop needs {tiles.total} blocks, but {target.name} has {blocks}")
    return tiles


def needs_64_bits(loops: list[Loop], walks: list[Walk], tile: int) -> bool:
    reaches = [
        abs(each.start) + sum(abs(loop.steps[i]) * (loop.size - 1) for loop in loops)
        for i, each in enumerate(walks)
    ]
    return max(*reaches, math.prod(loop.size for loop in loops)) + tile >= 2**31


def trimmed(steps: list[int]) -> list[int]:
    return trimmed(steps[:-1]) if steps and not steps[-1] else steps


def lay_out(tiles: Tiles, walks: list[Walk], tables: list[torch.Tensor], room: int) -> Any:
    """Numbers are arguments if there is room for them all, and else constants of the kernel."""
    groups = {
        "sizes": [tiles.sizes],
        "walks": [
            [each.start, *trimmed(steps)] for each, steps in zip(walks, tiles.steps, strict=True)
        ],
        "tables": [[*table.shape, *table.stride()] for table in tables],
    }
    # Triton makes a constant of 1 by itself.
    needed = sum(n not in (0, 1) for rows in groups.values() for row in rows for n in row) + 1
    number = int if needed <= room else tl.constexpr
    layout: dict[str, Any] = {
        name: tuple(tuple((number if n else tl.constexpr)(n) for n in row) for row in rows) or None
        for name, rows in groups.items()
    }
    return {**layout, "sizes": layout["sizes"][0], "tiles": number(tiles.total)}


def launch(
    target: Target,
    kernel: Any,
    arguments: list[Any],
    sizes: list[int],
    walks: list[Walk],
    tables: list[torch.Tensor],
    tile: int,
    blocks: int,
    static: bool,
) -> Launch | None:
    if 0 in sizes:
        return None
    loops = join_loops(sizes, walks)
    tiles = choose_tiles(target, loops, tile, blocks)
    layout = lay_out(tiles, walks, tables, 0 if static else target.most_arguments - len(arguments))
    if target.is_gpu:
        del layout["tiles"]
        layout["RAGGED"] = not tiles.rows and tiles.total > FEW_TILES and tiles.sizes[0] % 16 != 0
    is_wide = needs_64_bits(loops, walks, (tiles.rows or 1) * tiles.columns)
    layout.update(ROWS=tiles.rows, COLUMNS=tiles.columns, WIDE=is_wide)
    device = next(each.device for each in reversed(arguments) if hasattr(each, "device"))
    options = {"enable_fp_fusion": False}
    if target.is_gpu or device.type == "cuda":
        options["enable_reflect_ftz"] = False  # Or the math library flushes subnormals.
    blocks = min(tiles.total, blocks)
    is_host = device.type == "cpu"  # In Triton's interpreter.
    with contextlib.nullcontext() if is_host else torch.get_device_module(device).device(device):
        return Launch(kernel[(blocks,)](*arguments, **layout, **options), blocks, layout)
