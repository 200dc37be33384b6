"""Random reductions, and work that reads their results. All are exact in any order."""

import pointwise
from builder import SIGNLESS, Builder, listed, typed
from program import FLOATS, Dim, Value

INTEGER_COMBINERS = ("addi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui")


def some_axes(b: Builder, source: Value) -> list[int]:
    rank = len(source.shape)
    if b.chance(0.5):
        return [rank - 1]
    return sorted(b.rng.sample(range(rank), b.rng.randint(1, rank)))


def small_whole_floats(b: Builder, source: Value) -> Value:
    signs = pointwise.graph(b, "lt", [source, b.exactly(source.dtype, ())], "i1", source.shape)
    return pointwise.graph(b, "convert_element_type", [signs], "f32", source.shape)


def graph_reduction(b: Builder) -> None:
    source = b.tensor(least_rank=1)
    axes = some_axes(b, source)
    name = b.rng.choice(["amax", "amin", "argmax", "argmin", "any", "all", "sum", "sum", "mean"])
    if name.startswith("arg") and any(source.shape[axis].dynamic for axis in axes[1:]):
        axes = axes[:1]
    if name == "mean" or (name == "sum" and source.dtype in FLOATS):
        source = small_whole_floats(b, source)
    dtype = source.dtype
    if name in ("any", "all"):
        dtype = "i1"
    elif name.startswith("arg") or (name == "sum" and dtype not in FLOATS):
        dtype = "i64"
    keeps = b.chance(0.7)
    shape = tuple(
        Dim(1) if axis in axes else dim
        for axis, dim in enumerate(source.shape)
        if keeps or axis not in axes
    )
    attributes = f"{{axes = array<i64: {', '.join(map(str, axes))}>}}"
    text = f"npu.{name} {source} {attributes} : ({source.type}) -> $T"
    rows = b.keep(b.define(text, dtype, shape))
    if keeps and b.chance(0.6):
        name = b.rng.choice(["add", "mul", "minimum"])
        pointwise.graph(b, name, [source, rows], pointwise.promoted(source, rows), source.shape)


def combiner(b: Builder, dtype: str) -> str:
    """A subtraction is no reduction that a kernel takes, so it must stay as it is."""
    floats = ("maximumf", "minimumf", "subf")
    return "arith." + b.rng.choice(floats if dtype in FLOATS else (*INTEGER_COMBINERS, "subi"))


def linalg_reduction(b: Builder) -> None:
    source = b.tensor(SIGNLESS, least_rank=1)
    axes, dtype = some_axes(b, source), source.dtype
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    if b.chance(0.5):
        start = b.exactly(dtype, tuple(source.shape[axis] for axis in kept))
        name = f"reduce {{ {combiner(b, dtype)} }}"
        pointwise.named(b, name, [source], start, f"dimensions = {axes}")
        return
    b.rng.shuffle(kept)
    start = b.exactly(dtype, tuple(source.shape[axis] for axis in kept))
    every = range(len(source.shape))
    counters = lambda some: ", ".join(f"d{axis}" for axis in some)
    maps = [f"affine_map<({counters(every)}) -> ({counters(some)})>" for some in (every, kept)]
    iterators = ['"reduction"' if axis in axes else '"parallel"' for axis in every]
    element, total = b.new(dtype, kind="scalar"), b.new(dtype, kind="scalar")
    body = pointwise.Body(b, [element])
    for _ in range(b.rng.randint(0, 2)):
        body.grow(b.dtype(SIGNLESS), len(every))
    step = body.add(f"{combiner(b, dtype)} {body.pick(dtype)}, {total} : {dtype}", dtype)
    text = (
        f"linalg.generic {{indexing_maps = {listed(maps)}, iterator_types = {listed(iterators)}}}"
        f" ins({typed([source])}) outs({typed([start])}) {{\n"
        f"  ^bb0({element}: {dtype}, {total}: {dtype}):\n"
        + "".join(f"    {line}\n" for line in body.lines)
        + f"    linalg.yield {typed([step])}\n  }} -> $T"
    )
    b.keep(b.define(text, dtype, start.shape))
