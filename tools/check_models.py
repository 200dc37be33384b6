"""Runs real models through the back end and compares them with eager. Downloads their weights."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import torch

from npu_mlir._backend import compile_graph
from npu_mlir._devices import Settings
from npu_mlir._translate import Translator

PROMPT = "A compiler for neural processors must"


class Share:
    """Counts pointwise ops, in each graph once."""

    def __init__(self) -> None:
        self.in_kernels = 0
        self.left: list[str] = []

    def __call__(self, translator: Translator, _: str) -> None:
        self.in_kernels += len(translator.compiled)
        for node, reason in translator.left:
            if torch.Tag.pointwise in getattr(node.target, "tags", ()):
                self.left.append(f"{node.target}: {reason}")

    def compile(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(
            fn, backend=lambda graph, inputs: compile_graph(graph, inputs, Settings(None, self))
        )


def distance(got: torch.Tensor, want: torch.Tensor) -> float:
    return float((got - want).abs().max() / want.abs().max())


def distilgpt2(share: Share) -> float:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    model: Any = AutoModelForCausalLM.from_pretrained(name).eval()
    prompt = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    options = {
        "max_new_tokens": 20,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
        "pad_token_id": 0,
    }
    want = model.generate(**prompt, **options)
    model.forward = share.compile(model.forward)
    got = model.generate(**prompt, **options)
    assert torch.equal(got.sequences, want.sequences)
    return distance(torch.cat(got.logits), torch.cat(want.logits))


@torch.no_grad()
def bert(share: Share) -> float:
    from transformers import AutoModel

    model = AutoModel.from_pretrained("google-bert/bert-base-uncased").eval()
    function, distances = share.compile(model), []
    for length in (16, 57, 128):
        ids, mask = (
            torch.randint(1000, 20000, (2, length)),
            torch.ones(2, length, dtype=torch.int64),
        )
        mask[1, length // 2 :] = 0
        distances.append(distance(function(ids, mask)[0], model(ids, mask)[0]))
    return max(distances)


@torch.no_grad()
def resnet18(share: Share) -> float:
    import timm

    model, images = (
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
        torch.randn(2, 3, 224, 224),
    )
    return distance(share.compile(model)(images), model(images))


def adam_training(share: Share) -> float:
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, 0.0, "gelu", batch_first=True)
    start = torch.nn.Sequential(torch.nn.TransformerEncoder(layer, 2), torch.nn.Linear(64, 10))
    batches = [(torch.randn(8, 12, 64), torch.randint(10, (96,))) for _ in range(20)]

    def train(wrap: Callable[..., Any]) -> torch.Tensor:
        model = copy.deepcopy(start)
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
        loss_of = wrap(lambda x, y: torch.nn.functional.cross_entropy(model(x).flatten(0, 1), y))
        step, losses = wrap(optimizer.step), []
        for batch in batches:
            optimizer.zero_grad()
            losses.append(loss_of(*batch))
            losses[-1].backward()
            step()
        return torch.stack([*losses, loss_of(*batches[0])]).detach()

    return distance(train(share.compile), train(lambda fn: fn))


def main() -> int:
    failed = 0
    for check in (distilgpt2, bert, resnet18, adam_training):
        torch.manual_seed(0)
        share = Share()
        difference, total = check(share), share.in_kernels + len(share.left)
        print(
            f"{check.__name__}: differs by {difference:.1e} of the largest value; "
            f"{share.in_kernels} of {total} pointwise ops in kernels",
            *sorted(set(share.left)),
            sep="\n  ",
            flush=True,
        )
        failed += not (difference < 1e-4 and share.in_kernels >= 0.95 * total)
    return failed


if __name__ == "__main__":
    sys.exit(main())
