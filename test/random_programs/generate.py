"""Random programs: pointwise ops and reductions, among views, stores and control flow."""

import math

import pointwise
import reducing
from builder import SIGNLESS, Builder, listed, typed
from program import FLOATS, Dim, Program, Shape, Statement, Value


def runs_joining(rank: int, at: int) -> str:
    """The reassociation of a reshape between `rank` dimensions and one more."""
    return listed([[i, i + 1] if i == at else [i + (i > at)] for i in range(rank)])


def expand(b: Builder) -> None:
    source = b.tensor(least_rank=1)
    at = b.rng.randrange(len(source.shape))
    dim = source.shape[at]
    factor = b.rng.choice([n for n in (1, 2, 3) if n == 1 or not (dim.dynamic or dim.size % n)])
    parts = b.rng.sample([Dim(factor), Dim(dim.size // factor, dim.dynamic)], 2)
    shape = (*source.shape[:at], *parts, *source.shape[at + 1 :])
    if len(shape) <= 5:
        sizes = listed([b.size(dim) for dim in shape])
        text = f"{source} {runs_joining(len(source.shape), at)} output_shape {sizes}"
        b.keep(b.define(f"tensor.expand_shape {text} : {source.type} into $T", source.dtype, shape))


def collapse(b: Builder) -> None:
    source = b.tensor(least_rank=2)
    if not can_view(source):
        return
    at = b.rng.randrange(len(source.shape) - 1)
    outer, inner = source.shape[at : at + 2]
    joined = Dim(outer.size * inner.size, outer.dynamic or inner.dynamic)
    shape = (*source.shape[:at], joined, *source.shape[at + 2 :])
    text = f"tensor.collapse_shape {source} {runs_joining(len(shape), at)} : {source.type} into $T"
    b.keep(b.define(text, source.dtype, shape))


def can_view(value: Value) -> bool:
    """Upstream rejects its own slices and reshapes of a dimension with the static size 0."""
    return Dim(0) not in value.shape


def window(b: Builder, whole: Shape) -> tuple[str, Shape]:
    offsets, sizes, strides = [], [], []
    for dim in whole:
        cuts = dim.size > 1 and b.chance(0.5)
        stride = b.rng.choice([1, 1, 2]) if cuts else 1
        size = b.rng.randint(1, (dim.size + stride - 1) // stride) if cuts else dim.size
        offset = b.rng.randint(0, dim.size - 1 - (size - 1) * stride) if cuts else 0
        offsets.append(b.index(offset).name if b.chance(0.03) else str(offset))
        sizes.append(Dim(size) if cuts else dim)
        strides.append(stride)
    return f"{listed(offsets)} {listed([b.size(dim) for dim in sizes])} {strides}", tuple(sizes)


def extract_slice(b: Builder) -> None:
    source = b.tensor(least_rank=1)
    if not can_view(source):
        return
    where, shape = window(b, source.shape)
    if b.chance(0.2):
        shape = tuple(dim for dim in shape if dim != Dim(1))
    text = f"tensor.extract_slice {source}{where} : {source.type} to $T"
    b.keep(b.define(text, source.dtype, shape))


def insert_slice(b: Builder) -> None:
    whole = b.tensor(least_rank=1)
    if not can_view(whole):
        return
    where, shape = window(b, whole.shape)
    part = b.exactly(whole.dtype, shape)
    if b.chance(0.4):
        text = f"tensor.extract_slice {whole}{where} : {whole.type} to $T"
        old = b.keep(b.define(text, whole.dtype, shape))
        if whole.dtype in SIGNLESS[1:] and b.chance(0.5):
            part = pointwise.named(b, "add", [part, old], old)
        else:
            part = pointwise.graph(b, "add", [part, old], whole.dtype, shape)
    text = f"tensor.insert_slice {part} into {whole}{where} : {part.type} into $T"
    b.keep(b.define(text, whole.dtype, whole.shape))


def pad(b: Builder) -> None:
    source = b.tensor(SIGNLESS, least_rank=1)
    if not can_view(source):
        return
    low, high = ([b.rng.choice([0, 0, 1, 2]) for _ in source.shape] for _ in range(2))
    shape = tuple(Dim(d.size + low[i] + high[i], d.dynamic) for i, d in enumerate(source.shape))
    counters = ", ".join(f"{b.new('index')}: index" for _ in shape)
    region = f"{{ ^bb0({counters}): tensor.yield {typed([b.scalar(source.dtype)])} }}"
    text = f"tensor.pad {source} low{low} high{high} {region} : {source.type} to $T"
    b.keep(b.define(text, source.dtype, shape))


def concat(b: Builder) -> None:
    first = b.tensor(least_rank=1)
    if not can_view(first):
        return
    at = b.rng.randrange(len(first.shape))
    before, after = first.shape[:at], first.shape[at + 1 :]
    parts = [first]
    for _ in range(b.rng.choice([0, 1, 1, 1, 2])):
        dim = first.shape[at] if b.chance(0.7) else Dim(b.rng.randint(1, 3))
        parts.append(b.exactly(first.dtype, (*before, dim, *after)))
    joined = Dim(sum(p.shape[at].size for p in parts), any(p.shape[at].dynamic for p in parts))
    names, types = typed(parts).split(" : ")
    text = f"tensor.concat dim({at}) {names} : ({types}) -> $T"
    b.keep(b.define(text, first.dtype, (*before, joined, *after)))


def cast(b: Builder) -> None:
    source = b.tensor(least_rank=1)
    shape = tuple(Dim(dim.size, dim.dynamic != b.chance(0.5)) for dim in source.shape)
    b.keep(b.define(f"tensor.cast {source} : {source.type} to $T", source.dtype, shape))


def matmul(b: Builder) -> None:
    left = b.find(lambda value: len(value.shape) == 2 and value.dtype in ("f32", "i32"))
    left = left or b.leaf("f32", b.shape(2))
    columns = b.rng.choice(left.shape)
    right = b.exactly(left.dtype, (left.shape[1], columns))
    pointwise.named(b, "matmul", [left, right], b.exactly(left.dtype, (left.shape[0], columns)))


def extract(b: Builder) -> None:
    source = b.tensor(SIGNLESS)
    if all(dim.size for dim in source.shape):
        indices = listed([b.index(b.rng.randrange(dim.size)) for dim in source.shape])
        text = f"tensor.extract {source}{indices} : {source.type}"
        b.scalars.append(b.define(text, source.dtype, kind="scalar"))


def region(b: Builder, like: Value, carried: list[Value]) -> str:
    outer = b.statements, b.tensors, b.scalars
    inner: list[Statement] = []
    b.statements, b.tensors, b.scalars = inner, b.tensors + carried, list(b.scalars)
    b.depth += 1
    grow(b, b.rng.randint(1, 4))
    b.emit(f"scf.yield {typed([b.exactly(like.dtype, like.shape)])}")
    b.depth -= 1
    b.statements, b.tensors, b.scalars = outer
    return "{\n" + "".join(f"    {statement.text}\n" for statement in inner) + "  }"


def control_flow(b: Builder) -> None:
    if b.depth == 2:
        return
    start = b.tensor()
    if b.chance(0.5):
        branches = f"{region(b, start, [])} else {region(b, start, [])}"
        text = f"scf.if {b.scalar('i1')} -> $T {branches}"
    else:
        carried = b.new(start.dtype, start.shape)
        bounds = f"{b.new('index')} = {b.index(0)} to {b.index(3)} step {b.index(1)}"
        body = region(b, start, [carried])
        text = f"scf.for {bounds} iter_args({carried} = {start}) -> $T {body}"
    b.keep(b.define(text, start.dtype, start.shape))


STEPS = {
    pointwise.graph_op: 10,
    pointwise.where: 2,
    pointwise.convert: 3,
    pointwise.full: 1,
    pointwise.arith_on_tensors: 2,
    pointwise.generic: 10,
    pointwise.named_op: 6,
    expand: 3,
    collapse: 3,
    extract_slice: 3,
    insert_slice: 2,
    pad: 1,
    concat: 2,
    cast: 1,
    matmul: 2,
    reducing.graph_reduction: 5,
    reducing.linalg_reduction: 3,
    extract: 1,
    control_flow: 1,
}


def grow(b: Builder, count: int) -> None:
    for step in b.rng.choices(list(STEPS), list(STEPS.values()), k=count):
        step(b)
        b.tensors = [t for t in b.tensors if math.prod(dim.size for dim in t.shape) <= 2000]


def mutate(b: Builder, count: int) -> None:
    """Reads memrefs, computes, and stores to them, as a functionalising front end does."""
    shape = b.shape(b.rng.randint(0, 2))
    memrefs = [b.argument(b.dtype(), shape, "memref") for _ in range(b.rng.randint(1, 3))]
    for memref in memrefs:
        text = f"bufferization.to_tensor {memref} restrict : {memref.type} to $T"
        b.keep(b.define(text, memref.dtype, shape))
    grow(b, count)
    # What may be a view of a memref would change under the stores, so each is copied first.
    stored = [b.exactly(memref.dtype, shape) for memref in memrefs]
    stored = [pointwise.graph(b, "clone", [value], value.dtype, shape) for value in stored]
    b.tensors = [pointwise.graph(b, "clone", [t], t.dtype, t.shape) for t in b.tensors[-6:]]
    for value, memref in zip(stored, memrefs, strict=True):
        b.emit(
            f"bufferization.materialize_in_destination {value} in writable {memref}"
            f" : ({value.type}, {memref.type}) -> ()"
        )
        grow(b, b.rng.randint(0, 2))


def generate(seed: int) -> Program:
    b = Builder(seed)
    (mutate if b.chance(0.2) else grow)(b, b.rng.choice([4, 8, 16, 30]))
    used = "".join(statement.text.split(" = ", 1)[-1] + " " for statement in b.statements)
    unused = [t for t in b.tensors if f"{t}," not in used and f"{t} " not in used]
    results = unused[-6:] + [t for t in b.tensors if b.chance(0.08)]
    # One math function loosens the check of every float result, so most programs have none.
    if b.chance(0.15):
        results = [pointwise.approximate(b, t) if t.dtype in FLOATS else t for t in results]
    b.program.results = results
    return b.program.pruned()
