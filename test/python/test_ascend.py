"""Huawei's compiler must accept what we export, and its CPU lowering must give our values."""

import json
import math
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "tools"))
pytest.importorskip("ascendnpuir", reason="needs pip install --no-deps ascendnpu-ir")

import ascend_cpu  # noqa: E402
from ascend_acceptance import Kernel, export, refusal, run, tool  # noqa: E402
from ascend_cases import (  # noqa: E402
    FLOATS,
    INTEGERS,
    claimed_ops,
    element_types,
    generic,
    layouts,
    op_function,
)
from ascend_sweep import EMIT_MANIFEST  # noqa: E402
from harness import compiled  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

from npu_mlir import _C, _devices, _triton, selfcheck  # noqa: E402

TARGETS = ["ascend910b4", "ascend-a5"]
TYPES = [*INTEGERS, *FLOATS]

SCALE = """
func.func @scale(%x: tensor<SIZExbf16>, %s: tensor<f64> {npu.device = "cpu"})
    -> tensor<SIZExbf16> {
  %y = "npu.mul"(%x, %s) : (tensor<SIZExbf16>, tensor<f64>) -> tensor<SIZExbf16>
  return %y : tensor<SIZExbf16>
}"""
ZERO = """
func.func @zero(%x: memref<SIZExf32>) {
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%x : memref<SIZExf32>)
  return
}"""
WHERE = """
func.func @pick(%c: tensor<SIZExi1>, %a: f64, %b: f64) -> tensor<SIZExf32> {
  %y = "npu.where"(%c, %a, %b) : (tensor<SIZExi1>, f64, f64) -> tensor<SIZExf32>
  return %y : tensor<SIZExf32>
}"""


def refusals(kernels):
    assert kernels
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        causes = pool.map(lambda kernel: refusal(kernel.text, kernel.manifest["flags"]), kernels)
    return {k.manifest["name"]: cause for k, cause in zip(kernels, causes, strict=True) if cause}


def chunks(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


@pytest.mark.parametrize("target", [*TARGETS, "ascend910b1"])
@pytest.mark.parametrize("size", ["6528", "3x3", "?"])
def test_core_faults_are_accepted(target, size):
    kernels = export((SCALE + ZERO + WHERE).replace("SIZE", size), target)
    assert len(kernels) == 3
    assert not any("f64" in kernel.text for kernel in kernels)
    assert refusals(kernels) == {}


@pytest.mark.parametrize("target", TARGETS)
def test_f64_left_in_the_kernel_is_refused(target):
    """The kernel that we export, but with the cast of the broadcast factor moved back into it."""
    (kernel,) = export(SCALE.replace("SIZE", "6528"), target)

    def with_factor(dtype):
        wide, narrow = f"tensor<6528x{dtype}>", "tensor<6528xf32>"
        head, body = kernel.text.replace("%in1: f32", f"%s: {wide}").split("} {\n")
        return f"""{head}}} {{
          %empty = tensor.empty() : {narrow}
          %in1 = hfusion.cast {{round_mode = #hfusion.round_mode<rint>}}
              ins(%s : {wide}) outs(%empty : {narrow}) -> {narrow}
          {body.replace(", f32)", f", {narrow})")}"""

    assert refusal(with_factor("f16"), kernel.manifest["flags"]) is None
    assert refusal(with_factor("f64"), kernel.manifest["flags"]) is not None


@pytest.mark.parametrize("target", TARGETS)
def test_the_gate_refuses_f64_first(target):
    inputs, outputs = [("a", [8], "f64", "i")], [("r", [8], "f32", "i")]
    program = generic("narrow", inputs, outputs, "%r = arith.truncf %a : f64 to f32", 1)
    with pytest.raises(RuntimeError, match=f"f64, which {target} lacks"):
        run([tool("npu-opt"), f"--npu-verify-target=target={target}"], program)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", TYPES)
def test_claimed_ops_are_accepted(target, dtype):
    groups = chunks(claimed_ops(target, dtype), 12)
    program = "".join(op_function(f"f{n}", ops, dtype, 100003) for n, ops in enumerate(groups))
    kernels = export(program, target)
    assert len(kernels) == len(groups)
    assert refusals(kernels) == {}


@pytest.mark.parametrize("target", TARGETS)
def test_ops_on_operands_of_rank_0_are_accepted(target):
    names = ("arith.maximumf", "arith.select", "arith.divf", "math.erf")
    ops = [op for op in claimed_ops(target, "bf16") if op.name in names]
    program = "".join(op_function(f"f_{x}", ops, "bf16", 1000, x) for x in ("a", "bp", "abp"))
    assert refusals(export(program, target)) == {}


def test_a_multiply_add_of_any_size_is_accepted():
    inputs = [(name, ["?", "?"], "f32", "i, j") for name in "abc"]
    result = ("r", ["?", "?"], "f32", "i, j")
    program = generic("f", inputs, [result], "%r = math.fma %a, %b, %c : f32", 2)
    assert refusals(export(program, "ascend-a5")) == {}


@pytest.mark.parametrize("target", TARGETS)
def test_claimed_types_are_accepted(target):
    program = "".join(
        f"""func.func @f{t}(%x: tensor<999x{t}>, %y: tensor<999x{t}>) -> tensor<999x{t}> {{
          %r = "npu.maximum"(%x, %y) : (tensor<999x{t}>, tensor<999x{t}>) -> tensor<999x{t}>
          return %r : tensor<999x{t}>
        }}"""
        for t in element_types(target)
        if not t.startswith("f8")
    )
    program += "".join(
        f"""func.func @f{t}(%x: tensor<999xf32>) -> (tensor<999x{t}>, tensor<999xbf16>) {{
          %r = npu.convert_element_type %x : (tensor<999xf32>) -> tensor<999x{t}>
          %s = npu.convert_element_type %r : (tensor<999x{t}>) -> tensor<999xbf16>
          return %r, %s : tensor<999x{t}>, tensor<999xbf16>
        }}"""
        for t in element_types(target)
        if t.startswith("f8")
    )
    kernels = export(program, target)
    assert len(kernels) == len(element_types(target))
    assert refusals(kernels) == {}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["bf16", "i1"])
