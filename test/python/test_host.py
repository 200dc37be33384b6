"""What differs between x86-64 and Arm: the vector math library, and casts that do not fit."""

import platform
import re
import subprocess

import numpy
import pytest
from processes import TOOLS, python

import npu_mlir

IS_ARM = platform.machine() == "aarch64"
TYPES = {"f32": numpy.float32, "f64": numpy.float64}
MATH = {
    **{name: name for name in ("exp", "expm1", "log", "log2", "log10", "log1p", "cbrt")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}


def applying(names, kind):
    """A function that gives each math function of its argument, in one kernel."""
    tensor = f"tensor<?x{kind}>"
    steps = [
        f"%{name} = math.{name} {'%x, %x' if name == 'atan2' else '%x'} : {tensor}"
        for name in names
    ]
    results, kinds = ", ".join(f"%{name}" for name in names), ", ".join([tensor] * len(names))
    body = "\n".join([*steps, f"return {results} : {kinds}"])
    return f"func.func @f(%x: {tensor}) -> ({kinds}) {{\n{body}\n}}"


@pytest.mark.parametrize("kind", TYPES)
def test_math_holds_to_the_ends_of_its_range(kind):
    limits, random = numpy.finfo(TYPES[kind]), numpy.random.default_rng(0)
    overflow = numpy.log(limits.max)
    sizes = [
        numpy.exp2(random.uniform(limits.minexp - limits.nmant, limits.maxexp, 1000)),
        numpy.exp2(random.uniform(-30, 30, 1000)),
        1 + numpy.exp2(random.uniform(-limits.nmant, 0, 200)) * random.choice([-1, 1], 200),
        random.uniform(0, 4, 1000),
        random.uniform(overflow - 12, overflow + 1, 200),
        [0, 1, limits.max, numpy.inf, numpy.nan],
    ]
    x = numpy.concatenate(sizes).astype(TYPES[kind])
    x = numpy.concatenate([x, -x])
    worst = {}
    with numpy.errstate(all="ignore"):
        for name, got in zip(MATH, npu_mlir.compile(applying(MATH, kind))(x), strict=True):
            exact = getattr(numpy, MATH[name])(x.astype(numpy.longdouble))
            rounded = exact.astype(x.dtype)
            ulps = numpy.nan_to_num(abs(got - exact) / numpy.spacing(abs(rounded)), nan=numpy.inf)
            ulps[(got == rounded) | (numpy.isnan(got) & numpy.isnan(rounded))] = 0
            zeros = (x == 0) & (rounded == 0)
            ulps[zeros & (numpy.signbit(got) != numpy.signbit(rounded))] = numpy.inf
            worst[name] = (float(ulps.max()), x[ulps.argmax()])
    assert not {name: found for name, found in worst.items() if found[0] > 4}


@pytest.mark.skipif(not IS_ARM, reason="reads Arm's machine code")
def test_math_is_neon_code(tmp_path):
    sources = [applying([*MATH, "erf", "erfc", "atan2"], kind) for kind in TYPES]
    run = f"""import numpy, npu_mlir
for source, dtype in zip({sources!r}, "fd"):
    npu_mlir.compile(source)(numpy.ones(256, dtype))"""
    python(run, tmp_path)
    code = ""
    for entry in (tmp_path / "npu-mlir").glob("*/*"):
        contents = entry.read_bytes()
        (tmp_path / "kernel.o").write_bytes(contents[contents.index(b"\x7fELF") :])
        code += subprocess.check_output(
            ["llvm-objdump-22", "-dr", tmp_path / "kernel.o"], text=True
        )
    called = set(re.findall(r"R_AARCH64_CALL26\s+(\w+)", code))
    assert called and all(name.startswith("_ZGVn") for name in called), called
    assert not re.search(r"\bblr\b", code), "a kernel calls the scalar fallback"
    assert set(re.findall(r"\bfmla\s+v\d+\.(\w+)", code)) == {"4s", "2d"}


def expected_cast(value, bits, is_signed):
    wide = max(bits, 32)
    if IS_ARM:
        lowest = -(2 ** (wide - 1)) * is_signed
        return 0 if value != value else int(min(max(value, lowest), lowest + 2**wide - 1))
    if not is_signed:
        return int(value) if -(2**63) <= value < 2**64 else 0 if value > 0 else 2**63
    return int(value) if abs(value) < 2 ** (wide - 1) else 2 ** (wide - 1)


@pytest.mark.parametrize("op", ["fptosi", "fptoui"])
def test_casts_out_of_range_agree_in_kernels_folds_and_the_reference(tmp_path, op):
    sizes = [1.5, 300, 7e4, 2.0**31, 3e9, 2.0**32, 5e9, 2.0**63, 1e19, 2.0**64, numpy.inf]
    x = numpy.array([*sizes, *(-size for size in sizes), numpy.nan])
    spelled = [f"0x{word:016X}" for word in x.view(numpy.uint64)]
    reals, widths = f"tensor<{len(x)}xf64>", (8, 16, 32, 64)
    kinds = [f"tensor<{len(x)}xi{bits}>" for bits in widths]
    casts = [f"%{n} = arith.{op} %x : {reals} to {kind}" for n, kind in enumerate(kinds)]
    source = f"""func.func @f(%x: {reals}) -> ({", ".join(kinds)}) {{
      {" ".join(casts)} return %0, %1, %2, %3 : {", ".join(kinds)} }}"""
    for bits, got in zip(widths, npu_mlir.compile(source)(x), strict=True):
        want = [expected_cast(value, bits, op == "fptosi") % 2**bits for value in x.tolist()]
        assert [value % 2**bits for value in got.tolist()] == want

    # In a body, the same casts of constants are folded.
    for n, number in enumerate(spelled):
        folded = f"""func.func @f(%x: tensor<1xi64>) -> tensor<1xi64> {{
          %real = arith.constant dense<{number}> : tensor<1xf64>
          %whole = arith.{op} %real : tensor<1xf64> to tensor<1xi64>
          %y = arith.addi %x, %whole : tensor<1xi64>
          return %y : tensor<1xi64> }}"""
        assert npu_mlir.compile(folded)(numpy.zeros(1, numpy.int64))[0] == got[n]

    (tmp_path / "casts.mlir").write_text(source)
    given = f"dense<[{', '.join(spelled)}]> : {reals}"
    command = [TOOLS / "npu-run", tmp_path / "casts.mlir", "--input", given, "--check"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
