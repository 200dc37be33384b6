"""Exports real models, runs them with no Python, and compares with eager.

usage: check_export.py [--small] [bert|resnet|smollm]...
It downloads their weights. With --small, it builds each small, with random weights, instead.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import torch

import npu_mlir

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("NPU_MLIR_BUILD", ROOT / "build"))
TEXTS = ["A compiler for neural processors must give the right answer first.", "Then it is fast."]
MOST_ERROR = 1e-4  # Of the largest value in each row of a result.
SMALL: dict[str, Any] = {
    "vocab_size": 100,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


class Case(NamedTuple):
    model: torch.nn.Module
    function: Callable[..., Any]
    inputs: list[torch.Tensor]


def tokens(name: str, is_small: bool) -> list[torch.Tensor]:
    """Two texts, the second padded, and their mask."""
    if is_small:
        return [torch.randint(100, (2, 9)), (torch.arange(9) < torch.tensor([[9], [5]])).long()]
    from transformers import AutoTokenizer

    batch = AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
    return [batch["input_ids"], batch["attention_mask"]]


def bert(is_small: bool) -> Case:
    from transformers import BertConfig, BertModel

    name = "google-bert/bert-base-uncased"
    model: Any = BertModel(BertConfig(**SMALL)) if is_small else BertModel.from_pretrained(name)
    return Case(model, lambda ids, mask: model(ids, mask).to_tuple(), tokens(name, is_small))


def smollm(is_small: bool) -> Case:
    from transformers import LlamaConfig, LlamaForCausalLM

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model: Any = (
        LlamaForCausalLM(LlamaConfig(**SMALL, num_key_value_heads=2))
        if is_small
        else LlamaForCausalLM.from_pretrained(name, dtype=torch.float32)
    )
    function = lambda ids, mask: [model(ids, mask, use_cache=False).logits]
    return Case(model, function, tokens(name, is_small))


def resnet(is_small: bool) -> Case:
    import timm

    if is_small:
        model = timm.create_model("resnet18", channels=(64, 8, 16, 24), num_classes=10)
        for parameter in model.parameters():  # timm starts each block's last norm at zero.
            parameter.data += 0.1 * torch.randn_like(parameter)
    else:
        model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    side = 64 if is_small else 224
    return Case(model, lambda image: [model(image)], [torch.randn(1, 3, side, side)])


def resident_bytes(key: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", status)[0])


def export_to(path: Path, case: Case) -> int:
    """Returns the most memory that exporting added."""
    Path("/proc/self/clear_refs").write_text("5")  # Starts the peak afresh.
    before = resident_bytes("VmRSS")
    text = npu_mlir.export(case.function, *case.inputs)
    with path.open("w") as file:
        file.writelines(text[at : at + (1 << 20)] for at in range(0, len(text), 1 << 20))
    return resident_bytes("VmHWM") - before


def error_of(got: Any, want: torch.Tensor) -> float:
    assert got.shape == want.shape
    return float(((torch.tensor(got) - want).abs().amax(-1) / want.abs().amax(-1)).max())


def in_npu_run(folder: Path, inputs: list[torch.Tensor], *options: str) -> str:
    command: list[Any] = [BUILD / "bin" / "npu-run", "model.mlir", "--target", "cpu", *options]
    for i, tensor in enumerate(inputs):
        numpy.save(folder / f"{i}.npy", tensor.numpy())
        command += ["--input", f"{i}.npy"]
    return subprocess.check_output(command, cwd=folder, text=True)


def in_c(folder: Path, image: torch.Tensor) -> Any:
    source, library = ROOT / "examples" / "c_api" / "classify.c", BUILD / "lib"
    link = [f"-L{library}", f"-Wl,-rpath,{library}", "-lNPU"]
    subprocess.check_call(["cc", f"-I{ROOT / 'include'}", source, *link, "-o", folder / "classify"])
    image.numpy().tofile(folder / "image.f32")
    printed = subprocess.check_output(["./classify", "model.mlir", "image.f32"], cwd=folder)
    return numpy.array([printed.split()], dtype="float32")


def check(name: str, is_small: bool, folder: Path) -> float:
    torch.manual_seed(0)
    case = MODELS[name](is_small)
    with torch.no_grad():
        case.model.eval()
        wanted = case.function(*case.inputs)
    weights = sum(each.nbytes for each in case.model.parameters())
    start = time.perf_counter()
    added = export_to(folder / "model.mlir", case)
    exported = time.perf_counter()
    in_npu_run(folder, case.inputs, "-o", "outputs.npz")
    ran = time.perf_counter()
    outputs = numpy.load(folder / "outputs.npz").values()
    errors = [error_of(got, want) for got, want in zip(outputs, wanted, strict=True)]
    if name == "resnet":
        errors.append(error_of(in_c(folder, *case.inputs), wanted[0]))
    print(
        f"{name}: {weights / 1e6:.0f} MB of weights; export took {exported - start:.1f} s and "
        f"{added / 1e6:.0f} MB more; npu-run took {ran - exported:.1f} s; error {max(errors):.1e}"
    )
    return float(numpy.max(errors))


MODELS = {"bert": bert, "resnet": resnet, "smollm": smollm}

if __name__ == "__main__":
    for chosen in [word for word in sys.argv[1:] if word != "--small"] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            if not check(chosen, "--small" in sys.argv, Path(scratch)) <= MOST_ERROR:
                sys.exit(f"{chosen} differs from eager")
