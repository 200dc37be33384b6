"""Random pointwise ops. All but `approximate` are exact, so two lowerings agree to the bit."""

from collections.abc import Sequence

from builder import DTYPES, SIGNLESS, Builder, listed, typed
from program import FLOATS, INTEGERS, Dim, Shape, Value, bits_of

NUMBERS = (*INTEGERS, "ui8", *FLOATS)
# Name, arity, and the types of the first operand.
GRAPH_OPS = [
    *((name, 2, DTYPES) for name in ("add", "mul", "maximum", "minimum", "lt", "eq", "div")),
    *((name, 1, NUMBERS) for name in ("neg", "abs", "relu", "floor", "round", "sign", "clone")),
    *((name, 2, FLOATS) for name in ("sub", "remainder")),
    ("sqrt", 1, FLOATS),
]
# Each is both a graph op and a math op.
MATH_FUNCTIONS = ("exp", "exp2", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "rsqrt")
FLOAT_OPS = ("addf", "subf", "mulf", "divf", "maximumf", "minimumf")
INTEGER_OPS = ("addi", "subi", "muli", "andi", "xori", "maxsi", "minui", "shli", "shrsi", "shrui")


def category(dtype: str) -> int:
    return 2 if dtype in FLOATS else int(dtype != "i1")


def promote_pair(a: str, b: str) -> str:
    if a != b and category(a) == category(b) and bits_of(a) == bits_of(b):
        return "f32" if a in FLOATS else "i16"
    return max(a, b, key=lambda dtype: (category(dtype), bits_of(dtype)))


def promoted(a: Value, b: Value) -> str:
    """The compiler warns where it disagrees with this, and a warning fails the check."""

    def tier(value: Value) -> tuple[int, str]:
        if value.kind == "scalar":
            return 0, ("i1", "i64", "f32")[category(value.dtype)]
        return 1 + bool(value.shape), value.dtype

    (low_tier, low), (high_tier, high) = sorted([tier(a), tier(b)])
    if low_tier == high_tier:
        return promote_pair(low, high)
    return low if category(low) > category(high) else high


def broadcast_operand(b: Builder, shape: Shape, allowed: Sequence[str] = DTYPES) -> Value:
    def fits(value: Value) -> bool:
        pairs = zip(reversed(value.shape), reversed(shape), strict=False)
        return len(value.shape) <= len(shape) and all(own in (dim, Dim(1)) for own, dim in pairs)

    if b.chance(0.2):
        dtype = b.rng.choice([t for t in ("f64", "f64", "i64", "f32", "i1") if t in allowed])
        return b.scalar(dtype) if b.chance(0.6) else b.leaf(dtype)
    part = tuple(Dim(1) if b.chance(0.2) else d for d in shape[b.rng.randint(0, len(shape)) :])
    found = b.find(lambda value: value.dtype in allowed and fits(value))
    return found or b.keep(b.leaf(b.dtype(allowed), part))


def graph(b: Builder, name: str, operands: Sequence[Value], dtype: str, shape: Shape) -> Value:
    names, types = typed(operands).split(" : ")
    return b.keep(b.define(f"npu.{name} {names} : ({types}) -> $T", dtype, shape))


def graph_op(b: Builder) -> None:
    name, arity, allowed = b.rng.choice(GRAPH_OPS)
    first = b.tensor(allowed)
    operands = [first, *(broadcast_operand(b, first.shape) for _ in range(arity - 1))]
    dtype = promoted(first, operands[-1])
    if name in ("lt", "eq"):
        dtype = "i1"
    elif name == "div" and dtype not in FLOATS:
        dtype = "f32"
    b.rng.shuffle(operands)
    graph(b, name, operands, dtype, first.shape)


def where(b: Builder) -> None:
    first = b.tensor(FLOATS)
    condition, other = broadcast_operand(b, first.shape, ["i1"]), broadcast_operand(b, first.shape)
    if other.kind == "scalar" and other.dtype != "i1" and first.dtype == "f16":
        other = first  # A number that overflows f16 is an error.
    graph(b, "where", [condition, first, other], promoted(first, other), first.shape)


def convert(b: Builder) -> None:
    source, dtype = b.tensor(), b.dtype()
    graph(b, "convert_element_type", [source], dtype, source.shape)


