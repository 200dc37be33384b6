"""Runs exported kernels through the vendor's own rewrites and CPU lowering."""

import ctypes
import re
from pathlib import Path

import numpy as np
from ascend_acceptance import run, tool, vendor_folder

LLVM = Path("/usr/lib/llvm-22/bin")
# Arrays hold bits, so that bf16 needs no type of its own.
STORAGE = {"i1": "u1", "i8": "u1", "i16": "u2", "i32": "u4", "i64": "u8"}
STORAGE |= {"f16": "u2", "bf16": "u2", "f32": "u4"}
# The passes at the start of bishengir-compile's pipeline that rewrite arithmetic.
REWRITES = ["legalize-bf16", "normalize-ops", "simplify-ops", "inline-brc", "normalize-ops"]
ROUNDINGS = {"rint": "roundeven", "round": "round", "floor": "floor", "ceil": "ceil"}
# The runner wants one entry, and wraps it in a `main` that we do not link.
ENTRY = """func.func @entry() attributes {hacc.function_kind = #hacc.function_kind<HOST>,
    hacc.host_func_type = #hacc.host_func_type<host_entry>} { return }"""


def to_bits(values, dtype):
    if dtype == "bf16":
        bits = np.asarray(values, "f4").view("u4")
        return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("u2")
    with np.errstate(over="ignore"):
        return np.asarray(values).astype({"f16": "f2", "f32": "f4"}[dtype]).view(STORAGE[dtype])


@np.errstate(invalid="ignore")
def to_real(bits, dtype):
    if dtype == "bf16":
        return (bits.astype("u4") << 16).view("f4").astype("f8")
    return bits.view({"f16": "f2", "f32": "f4"}[dtype]).astype("f8")


def mend_for_runner(module):
    """Respells three ops that the runner gets wrong, and that a chip gets as library calls."""
    # It ignores the mode of a cast from f32 to f32.
    module = re.sub(
        r"hfusion\.cast \{.*round_mode<(\w+)>.*ins\((%\w+) : (tensor<\S*f32>)\).* -> \3",
        lambda cast: f"math.{ROUNDINGS.get(cast[1], 'trunc')} {cast[2]} : {cast[3]}",
        module,
    )
    # Its vnot returns the operand.
    module = re.sub(
        r"%(\w+) = hfusion\.elemwise_unary .*<vnot>.*ins\((%\w+) : (\S*)\) outs.*",
        r"%ones\1 = arith.constant dense<-1> : \3\n%\1 = arith.xori \2, %ones\1 : \3",
        module,
    )
    # It forwards a copy of a copy even if the buffer between them has other readers.
    return re.sub(
        r"memref\.copy (%\w+), (%\w+) : (.*) to (.*)",
        r"linalg.copy ins(\1 : \3) outs(\2 : \4)",
        module,
    )


def build(kernels, folder):
    opt = vendor_folder() / "bin" / "bishengir-opt"
    text = "".join(kernel.text for kernel in kernels)
    text = re.sub(r"attributes \{.*\} \{", "attributes {llvm.emit_c_interface} {", text)
    text = mend_for_runner(run([opt, *(f"--hfusion-{name}" for name in REWRITES)], text))
    text = text.replace("module {", "module {\n" + ENTRY, 1)
    text = run([opt, "--convert-elementwise-to-linalg", "--lower-for-cpu-runner-pipeline"], text)
    exported = "".join(f"_mlir_ciface_{kernel.manifest['name']};" for kernel in kernels)
    (folder / "exports").write_text(f"{{ global: {exported} local: *; }};")
    run(
        [LLVM / "clang", "-x", "ir", "-", "-shared", "-fPIC", "-ffunction-sections", "-lm"]
        + ["-rtlib=compiler-rt", f"-Wl,--gc-sections,--version-script={folder / 'exports'}"]
        + [f"-L{LLVM.parent}/lib", f"-Wl,-rpath,{LLVM.parent}/lib", "-lmlir_c_runner_utils"]
        + ["-o", folder / "kernels.so"],
        run([LLVM / "mlir-translate", "--mlir-to-llvmir", "--allow-unregistered-dialect"], text),
    )
    return ctypes.CDLL(str(folder / "kernels.so"))


def descriptor(array):
    strides = [stride // array.itemsize for stride in array.strides]
    fields = [array.ctypes.data, array.ctypes.data, 0, *array.shape, *strides]
    return (ctypes.c_int64 * len(fields))(*fields)


def pass_parameter(parameter, arrays):
    array = arrays[parameter["argument"]]
    if parameter["role"] == "size":
        return ctypes.c_int64(array.shape[parameter["dim"]])
    if parameter["role"] == "buffer":
        return descriptor(array.reshape(-1))
    return descriptor(array.reshape(1) if parameter["type"][7:9] == "1x" else array.squeeze())


def launch(library, manifest, arrays):
    """Calls a kernel on copies of the arrays, knowing only its manifest, and returns them."""
    function = library[f"_mlir_ciface_{manifest['name']}"]
    arrays = [array.copy() for array in arrays]
    parameters = manifest["parameters"]
    passed = [pass_parameter(p, arrays) for p in parameters if p["role"] != "output"]
    if manifest["form"] == "tiled":
        for block in range(manifest["blocks"]):
            function(*passed, manifest["blocks"], 1, 1, block, 0, 0)
        return arrays
    output, result = arrays[parameters[-1]["argument"]], (ctypes.c_int64 * 64)()
    function(result, *passed)
    ctypes.memmove(output.ctypes.data, result[1], output.nbytes)
    return arrays


def literal(array, dtype):
    shape = "".join(f"{size}x" for size in array.shape)
    if dtype == "i1":
        return f"dense<{str(array.astype(bool).tolist()).lower()}> : tensor<{shape}i1>"
    return f'dense<"0x{array.tobytes().hex()}"> : tensor<{shape}{dtype}>'


def parse_literal(line, dtype):
    words = re.findall(r"[-+.\w]+", line[len("dense<") : line.index(">")])
    if dtype == "i1":
        return np.array([word == "true" for word in words], "u1")
    if dtype.startswith("i"):
        return np.array([int(word) for word in words], "i8").astype(STORAGE[dtype])
    bits = to_bits([0 if word.startswith("0x") else float(word) for word in words], dtype)
    special = [n for n, word in enumerate(words) if word.startswith("0x")]
    bits[special] = [int(words[n], 16) for n in special]
    return bits


def reference(program, arrays, dtypes):
    """Each memref argument after our own CPU back end has run the program, flattened."""
    command = [tool("npu-run"), "-", "--target", "cpu"]
    for array, dtype in zip(arrays, dtypes, strict=True):
        command += ["--input", literal(array, dtype)]
    lines = run(command, program).splitlines()
    return [parse_literal(line, dtype) for line, dtype in zip(lines, dtypes, strict=True)]
