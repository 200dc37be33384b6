"""Kernels that cover each scalar op and each way of indexing, and the tools that take them."""

import importlib.util
import itertools
import math
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from processes import TOOLS

from npu_mlir import _C, _triton

DTYPES = {
    "i1": torch.bool,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "ui8": torch.uint8,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
FORMS = ["translated", "scheduled", "pytorch"]
FLOATS, INTEGERS = ["f16", "bf16", "f32", "f64"], ["i1", "i8", "i16", "i32", "i64"]


def run_tool(tool: str, *flags: str, source: str) -> str:
    done = subprocess.run([TOOLS / tool, *flags], input=source, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def import_kernels(lowered: str, target: str, folder: Path) -> ModuleType:
    path = folder / "kernels.py"
    path.write_text(run_tool("npu-translate", "--emit=triton", "--target", target, source=lowered))
    spec = importlib.util.spec_from_file_location("kernels", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def kernels_of(source: str, target: str) -> _C.Kernels:
    profile = _C.read_target(target)[2]
    module = f"module attributes {{npu.target = {profile}}} {{ {source} }}"
    return _C.Kernels(module)


def code_for(source: str, target: str, *operands: Any, halvings: int = 0) -> str:
    """The first kernel, as torch.compile would emit it for these operands."""
    layouts = [(tuple(x.shape), x.stride()) if torch.is_tensor(x) else ((), ()) for x in operands]
    return kernels_of(source, target).in_triton(0, tuple(layouts), 0, halvings)


def launcher(form: str, source: str, target: str, folder: Path, *operands: Any) -> Any:
    """Runs the first kernel. `form` is one of FORMS."""
    if form == "translated":
        lowered = run_tool("npu-opt", f"--npu-pipeline=target={target}", source=source)
        return import_kernels(lowered, target, folder).LAUNCHERS[0]
    is_triton = form == "scheduled"
    code = code_for(source, target, *operands) if is_triton else None
    return _triton._import.__wrapped__(code or kernels_of(source, target).in_pytorch(0)).run


def literal(tensor: torch.Tensor) -> str:
    shape = "".join(f"{size}x" for size in tensor.shape)
    values = str(tensor.tolist()).lower()
    if tensor.is_floating_point():
        data = tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
        values = f'"0x{bytes(data.tolist()).hex()}"'
    return f"dense<{values}> : tensor<{shape}{NAMES[tensor.dtype]}>"


def parse_literal(line: str, like: torch.Tensor) -> torch.Tensor:
    def element(word: str) -> torch.Tensor:
        if word.startswith("0x"):
            data = int(word, 16).to_bytes(like.element_size(), "little")
            return torch.tensor(list(data), dtype=torch.uint8).view(like.dtype)
        number = float if like.is_floating_point() else int
        value = word == "true" if like.dtype == torch.bool else number(word)
        return torch.tensor([value], dtype=like.dtype)

    words = re.findall(r"[-+.\w]+", line[len("dense<") : line.index(">")])
    return torch.cat([element(word) for word in words]).expand(like.numel()).reshape(like.shape)


@dataclass
class Case:
    """One linalg.generic. Its body reads %a, %b and %c, and gives %r0, %r1 and so on."""

    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]
    body: list[str]
    maps: list[str] = field(default_factory=list)  # For the inputs; by default, the outputs' own.
    table: torch.Tensor | None = None  # Known to the body as %table.
    dynamic: bool = False
    ulps: int = 0

    @property
    def operands(self) -> list[torch.Tensor]:
        return [*self.inputs, *([] if self.table is None else [self.table]), *self.outputs]

    def type_of(self, tensor: torch.Tensor) -> str:
        shape = "".join("?x" if self.dynamic else f"{size}x" for size in tensor.shape)
        return f"memref<{shape}{NAMES[tensor.dtype]}>"

    def generic(self) -> str:
        def listed(prefix: str, tensors: list[torch.Tensor]) -> str:
            names = ", ".join(f"%{prefix}{i}" for i in range(len(tensors)))
            return f"{prefix}s({names} : {', '.join(map(self.type_of, tensors))})"

        loops = ", ".join("ijkl"[: self.outputs[0].dim()])
        maps = (self.maps or [loops] * len(self.inputs)) + [loops] * len(self.outputs)
        kinds = ", ".join(['"parallel"'] * self.outputs[0].dim())
        read = [f"%{name}: {NAMES[t.dtype]}" for name, t in zip("abc", self.inputs, strict=False)]
        old = [f"%old{i}: {NAMES[t.dtype]}" for i, t in enumerate(self.outputs)]
        return "\n".join([
            "linalg.generic {indexing_maps = [",
            ", ".join(f"affine_map<({loops}) -> ({each})>" for each in maps),
            f"], iterator_types = [{kinds}]}}",
            listed("in", self.inputs) if self.inputs else "",
            f"{listed('out', self.outputs)} {{ ^bb0({', '.join(read + old)}):",
            *self.body,
            f"linalg.yield {', '.join(f'%r{i}' for i in range(len(self.outputs)))} :",
            f"{', '.join(NAMES[t.dtype] for t in self.outputs)} }}",
        ])  # fmt: skip

    def lowered(self) -> str:
        names = [f"%in{i}" for i in range(len(self.inputs))] + ["%table"] * (self.table is not None)
        first_output = len(names)
        names += [f"%out{i}" for i in range(len(self.outputs))]
        types = [self.type_of(tensor) for tensor in self.operands]
        signature = ", ".join(f"{name}: {type_}" for name, type_ in zip(names, types, strict=True))
        placed = signature.replace(">", '> {npu.device = "npu"}')
        ins, outs = (
            f"{word}({', '.join(names[part])} : {', '.join(types[part])})" if names[part] else ""
            for word, part in (("ins", slice(first_output)), ("outs", slice(first_output, None)))
        )
        return (
            f"npu.kernel private @f_kernel_0({signature}) tile 64 blocks 3 {{ {self.generic()} }}\n"
            f"func.func @f({placed}) {{ npu.launch @f_kernel_0 {ins} {outs}\n return }}"
        )

    def on_cpu(self) -> list[torch.Tensor]:
        flags = [flag for tensor in self.operands for flag in ("--input", literal(tensor))]
        lines = run_tool("npu-run", "--target=cpu", *flags, source=self.lowered()).splitlines()
        return list(map(parse_literal, lines[-len(self.outputs) :], self.outputs))


@dataclass
class Reduction:
    """One graph op on one tensor."""

    op: str
    x: torch.Tensor
    axes: list[int]
    dynamic: bool = False

    def in_eager(self) -> Any:
        if self.op in ("softmax", "log_softmax", "argmax", "argmin", "prod"):
            return getattr(self.x, self.op)(*self.axes)
        return getattr(self.x, self.op)(self.axes)

    def type_of(self, tensor: torch.Tensor) -> str:
        shape = "".join("?x" if self.dynamic else f"{size}x" for size in tensor.shape)
        return f"tensor<{shape}{NAMES[tensor.dtype]}>"

    def source(self) -> str:
        x, y = self.type_of(self.x), self.type_of(self.in_eager())
        axes = ", ".join(map(str, self.axes))
        return f"""func.func @f(%x: {x}) -> {y} {{
          %y = npu.{self.op} %x {{axes = array<i64: {axes}>}} : ({x}) -> {y}
          return %y : {y}
        }}"""

    def run(self, target: str, form: str, folder: Any) -> Any:
        y = torch.full_like(self.in_eager(), 77)
        launcher(form, self.source(), target, folder, self.x, y)(self.x, y)
        return y


def samples(name: str) -> list[Any]:
    if name == "i1":
        return [False, True]
    if name in INTEGERS:
        limits = torch.iinfo(DTYPES[name])
        return [0, 1, -1, 2, -3, 7, limits.bits - 1, limits.bits, -100, limits.min, limits.max]
    info = torch.finfo(DTYPES[name])
    edges = [0.0, -0.0, math.inf, -math.inf, math.nan, info.max, info.smallest_normal / 4]
    return [*edges, 0.3, -0.5, 1.0, 2.5, -7.0, 1.00390625, 300.7, -3e9, 1e19]


def on_pairs(name: str, ops: list[tuple[str, str]], divides: bool = False, ulps: int = 0) -> Case:
    """Each op is its text and its result's type."""
    pairs = [p for p in itertools.product(samples(name), repeat=2) if p[1] or not divides]
    inputs = [torch.tensor(column, dtype=DTYPES[name]) for column in zip(*pairs, strict=True)]
    outputs = [torch.zeros(len(pairs), dtype=DTYPES[type_]) for _, type_ in ops]
    return Case(inputs, outputs, [f"%r{i} = {op}" for i, (op, _) in enumerate(ops)], ulps=ulps)


def ops(name: str, dialect: str, words: str, operands: str = "%a, %b") -> list[tuple[str, str]]:
    return [(f"{dialect}.{word} {operands} : {name}", name) for word in words.split()]


def comparisons(name: str, op: str, predicates: str) -> list[tuple[str, str]]:
    return [(f"arith.{op} {word}, %a, %b : {name}", "i1") for word in predicates.split()]


def casts(name: str, words: str, types: list[str]) -> list[tuple[str, str]]:
    return [(f"arith.{w} %a : {name} to {to}", to) for w in words.split() for to in types]


def float_cases(name: str, floats: list[str]) -> dict[str, Case]:
    size = DTYPES[name].itemsize
    exact = (
        ops(name, "arith", "addf subf mulf divf remf maximumf minimumf maxnumf minnumf")
        + ops(name, "arith", "negf", "%a")
        + ops(name, "math", "absf ceil floor trunc round roundeven sqrt", "%a")
        + ops(name, "math", "copysign")
        + ops(name, "math", "fma", "%a, %b, %a")
    )
    functions = "rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan"
    functions += " sinh cosh tanh asinh acosh atanh erf erfc cbrt"
    approximate = ops(name, "math", functions, "%a") + ops(name, "math", "powf atan2")
    conversions = (
        casts(name, "extf", [to for to in floats if DTYPES[to].itemsize > size])
        + casts(name, "truncf", [to for to in floats if DTYPES[to].itemsize < size])
        + casts(name, "fptosi fptoui", INTEGERS)
        + casts(name, "bitcast", [f"i{8 * size}"])
    )
    constants = [
        (f"arith.constant {literal(torch.tensor(value, dtype=DTYPES[name]))}", name)
        for value in samples(name)
    ]
    predicates = "oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true false"
    return {
        f"{name}-exact": on_pairs(name, exact),
        f"{name}-functions": on_pairs(name, approximate, ulps=4 if size > 2 else 1),
        f"{name}-comparisons": on_pairs(name, comparisons(name, "cmpf", predicates)),
        f"{name}-casts": on_pairs(name, conversions),
        f"{name}-constants": on_pairs(name, [(scalar(text, name), name) for text, _ in constants]),
    }


def scalar(dense: str, name: str) -> str:
    data = bytes.fromhex(dense.split('"')[1][2:])
    return f"arith.constant 0x{data[::-1].hex()} : {name}"


def integer_cases(name: str, floats: list[str]) -> dict[str, Case]:
    rank = INTEGERS.index(name)
    signed = ops(name, "arith", "addi subi muli andi ori xori shli shrsi maxsi minsi")
    signed += comparisons(name, "cmpi", "eq ne slt sle sgt sge")
    signed += casts(name, "extsi", INTEGERS[rank + 1 :]) + casts(name, "trunci", INTEGERS[:rank])
    unsigned = ops(name, "arith", "shrui maxui minui") + casts(name, "uitofp", floats)
    unsigned += comparisons(name, "cmpi", "ult ule ugt uge")
    unsigned += casts(name, "extui", INTEGERS[rank + 1 :])
    cases = {
        f"{name}-signed": on_pairs(name, signed + casts(name, "sitofp", floats)),
        f"{name}-power": on_pairs(name, ops(name, "math", "ipowi")),
        f"{name}-unsigned": on_pairs(name, unsigned),
        f"{name}-unsigned-division": on_pairs(name, ops(name, "arith", "divui remui"), True),
    }
    if name != "i1":  # Whose only divisor overflows.
        cases[f"{name}-division"] = on_pairs(name, ops(name, "arith", "divsi remsi"), True)
    return cases


def op_cases(floats: list[str]) -> dict[str, Case]:
    groups = [float_cases(name, floats) for name in floats]
    groups += [integer_cases(name, floats) for name in INTEGERS]
    return {name: case for group in groups for name, case in group.items()}


def ramp(*shape: int) -> torch.Tensor:
    return torch.arange(1.0, math.prod(shape) + 1).reshape(shape)


def layout_cases(dynamic: bool) -> dict[str, Case]:
    def subtract(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, *maps: str) -> Case:
        return Case([a, b], [out], ["%r0 = arith.subf %a, %b : f32"], list(maps), dynamic=dynamic)

    def nhwc(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.contiguous(memory_format=torch.channels_last)

    def new(*shape: int) -> torch.Tensor:
        return torch.zeros(shape)

    image, big = ramp(2, 5, 3, 7), ramp(20, 30)
    counted = [
        "%i = linalg.index 0 : index",
        "%j = linalg.index 1 : index",
        "%r0 = arith.index_cast %i : index to i64",
        "%r1 = arith.index_cast %j : index to i32",
    ]
    looked_up = [
        "%i = arith.index_cast %a : i64 to index",
        "%j = linalg.index 1 : index",
        "%r0 = memref.load %table[%i, %j] : "
        + ("memref<?x?xf32>" if dynamic else "memref<9x5xf32>"),
    ]
    return {
        "dense": subtract(ramp(7, 61), -ramp(7, 61), new(7, 61)),
        "one-element": subtract(ramp(1, 1), -ramp(1, 1), new(1, 1)),
        "rank-0": subtract(ramp(), -ramp(), new()),
        "rank-0-input": subtract(ramp(70), -ramp(), new(70), "i", ""),
        "row": subtract(ramp(9, 70), ramp(70), new(9, 70), "i, j", "j"),
        "outer": subtract(ramp(9), ramp(70), new(9, 70), "i", "j"),
        "channels-last": subtract(nhwc(image), nhwc(-image), nhwc(image * 0)),
        "channel": subtract(image, ramp(5), image * 0, "i, j, k, l", "j"),
        "mixed-formats": subtract(nhwc(image), -image, image * 0),
        "transposed-map": subtract(ramp(11, 37), ramp(37, 11), new(11, 37), "i, j", "j, i"),
        "sliced": subtract(big[1:19:2, 3:14], big.T[2:11, 5:16], new(20, 40)[2:11, 1:34:3]),
        "expanded": subtract(ramp(1, 9).expand(8, 9), ramp(1, 1).expand(8, 9), new(8, 9)),
        "affine": subtract(ramp(90), ramp(9), new(9, 7), "i * 10 + j + 2", "8 - i"),
        "in-place": Case(
            [ramp(300)], [-ramp(300)], ["%r0 = arith.mulf %a, %old0 : f32"], dynamic=dynamic
        ),
        "counters": Case([], [new(9, 13).long(), new(13, 9).int().T], counted, dynamic=dynamic),
        "gather": Case(
            [torch.tensor([8, 0, 3, 3])], [new(4, 5)], looked_up, ["i"], ramp(5, 9).T, dynamic
        ),
    }