def full(b: Builder) -> None:
    dtype, shape = b.dtype(SIGNLESS), b.tensor().shape
    sizes = [Value(name, "index", kind="scalar") for name in b.dynamic_sizes(shape)]
    graph(b, "full", [b.scalar(dtype), *sizes], dtype, shape)


def binary_op(b: Builder, dtype: str) -> str:
    return "arith." + b.rng.choice(FLOAT_OPS if dtype in FLOATS else INTEGER_OPS)


def arith_on_tensors(b: Builder) -> None:
    first = b.tensor(SIGNLESS)
    other = b.exactly(first.dtype, first.shape)
    b.keep(b.define(f"{binary_op(b, first.dtype)} {first}, {other} : $T", first.dtype, first.shape))


def approximate(b: Builder, source: Value) -> Value:
    """Only a last step, where the bound of one function is that of the result."""
    name = b.rng.choice([*MATH_FUNCTIONS, "pow", "atan2"])
    operands = [source] + [b.exactly(source.dtype, source.shape)] * (name not in MATH_FUNCTIONS)
    if b.chance(0.5):
        graph(b, name, operands, source.dtype, source.shape)
        return b.tensors.pop()
    text = f"math.{name.replace('pow', 'powf')} {', '.join(map(str, operands))} : $T"
    return b.define(text, source.dtype, source.shape)


def is_table(value: Value) -> bool:
    """A lookup cannot be split, so it must fit the smallest target: four operands."""
    return len(value.shape) <= 2 and all(dim.size for dim in value.shape)


class Body:
    """The region of one linalg op."""

    def __init__(self, b: Builder, values: list[Value]) -> None:
        self.b = b
        self.values = values
        self.lines: list[str] = []

    def add(self, text: str, dtype: str) -> Value:
        value = self.b.new(dtype, kind="scalar")
        self.lines.append(f"{value} = {text}")
        return value

    def cast(self, value: Value, to: str) -> Value:
        source = value.dtype
        if source == to:
            return value
        halves = [dtype for dtype in (source, to) if dtype in FLOATS[:2]]
        if halves and "f32" not in (source, to):
            return self.cast(self.cast(value, "f32"), to)
        widens = bits_of(to) > bits_of(source)
        if source in FLOATS and to in INTEGERS and self.b.chance(0.6):
            op = self.b.rng.choice(["fptosi", "fptosi", "fptoui"])
            return self.add(f"arith.{op} {value} : {source} to {to}", to)
        if source in FLOATS and to not in FLOATS:
            other = self.b.scalar(source)
            return self.cast(self.add(f"arith.cmpf ult, {value}, {other} : {source}", "i1"), to)
        if to in FLOATS:
            from_integer = self.b.rng.choice(["sitofp", "uitofp"])
            op = from_integer if source not in FLOATS else "extf" if widens else "truncf"
        else:
            op = self.b.rng.choice(["extsi", "extui"]) if widens else "trunci"
        return self.add(f"arith.{op} {value} : {source} to {to}", to)

    def pick(self, dtype: str) -> Value:
        if self.b.chance(0.12):
            return self.b.scalar(dtype)
        recent = self.b.chance(0.5)
        return self.cast(self.values[-1] if recent else self.b.rng.choice(self.values), dtype)

    def grow(self, dtype: str, rank: int) -> None:
        b = self.b
        if rank and b.chance(0.1):
            position = self.add(f"linalg.index {b.rng.randrange(rank)} : index", "index")
            value = self.add(f"arith.index_cast {position} : index to i64", "i64")
        elif b.chance(0.05):
            table = b.find(lambda v: v.dtype in SIGNLESS and is_table(v))
            table = table or b.leaf(dtype, (Dim(3),))
            indices = [self.index_below(dim.size) for dim in table.shape]
            value = self.add(f"tensor.extract {table}{listed(indices)} : {table.type}", table.dtype)
        elif b.chance(0.15):
            operands = f"{self.pick('i1')}, {self.pick(dtype)}, {self.pick(dtype)}"
            value = self.add(f"arith.select {operands} : {dtype}", dtype)
        else:
            operands = f"{self.pick(dtype)}, {self.pick(dtype)}"
            value = self.add(f"{binary_op(b, dtype)} {operands} : {dtype}", dtype)
        self.values.append(value)

    def index_below(self, size: int) -> Value:
        limit = self.add(f"arith.constant {size} : i32", "i32")
        rest = self.add(f"arith.remui {self.pick('i32')}, {limit} : i32", "i32")
        return self.add(f"arith.index_cast {rest} : i32 to index", "index")


