"""Times fused workloads through npu-run, beside stock MLIR and a plain copy. Needs no PyTorch."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

NPU_RUN = Path(__file__).resolve().parents[1] / "build" / "bin" / "npu-run"
SIZES = (1 << 12, 1 << 18, 1 << 24)
WIDTH = 256

# A name, a type, and ops of the form `result = op operand...`. x, y and z are tensors, `row` is
# broadcast along the rows, and `yt` is read transposed.
WORKLOADS = [
    ("bias_gelu", "f32", "a = add x row; r = gelu a"),
    ("swiglu", "bf16", "a = silu x; r = mul a y"),
    ("residual_relu", "f32", "a = add x row; b = add a y; r = relu b"),
    ("scale_add", "bf16", "a = mul x 0.3; r = add a y"),
    ("lstm_cell", "f32", "a = sigmoid x; b = tanh y; c = mul a b; d = add c z; r = tanh d"),
    ("soft_cap", "f16", "a = mul x 0.05; b = tanh a; r = mul b 20.0"),
    ("norm_affine", "f16", "a = sub x row; b = mul a y; r = add b row"),
    ("softplus", "f32", "a = exp x; r = log1p a"),
    ("hardswish_gate", "bf16", "a = hardswish x; r = mul a y"),
    ("add_transposed", "f32", "a = add x yt; r = mul a 0.5"),
]


@dataclass
class Timing:
    name: str
    size: int
    microseconds: dict[str, float]
    allocations: int


def program(element: str, ops: str, size: int) -> str:
    width = int(size**0.5) if "yt" in ops else WIDTH
    whole = f"tensor<{size // width}x{width}x{element}>"
    types = {"x": whole, "y": whole, "z": whole, "row": f"tensor<{width}x{element}>"}
    words = re.findall(r"[\w.]+", ops.replace("yt", "y"))
    parameters = ", ".join(f"%{name}: {kind}" for name, kind in types.items() if name in words)
    lines = []
    if "yt" in ops:
        lines.append(f"%e = tensor.empty() : {whole}")
        lines.append(
            f"%yt = linalg.transpose ins(%y : {whole}) outs(%e : {whole}) permutation = [1, 0]"
        )
    for statement in ops.split("; "):
        result, _, op, *operands = statement.split()
        for i, operand in enumerate(operands):
            if operand[0].isdigit():
                operands[i], types[f"{result}{i}"] = f"{result}{i}", "f64"
                lines.append(f"%{operands[i]} = arith.constant {operand} : f64")
        kinds = ", ".join(types.get(operand, whole) for operand in operands)
        lines.append(f"%{result} = npu.{op} %{', %'.join(operands)} : ({kinds}) -> {whole}")
    return "\n".join(
        [f"func.func @f({parameters}) -> {whole} {{", *lines, f"return %r : {whole}", "}"]
    )


def measure(name: str, element: str, ops: str, size: int) -> Timing:
    command = [
        str(NPU_RUN),
        "-",
        "--seed=1",
        "--benchmark",
        "--peers",
        *["--check"] * (size < SIZES[-1]),
    ]
    printed = subprocess.run(
        command, input=program(element, ops, size), capture_output=True, text=True, check=True
    ).stdout
    times = {
        who: float(time) for who, time in re.findall(r"^(\S+): ([\d.]+) us", printed, re.MULTILINE)
    }
    return Timing(
        f"{name}_{element}", size, times, int(re.findall(r"(\d+) allocations", printed)[0])
    )


if __name__ == "__main__":
    for workload in WORKLOADS:
        for size in SIZES:
            print(measure(*workload, size), flush=True)