def test_layouts_are_accepted(target, dtype):
    assert refusals(export("".join(layouts(dtype).values()), target)) == {}


def random_bits(random, shape, dtype):
    """Any bit pattern for a third, ordinary numbers for another, and edge cases for the rest."""
    storage = np.dtype(ascend_cpu.STORAGE[dtype])
    bits = random.integers(0, 2 if dtype == "i1" else 256**storage.itemsize, shape, storage)
    if dtype in FLOATS:
        edges = [0, -0.0, 1, -1, 0.5, 1.5, -2.5, math.inf, -math.inf, math.nan, 2**31, 2**63]
        ordinary = ascend_cpu.to_bits(random.normal(0, 3, shape), dtype)
        edge = ascend_cpu.to_bits(random.choice(edges, shape), dtype)
    elif dtype != "i1":
        half = 2 ** (INTEGERS[dtype] - 1)
        ordinary = random.integers(-70, 70, shape).astype(storage)
        edge = random.choice([0, 1, -1, half - 1, 1 - half], shape).astype(storage)
    else:
        return bits
    return np.array(np.choose(random.integers(0, 3, shape), [bits, ordinary, edge]))


def differing(got, wanted, dtype):
    differs = got.reshape(-1) != wanted
    if dtype in FLOATS:
        both = [np.isnan(ascend_cpu.to_real(bits.reshape(-1), dtype)) for bits in (got, wanted)]
        differs &= ~(both[0] & both[1])
    return differs


def run_ops(ops, dtype, inputs, folder):
    """Yields each op with its result from the vendor's lowering, and from our CPU back end."""
    size, groups = len(inputs[0]), chunks(ops, 12)
    programs = [op_function(f"f{n}", group, dtype, size) for n, group in enumerate(groups)]
    kernels = export("".join(programs), "ascend910b4")
    library = ascend_cpu.build(kernels, folder)
    for group, program, kernel in zip(groups, programs, kernels, strict=True):
        results = [op.result for op in group]
        outputs = [np.zeros(size, ascend_cpu.STORAGE[result]) for result in results]
        wanted = ascend_cpu.reference(program, inputs + outputs, [dtype] * 3 + ["i1"] + results)
        passed = [(inputs + outputs)[n] for n in launch_operands(program)]
        got = ascend_cpu.launch(library, kernel.manifest, passed)
        yield from zip(group, got[-len(group) :], wanted[len(inputs) :], strict=True)


def launch_operands(program):
    """Which of the function's arguments its one launch passes, in order."""
    (launch,) = re.findall("npu.launch.*", run([tool("npu-opt"), "--npu-pipeline"], program))
    return [int(number) for number in re.findall(r"%arg(\d+)", launch)]