def indices_for(b: Builder, value: Value, loops: Shape) -> list[str] | None:
    free = list(range(len(loops)))
    if b.chance(0.3):
        b.rng.shuffle(free)
    indices = []
    for dim in value.shape:
        loop = next((i for i in free if loops[i] == dim), None)
        if loop is None and dim != Dim(1):
            return None
        free = [i for i in free if i != loop]
        indices.append("0" if loop is None else f"d{loop}")
    return indices


def generic(b: Builder) -> None:
    first = b.tensor(SIGNLESS)
    loops = first.shape + b.shape(int(len(first.shape) < 3 and b.chance(0.15)))
    inputs = [first]
    for _ in range(b.rng.choice([0, 1, 1, 2, 5])):
        found = b.find(lambda v: v.dtype in SIGNLESS and indices_for(b, v, loops) is not None)
        inputs.append(found or b.keep(b.leaf(b.dtype(SIGNLESS), loops[b.chance(0.3) :])))
    reads_outputs = b.chance(0.1)
    outputs = []
    for _ in range(b.rng.choice([1, 1, 1, 2])):
        shape = tuple(b.rng.sample(loops, len(loops))) if b.chance(0.2) else loops
        outputs.append((b.exactly if reads_outputs else b.destination)(b.dtype(SIGNLESS), shape))
    counters = ", ".join(f"d{i}" for i in range(len(loops)))
    maps = [
        f"affine_map<({counters}) -> ({', '.join(indices_for(b, operand, loops) or [])})>"
        for operand in inputs + outputs
    ]
    elements = [b.new(operand.dtype, kind="scalar") for operand in inputs + outputs]
    body = Body(b, elements[: None if reads_outputs else len(inputs)])
    for _ in range(b.rng.choice([0, 1, 1, 2, 3, 8])):
        body.grow(b.dtype(SIGNLESS) if b.chance(0.4) else body.values[-1].dtype, len(loops))
    body.lines.append(f"linalg.yield {typed([body.pick(output.dtype) for output in outputs])}")
    iterators = listed(['"parallel"'] * len(loops))
    b.emit(
        f"linalg.generic {{indexing_maps = {listed(maps)}, iterator_types = {iterators}}}"
        f" ins({typed(inputs)}) outs({typed(outputs)}) {{\n"
        f"  ^bb0({', '.join(f'{e}: {e.type}' for e in elements)}):\n"
        + "".join(f"    {line}\n" for line in body.lines)
        + f"  }} -> ({', '.join(output.type for output in outputs)})",
        *(b.keep(b.new(output.dtype, output.shape)) for output in outputs),
    )


def named(b: Builder, name: str, inputs: list[Value], output: Value, rest: str = "-> $T") -> Value:
    text = f"linalg.{name} ins({typed(inputs)}) outs({typed([output])}) {rest}"
    return b.keep(b.define(text, output.dtype, output.shape))


def named_op(b: Builder) -> None:
    source = b.tensor(SIGNLESS[1:], least_rank=1)
    dtype, shape = source.dtype, source.shape
    name = b.rng.choice(["add", "mul", "copy", "fill", "transpose", "transpose", "broadcast"])
    if name == "transpose":
        order = b.rng.sample(range(len(shape)), len(shape))
        output = b.destination(dtype, tuple(shape[i] for i in order))
        named(b, name, [source], output, f"permutation = {order}")
    elif name == "broadcast" and len(shape) < 4:
        at = b.rng.randint(0, len(shape))
        output = b.destination(dtype, shape[:at] + b.shape(1) + shape[at:])
        named(b, name, [source], output, f"dimensions = [{at}]")
    elif name in ("add", "mul"):
        named(b, name, [source, b.exactly(dtype, shape)], b.destination(dtype, shape))
    elif name == "fill":
        named(b, name, [b.scalar(dtype)], b.destination(dtype, shape))
    else:
        named(b, "copy", [source], b.destination(dtype, shape))
