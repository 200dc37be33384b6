"""Runs real models through the back end and compares them with eager. Downloads their weights."""

import argparse
import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
from coverage_tally import Coverage

PROMPT = "A compiler for neural processors must"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def distance(got: torch.Tensor, want: torch.Tensor) -> float:
    return float((got - want).abs().max() / want.abs().max())


def _generate(coverage: Coverage, name: str, prompt: str) -> float:
    """The tokens must be eager's."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokens = AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt")
    options = {
        "min_new_tokens": 20,
        "max_new_tokens": 20,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
        "pad_token_id": 0,
    }
    want = model.generate(**tokens, **options)
    model.forward = coverage.compile(model.forward)
    got = model.generate(**tokens, **options)
    assert torch.equal(got.sequences, want.sequences)
    return distance(torch.cat(got.logits), torch.cat(want.logits))


def distilgpt2(coverage: Coverage) -> float:
    return _generate(coverage, "distilbert/distilgpt2", PROMPT)


def smollm2_generation(coverage: Coverage) -> float:
    chat = "<|im_start|>user\nWhat is a compiler?<|im_end|>\n<|im_start|>assistant\n"
    return _generate(coverage, SMOLLM2, chat)


def smollm2_fine_tuning(coverage: Coverage) -> float:
    """All its weights learn for 20 steps, at batch 2, with the second sentence padded."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    tokenizer.padding_side = "right"
    sentences = [
        [f"Kernel {i} has {i * 7} tiles of {i + 2} rows.", f"Tile {i} is small."] for i in range(20)
    ]
    batches = [
        tokenizer(each, padding="max_length", truncation=True, max_length=16, return_tensors="pt")
        for each in sentences
    ]

    def train(wrap: Callable[..., Any]) -> torch.Tensor:
        model: Any = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32).train()
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)
        function, losses = wrap(model), []
        for batch in batches:
            labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
            losses.append(function(**batch, labels=labels, use_cache=False).loss)
            losses[-1].backward()
            optimizer.step()
            optimizer.zero_grad()
        return torch.stack(losses).detach()

    want = train(lambda model: model)
    assert want[-1] < want[0] / 2, "the model does not learn"
    return distance(train(coverage.compile), want)


@torch.no_grad()
def bert(coverage: Coverage) -> float:
    from transformers import AutoModel

    model = AutoModel.from_pretrained("google-bert/bert-base-uncased").eval()
    function, distances = coverage.compile(model), []
    for length in (16, 57, 128):
        ids, mask = (
            torch.randint(1000, 20000, (2, length)),
            torch.ones(2, length, dtype=torch.int64),
        )
        mask[1, length // 2 :] = 0
        distances.append(distance(function(ids, mask)[0], model(ids, mask)[0]))
    return max(distances)


@torch.no_grad()
def resnet18(coverage: Coverage) -> float:
    import timm

    model, images = (
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
        torch.randn(2, 3, 224, 224),
    )
    return distance(coverage.compile(model)(images), model(images))


def adam_training(coverage: Coverage) -> float:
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

    return distance(train(coverage.compile), train(lambda fn: fn))


CHECKS = {
    check.__name__: check
    for check in (
        distilgpt2,
        smollm2_generation,
        smollm2_fine_tuning,
        bert,
        resnet18,
        adam_training,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CHECKS))
    names, failed = parser.parse_args().names or CHECKS, 0
    if unknown := set(names) - CHECKS.keys():
        parser.error(f"there is no check {min(unknown)}")
    for name in names:
        torch.manual_seed(0)
        torch._dynamo.reset()
        coverage = Coverage()
        difference = CHECKS[name](coverage)
        print(f"{name}: differs by {difference:.1e} of the largest value; {coverage}")
        print(f"  left to PyTorch: {coverage.commonest_left(10) or 'none'}", flush=True)
        failed += not (difference < 1e-4 and coverage.in_kernels >= 9 * coverage.left.total())
    return failed


if __name__ == "__main__":
    sys.exit(main())
