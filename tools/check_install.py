"""Runs the three core faults on an installed package, beside the other LLVMs that are at hand."""

import importlib
import importlib.util
import sys
from pathlib import Path

import torch

NEIGHBOURS = [name for name in ("triton", "torch_mlir") if importlib.util.find_spec(name)]


def use_neighbours() -> None:
    if "triton" in NEIGHBOURS:
        native = importlib.import_module("triton._C.libtriton")
        native.llvm.init_targets()
        native.ir.load_dialects(native.ir.context())
    if "torch_mlir" in NEIGHBOURS:
        export = importlib.import_module("torch_mlir.fx").export_and_import
        module = export(torch.nn.ReLU(), torch.ones(3), output_type="linalg-on-tensors")
        assert "linalg.generic" in str(module)


def main() -> None:
    use_neighbours()
    # By its name alone, through the entry point.
    assert torch.compile(lambda x: x + 1, backend="npu_mlir")(torch.ones(2)).tolist() == [2, 2]
    from npu_mlir import selfcheck, statistics

    assert Path(selfcheck.__file__).is_relative_to(sys.prefix), "another npu_mlir is in the way"
    for check in selfcheck.core_faults():
        selfcheck.run(check, torch.device("cpu"), None)
    assert sum(statistics().values()) > 3, "no kernels ran"
    use_neighbours()
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    runtimes = [path for path in mapped if "libgomp" in path]
    assert len(runtimes) == 1, f"OpenMP is not shared with PyTorch: {runtimes}"
    print(f"the core faults pass, beside {', '.join(NEIGHBOURS) or 'no other LLVM'}")


if __name__ == "__main__":
    main()
