"""Times whole models on the CPU, beside each peer: `cpu_models.py [--peers a,b] [WORD ...]`.

A case runs if its name has all the words. Each prints a line of JSON.
"""

import argparse
import copy
import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import whole_models
from models import keep_freed_pages, peak_megabytes
from run_time import in_turns
from whole_models import HELD_OUT, Subject

OURS, RUNTIME = "npu_mlir", "ONNX Runtime"
PYTORCH = ("eager", "Inductor", "frozen")
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
LAYERS, TRAINED_LAYERS, TOKENS, IMAGES = 4, 2, 128, 4
PROMPTS, NEW_TOKENS = (17, 40, 29), 16


class Case(NamedTuple):
    kind: str
    model: str
    dtype: str = "f32"


@dataclass
class Result:
    case: Case
    seconds: dict[str, float]
    megabytes: dict[str, float] = field(default_factory=dict)

    @property
    def is_held_out(self) -> bool:
        return self.case.model in HELD_OUT

    @property
    def fastest(self) -> str:
        return min((each for each in PYTORCH if each in self.seconds), key=self.seconds.__getitem__)

    def ratio(self, peer: str | None = None) -> float:
        return self.seconds[peer or self.fastest] / self.seconds[OURS]


# The first two of each kind, of which one is held out, run in bf16 too.
MODELS = {
    "decoding": ("Qwen2.5-0.5B", "Pythia-410M", "GPT-2 medium", "SmolLM2-360M"),
    "prefill": ("GPT-2 medium", "SmolLM2-360M", "Qwen2.5-0.5B", "Pythia-410M"),
    "encoder": ("BERT base", "ELECTRA small"),
    "images": ("ResNet-18", "ConvNeXt atto", "ViT small", "MobileNetV3"),
    "training": ("GPT-2 medium", "SmolLM2-360M", "ResNet-18", "ConvNeXt atto"),
}
CASES = [
    *(Case(kind, model) for kind, models in MODELS.items() for model in models),
    *(Case(kind, model, "bf16") for kind, models in MODELS.items() for model in models[:2]),
]
GENERATION = [Case(f"generate, {cache} cache", "SmolLM2-360M") for cache in ("static", "dynamic")]


def subject_of(case: Case) -> Subject:
    dtype = DTYPES[case.dtype]
    if case.kind == "decoding":
        return whole_models.decoding(case.model, dtype, 1, LAYERS)
    if case.kind == "images":
        return whole_models.seeing(case.model, dtype, IMAGES)
    if case.kind == "training":
        batch = IMAGES if case.model in whole_models.IMAGE_MODELS else 2
        return whole_models.training(case.model, dtype, batch, TOKENS, TRAINED_LAYERS)
    return whole_models.reading(case.model, dtype, 1, TOKENS, LAYERS)


def compiled(function: Callable[..., Any], who: str) -> Callable[..., Any]:
    if who == "eager":
        return function
    if who == "frozen":
        return torch.compile(function, options={"freezing": True})
    return torch.compile(function, backend=who.lower())


def _first_call(call: Callable[[], Any], who: str) -> Any:
    from torch._inductor import config

    with config.patch(freezing=who == "frozen"):  # Dynamo reads it too.
        return call()


def _call_of(subject: Subject, who: str, trains: bool) -> Callable[[], torch.Tensor]:
    function = compiled(subject.function, who)

    def step() -> torch.Tensor:
        loss = function(*subject.arguments)
        loss.backward()
        subject.model.zero_grad()
        return loss.detach()

    return step if trains else torch.no_grad()(lambda: function(*subject.arguments))


def _check(answer: torch.Tensor, expected: torch.Tensor, who: str) -> None:
    error = (answer.float() - expected.float()).norm() / expected.float().norm()
    assert error < 0.05, f"{who} is {error:.1%} from eager"  # Dropout draws other numbers.


def measure(case: Case, peers: Sequence[str]) -> Result:
    subject, trains = subject_of(case), case.kind == "training"
    names = [each for each in peers if each != RUNTIME and not (trains and each == "frozen")]
    calls = {who: _call_of(subject, who, trains) for who in names}
    if RUNTIME in peers and not trains and case.dtype == "f32":  # It has no bf16 products here.
        from onnx_peer import session_of

        calls[RUNTIME] = session_of(subject, f"{case.kind} {case.model}", case.kind == "decoding")
    expected = _call_of(subject, "eager", trains)()
    for who, call in calls.items():
        subject.rewind()
        _check(_first_call(call, who), expected, who)
    seconds = in_turns(calls, rounds=5 if trains else 11, settles=not trains)
    return Result(case, seconds, {who: peak_megabytes(calls[who]) for who in names})


def measure_generation(case: Case, peers: Sequence[str]) -> Result:
    model = whole_models.language_model(case.model, DTYPES[case.dtype], LAYERS)
    prompts = [torch.randint(3, model.config.vocab_size, (1, length)) for length in PROMPTS]
    options = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "do_sample": False}
    if "static" in case.kind:
        options |= {"cache_implementation": "static", "disable_compile": True}  # type: ignore[dict-item]

    def call_of(who: str) -> Callable[[], Any]:
        own = copy.copy(model)
        own.forward = compiled(model.forward, who)
        call = lambda: [own.generate(prompt, pad_token_id=0, **options) for prompt in prompts]
        _first_call(lambda: (call(), call()), who)
        return call

    with torch._dynamo.config.patch(recompile_limit=64):  # The peers share one code object.
        calls = {who: call_of(who) for who in peers if who != RUNTIME}
        return Result(case, in_turns(calls, rounds=3))


def measure_apart(word: str) -> list[Result]:
    """In a process of its own, since Inductor never frees the weights that it has frozen."""
    printed = subprocess.check_output([sys.executable, __file__, word], text=True)
    rows = (json.loads(line) for line in printed.splitlines() if line.startswith("{"))
    return [Result(Case(*row["case"]), row["seconds"], row["megabytes"]) for row in rows]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=",".join((OURS, *PYTORCH, RUNTIME)))
    parser.add_argument("words", nargs="*")
    given = parser.parse_args()
    keep_freed_pages()
    for each in (*CASES, *GENERATION):
        if all(word in " ".join(each) for word in given.words):
            torch._dynamo.reset()
            result = (measure_generation if each in GENERATION else measure)(
                each, given.peers.split(",")
            )
            print(json.dumps(vars(result)), flush=True)
