"""Programs for test_ascend.py: each scalar op on each type, and each kind of indexing."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
INTEGERS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64}
FLOATS = {"f16": 16, "bf16": 16, "f32": 32}
ON_DEVICE = '{npu.device = "npu"}'
CMPI = "eq ne slt sle sgt sge ult ule ugt uge"
CMPF = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"
ROWS = re.findall(
    r'^SCALAR_OP\(\w+, "((?:arith|math)\.\w+)", (\d), (\w+)',
    (ROOT / "lib/support/scalar_ops.def").read_text(),
    re.MULTILINE,
)


@dataclass
class Op:
    """Computes %r from %a, %b and %c, which have one type, and from the bool %p."""

    name: str
    result: str
    text: str
    kind: str


def profile(target):
    return (ROOT / "targets" / f"{target}.yaml").read_text()


def element_types(target):
    return re.search(r"^element_types: \[(.*)\]", profile(target), re.MULTILINE)[1].split(", ")


def lacked_ops(target):
    return re.findall(r"^  (\S+): all", profile(target), re.MULTILINE)


def cast_results(name, source):
    widths = INTEGERS | FLOATS
    same_kind = INTEGERS if source in INTEGERS else FLOATS
    other_kind = FLOATS if source in INTEGERS else INTEGERS
    wider = [t for t in same_kind if widths[t] > widths[source]]
    narrower = [t for t in same_kind if widths[t] < widths[source]]
    if name == "bitcast":
        return [t for t in other_kind if widths[t] == widths[source]]
    if source in FLOATS:
        results = {"extf": wider, "truncf": narrower, "fptosi": INTEGERS, "fptoui": INTEGERS}
    else:
        results = {"extsi": wider, "extui": wider, "trunci": narrower}
        results |= {"sitofp": FLOATS, "uitofp": FLOATS}
    return results.get(name, [])


def spellings(name, arity, kind, dtype):
    """Yields the result type and text of each form that the op has on `dtype`."""
    short = name.split(".")[1]
    if short.startswith("index_cast"):
        if dtype in INTEGERS:
            for result in (dtype, "i64"):
                there = f"%r_index = {name} %a : {dtype} to index"
                yield result, f"{there}\n%r = {name} %r_index : index to {result}"
    elif kind == "CAST":
        for result in cast_results(short, dtype):
            yield result, f"%r = {name} %a : {dtype} to {result}"
    elif short == "select":
        yield dtype, f"%r = {name} %p, %a, %b : {dtype}"
    elif short.endswith("i") == (dtype in INTEGERS):
        operands = ", ".join(["%a", "%b", "%c"][:arity])
        if kind != "COMPARISON":
            yield dtype, f"%r = {name} {operands} : {dtype}"
        for predicate in {"cmpi": CMPI, "cmpf": CMPF}.get(short, "").split():
            yield "i1", f"%r = {name} {predicate}, {operands} : {dtype}"


def claimed_ops(target, dtype):
    return [
        Op(name, result, text, kind)
        for name, arity, kind in ROWS
        if name not in lacked_ops(target)
        for result, text in spellings(name, int(arity), kind, dtype)
    ]


def generic(name, inputs, outputs, body, rank):
    """A function of one linalg.generic. Operands are (name, shape, type, indices); the outputs
    are memrefs, and `body` yields the values of their names."""
    loops = ", ".join("ijkl"[:rank])

    def spelt(operand):
        return f"memref<{''.join(f'{size}x' for size in operand[1])}{operand[2]}>"

    def listed(operands):
        names = ", ".join(f"%{operand[0]}_buffer" for operand in operands)
        return f"({names} : {', '.join(map(spelt, operands))})"

    operands = inputs + outputs
    arguments = ", ".join(
        f"%{operand[0]}_buffer: {spelt(operand)} {ON_DEVICE}" for operand in operands
    )
    mapped = [operand for operand in inputs if operand[3] is not None]
    maps = ", ".join(f"affine_map<({loops}) -> ({operand[3]})>" for operand in mapped + outputs)
    elements = [f"%{o[0]}: {o[2]}" for o in mapped] + [f"%{o[0]}_old: {o[2]}" for o in outputs]
    return f"""func.func @{name}({arguments}) {{
  linalg.generic {{indexing_maps = [{maps}], iterator_types = [{", ".join(['"parallel"'] * rank)}]}}
      {"ins" + listed(mapped) if mapped else ""} outs{listed(outputs)} {{
  ^bb0({", ".join(elements)}):
    {body}
    linalg.yield {", ".join(f"%{o[0]}" for o in outputs)} : {", ".join(o[2] for o in outputs)}
  }}
  return
}}
"""


def op_function(name, ops, dtype, size, uniform=""):
    """The operands named in `uniform` have rank 0."""
    inputs = [
        (x, [], kind, "") if x in uniform else (x, [size], kind, "i")
        for x, kind in zip("abcp", [dtype] * 3 + ["i1"], strict=True)
    ]
    outputs = [(f"r{n}", [size], op.result, "i") for n, op in enumerate(ops)]
    body = "\n".join(op.text.replace("%r", f"%r{n}") for n, op in enumerate(ops))
    return generic(name, inputs, outputs, body, 1)


def layouts(dtype):
    """Functions that read and write in each way that a kernel can, by name."""
    add = f"%r = arith.{'addf' if dtype in FLOATS else 'xori'} %a, %b : {dtype}"
    pick = f"""%row = linalg.index 0 : index
      %column = linalg.index 1 : index
      %below = arith.cmpi sgt, %row, %column : index
      %r = arith.select %below, %a, %b : {dtype}"""
    gather = f"""%row = arith.index_castui %n : i8 to index
      %column = linalg.index 1 : index
      %r = memref.load %table_buffer[%row, %column] : memref<256x?x{dtype}>"""

    def binary(a, b, result, body=add):
        inputs = [("a", a[0], dtype, a[1]), ("b", b[0], dtype, b[1])]
        return inputs, [("r", result[0], dtype, result[1])], body, result[1].count(",") + 1

    cube, square, rows = ([5, 7, 9], "i, j, k"), ([3, 3], "i, j"), ([13, 700], "i, j")
    dynamic = (["?", "?"], "i, j")
    cases = {
        "single": binary(([1], "i"), ([], ""), ([1], "i")),
        "channels": binary(cube, ([5], "i"), cube),
        "middle": binary(cube, ([1, 7, 1], "0, j, 0"), cube),
        "outer": binary(([13], "i"), ([700], "j"), rows),
        "rank_0": binary(rows, ([], ""), rows),
        "transposed": binary(([9, 5, 7], "k, i, j"), ([7, 5, 9], "j, i, k"), cube),
        "scattered": binary(cube, cube, ([9, 7, 5], "k, j, i")),
        "windows": binary(([15, 1001], "i + 2, j + 301"), ([1412], "i + 2 * j"), rows),
        "flipped": binary(([13, 700], "12 - i, 699 - j"), ([13, 13], "i, i"), rows),
        "small_counters": binary(square, square, square, pick),
        "counters": binary(rows, rows, rows, pick),
        "dynamic": binary(dynamic, dynamic, dynamic),
        "dynamic_broadcast": binary((["?"], "i"), (["?"], "j"), dynamic),
        "dynamic_counters": binary(dynamic, (["?", "?"], "j, i"), dynamic, pick),
        "in_place": ([("a", rows[0], dtype, rows[1])], [("r", rows[0], dtype, rows[1])])
        + (add.replace("%b", "%r_old"), 2),
        "gather": ([("n", [40], "i8", "i"), ("table", [256, "?"], dtype, None)],)
        + ([("r", [40, "?"], dtype, "i, j")], gather, 2),
    }
    return {name: generic(name, *case) for name, case in cases.items()}
