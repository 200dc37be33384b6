"""Prints one kind of fault for every pair of dtypes, with the checks on its IR."""

import sys

DTYPES = ["i1", "ui8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"]
FLOATS = DTYPES[6:]


def category(dtype: str) -> int:
    return 2 if dtype in FLOATS else int(dtype != "i1")


def both_tensors(a: str, b: str) -> str:
    exceptions = {("ui8", "i8"): "i16", ("f16", "bf16"): "f32"}
    return exceptions.get((a, b)) or exceptions.get((b, a)) or max(a, b, key=DTYPES.index)


def as_number(dtype: str) -> str:
    return ["i1", "i64", "f32"][category(dtype)]


def function(cases: list[tuple[str, str, str, str]], arguments: list[str]) -> None:
    """A case is an op, its operands, their types, and the dtype that PyTorch gives."""
    results = ", ".join(f"tensor<?x{dtype}>" for *_, dtype in cases)
    print(f"func.func @main({', '.join(arguments)}) -> ({results}) {{")
    for i, (op, operands, types, dtype) in enumerate(cases):
        print(f"  %{i} = npu.{op} {operands} : ({types}) -> tensor<?x{dtype}>")
    print(f"  return {', '.join(f'%{i}' for i in range(len(cases)))} : {results}\n}}")


def main(kind: str) -> None:
    # No kernel can hold a result in f64, so those pairs are only promoted.
    on_device = DTYPES if kind == "tensors" else DTYPES[:-1]
    arguments = [f"%x_{t}: tensor<?x{t}>" for t in on_device]
    arguments += [f"%zero_d_{t}: tensor<{t}>" for t in DTYPES]
    arguments += [f"%number_{t}: {t}" for t in DTYPES]
    cases = []
    for a in on_device:
        for b in DTYPES:
            x, wins = f"tensor<?x{a}>", category(b) > category(a)
            if kind == "tensors":
                types = f"{x}, tensor<?x{b}>"
                cases.append(("mul", f"%x_{a}, %x_{b}", types, both_tensors(a, b)))
            elif kind == "zero_d" and not (wins and b == "f64"):
                cases.append(("mul", f"%x_{a}, %zero_d_{b}", f"{x}, tensor<{b}>", b if wins else a))
            elif kind == "numbers":
                dtype = as_number(b) if wins else a
                cases.append(("add", f"%x_{a}, %number_{b}", f"{x}, {b}", dtype))
    for a in DTYPES if kind == "where" else []:
        for b in DTYPES:
            dtype = as_number(max(a, b, key=category))
            operands = f"%x_i1, %number_{a}, %number_{b}"
            cases.append(("where", operands, f"tensor<?xi1>, {a}, {b}", dtype))
    function(cases, arguments)


main(sys.argv[1])