@pytest.mark.parametrize("dtype", TYPES)
def test_exact_ops_give_our_bits(dtype, tmp_path):
    random = np.random.default_rng(0)
    inputs = [random_bits(random, 4096, kind) for kind in [dtype] * 3 + ["i1"]]
    if dtype in INTEGERS:  # Division by zero is an error.
        inputs[1][inputs[1] == 0] = 1
    ops = [op for op in claimed_ops("ascend910b4", dtype) if op.kind != "APPROXIMATE"]
    if dtype == "i1":  # -1 / -1 overflows, which arith leaves undefined.
        ops = [op for op in ops if op.name not in ("arith.divsi", "arith.remsi")]
    wrong = []
    for op, got, wanted in run_ops(ops, dtype, inputs, tmp_path):
        if (lanes := np.flatnonzero(differing(got, wanted, op.result))).size:
            wrong.append(f"{op.text}: {[hex(x[lanes[0]]) for x in (*inputs, got, wanted)]}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("dtype", ["f32", "i8"])
def test_layouts_give_our_bits(dtype, tmp_path):
    random, programs = np.random.default_rng(0), layouts(dtype)
    kernels = export("".join(programs.values()), "ascend910b4")
    library = ascend_cpu.build(kernels, tmp_path)
    for (name, program), kernel in zip(programs.items(), kernels, strict=True):
        arguments, order = kernel.manifest["arguments"], launch_operands(program)
        dtypes = [argument["dtype"] for argument in arguments]
        arrays = [
            random_bits(random, [size or 37 for size in argument["shape"]], argument["dtype"])
            for argument in arguments
        ]
        got = ascend_cpu.launch(library, kernel.manifest, arrays)
        declared = [array for _, array in sorted(zip(order, arrays, strict=True))]
        wanted = ascend_cpu.reference(program, declared, [dtypes[n] for n in np.argsort(order)])
        assert not differing(got[-1], wanted[-1], dtype).any(), name


def exact_function(name):
    """The function in f64, where its own error does not count."""
    name = name.removeprefix("math.")
    if name in ("erf", "erfc"):
        return np.vectorize(getattr(math, name))
    if name == "rsqrt":
        return lambda x: 1 / np.sqrt(x)
    return getattr(np, "power" if name == "powf" else re.sub("^a", "arc", name))


def ulps(got, exact):
    wanted = exact.astype("f4")
    error = abs(got - exact) / np.spacing(abs(wanted))
    equal = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
    error[(got == 0) & (exact == 0) | ~np.isfinite(error)] = math.inf
    return np.where(equal | np.isnan(got) & np.isnan(wanted), 0, error)


@np.errstate(all="ignore")
def test_math_functions_are_within_4_ulp(tmp_path):
    random = np.random.default_rng(0)
    inputs = [random_bits(random, 1 << 18, "f32") for _ in "ab"]
    ops = [op for op in claimed_ops("ascend910b4", "f32") if op.kind == "APPROXIMATE"]
    program = "".join(op_function(f"f{n}", [op], "f32", 1 << 18) for n, op in enumerate(ops))
    kernels = export(program, "ascend910b4")
    library = ascend_cpu.build(kernels, tmp_path)
    worst = {}
    for op, kernel in zip(ops, kernels, strict=True):
        read = inputs[: 1 + ("%b" in op.text)]
        got = ascend_cpu.launch(library, kernel.manifest, [*read, np.zeros_like(read[0])])[-1]
        reals = [ascend_cpu.to_real(bits, "f32") for bits in read]
        errors = ulps(ascend_cpu.to_real(got, "f32"), exact_function(op.name)(*reals))
        worst[op.name] = errors.max()
        print(f"{op.name}: {errors.max():.2f} ULP at", *(x[errors.argmax()] for x in reals))
    assert {name: error for name, error in worst.items() if error > 4} == {}


@np.errstate(all="ignore")
def test_representable_powers_are_exact(tmp_path):
    base, exponent = (
        x.ravel() for x in np.meshgrid(np.arange(-64, 65) / 2, np.arange(-40, 41) / 2)
    )
    exact = np.power(base, exponent)
    (power,) = [op for op in claimed_ops("ascend910b4", "f32") if op.name == "math.powf"]
    (kernel,) = export(op_function("f", [power], "f32", len(base)), "ascend910b4")
    arrays = [base.astype("f4"), exponent.astype("f4"), np.zeros(len(base), "f4")]
    got = ascend_cpu.launch(ascend_cpu.build([kernel], tmp_path), kernel.manifest, arrays)[-1]
    representable = exact.astype("f4") == exact
    assert representable.sum() > 1000
    np.testing.assert_array_equal(got[representable], exact[representable])


def reduction(op, shape, dtype, axes, result, dynamic=False):
    kept = shape if "softmax" in op else [n for i, n in enumerate(shape) if i not in axes]
    x, y = (
        f"tensor<{''.join('?x' if dynamic else f'{n}x' for n in sizes)}{element}>"
        for sizes, element in ((shape, dtype), (kept, result))
    )
    program = f"""func.func @f(%x: {x}) -> {y} {{
      %y = npu.{op} %x {{axes = array<i64: {", ".join(map(str, axes))}>}} : ({x}) -> {y}
      return %y : {y}
    }}"""
    return program, kept


REDUCTIONS = {
    "short rows": ("softmax", [300, 24], "f32", [1], "f32"),
    "rows": ("log_softmax", [37, 2000], "f16", [1], "f16"),
    "long rows": ("softmax", [3, 20001], "f32", [1], "f32"),
    "dynamic rows": ("mean", [37, 777], "f32", [1], "f32", True),
    "columns": ("softmax", [1001, 300], "f32", [0], "f32"),
    "dynamic columns": ("amax", [1001, 300], "f16", [0], "f16", True),
    "around an axis": ("sum", [5, 6, 70], "f32", [0, 2], "f32"),
    "everything": ("sum", [300, 301], "i8", [0, 1], "i64"),
    "positions": ("argmax", [37, 2000], "f32", [1], "i64"),
    "bools": ("any", [400, 3], "i1", [1], "i1"),
    "a value for each row": ("logsumexp", [37, 100], "f32", [1], "f32"),
}


@pytest.mark.parametrize("target", TARGETS)
def test_reductions_are_accepted(target):
    programs = [reduction(*case)[0] for case in REDUCTIONS.values()]
    program = "".join(text.replace("@f", f"@f{n}") for n, text in enumerate(programs))
    assert refusals(export(program, target)) == {}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_give_our_values(name, tmp_path):
    (_, shape, dtype, _, result, *_), (program, kept) = (
        REDUCTIONS[name],
        reduction(*REDUCTIONS[name]),
    )
    random = np.random.default_rng(0)
    x = random_bits(random, shape, dtype)
    if dtype in FLOATS:
        values = random.normal(2, 1, shape)
        values.flat[5] = math.nan
        x = ascend_cpu.to_bits(values, dtype)
    (kernel,) = export(program, "ascend910b4")
    y = np.zeros(kept, ascend_cpu.STORAGE[result])
    got = ascend_cpu.launch(ascend_cpu.build([kernel], tmp_path), kernel.manifest, [x, y])[1]
    np.save(tmp_path / "x.npy", x.view({"f32": "f4", "f16": "f2", "i8": "i1", "i1": "?"}[dtype]))
    printed = run([tool("npu-run"), "-", "--target=cpu", "--input", tmp_path / "x.npy"], program)
    wanted = ascend_cpu.parse_literal(printed, result)
    if result in FLOATS:
        got, wanted = (ascend_cpu.to_real(bits, result) for bits in (got, wanted))
    np.testing.assert_allclose(got.reshape(-1), wanted, rtol=2**-10 if result == "f16" else 4e-6)


def vendors_cpu(folder, launched):
    """A device whose kernels go through the exporter and the vendor's CPU lowering."""

    def bits(operand):
        dense = torch.as_tensor(operand).contiguous()
        return dense.view(getattr(torch, f"uint{8 * dense.itemsize}")).numpy()

    def driver(source, _device):
        texts = _C.translate(source, _C.EMIT_ASCEND)[0].split("// -----\n")
        manifests = json.loads(_C.translate(source, EMIT_MANIFEST)[0])["kernels"]
        library = ascend_cpu.build([*map(Kernel, texts, manifests)], folder)
        kernels = _C.Kernels(source)

        def launch(kernel, views):
            launched.append(kernel)
            operands, first = [*map(_triton._operand, views)], kernels.first_destination(kernel)
            arrays = ascend_cpu.launch(library, manifests[kernel], [*map(bits, operands)])
            for tensor, array in zip(operands[first:], arrays[first:], strict=True):
                tensor.copy_(torch.from_numpy(array).view(tensor.dtype))

        return _C.Device(launch, _triton._copy, None, 0)

    return driver


@pytest.mark.parametrize("layer", [*selfcheck.layers()], ids=lambda check: check.name)
def test_layers_give_our_values_at_full_size(layer, tmp_path, monkeypatch):
    arguments, launched = layer.calls(lambda x: x)[0], []
    wanted = compiled(layer.function, "ascend910b4")[0](*arguments)
    monkeypatch.setattr(_devices, "_driver", vendors_cpu(tmp_path, launched))
    monkeypatch.setattr(_devices, "_runs_triton", lambda _device: True)
    monkeypatch.setattr(_triton, "obstacle", lambda _device: None)
    got = compiled(layer.function, "ascend910b4")[0](*arguments)
    assert launched == [0]
    for ours, theirs in zip(tree_leaves(wanted), tree_leaves(got), strict=True):
        selfcheck.compare(theirs, ours, layer.ulps, layer.slack)
