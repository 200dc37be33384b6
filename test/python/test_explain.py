"""npu_mlir.explain: what it sees, what it reports, and what it leaves alone."""

import copy
import json
import random

import pytest
import torch
from harness import ramp
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves

import npu_mlir
from npu_mlir import explain


def causes(report):
    return [finding.cause for finding in report.findings]


def lines(finding):
    return {site.place for site in finding.sites}


def line_of(function, offset):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


def sample(x, scale):
    y = x * scale
    z = (y.double() + 1e9 - 1e9).float()
    return z @ z.t()


def test_it_names_each_cause_and_line():
    report = explain(sample, ramp(4, 8, dtype=torch.bfloat16), torch.tensor(0.3).double())
    assert not report.ok and causes(report) == ["ascend910b4 has no f64"]
    assert lines(report.findings[0]) == {line_of(sample, 2)}
    assert str(report).startswith("Not fit for ascend910b4. ascend910b4 has no f64: use f32.\n")
    kernel, host_loop = report.kernels
    assert "mulf" in kernel.operations and kernel.bytes == 128 and host_loop.on_host
    assert "a 0-D f64" in kernel.notes[0] and kernel.notes[0] in report.details()
    assert [site.op for each in report.left for site in each.sites] == ["aten.mm.default"]
    as_json = json.loads(report.to_json())
    assert as_json["ok"] is False and as_json["findings"][0]["way_out"] == "use f32"
    assert explain(sample, ramp(4, 8), 0.3, target="cpu").ok


def wide(x):
    return (x.double().sin() + 1).float()


def breaks_in_a_loop(x):
    for _ in range(2):
        torch._dynamo.graph_break()
        x = wide(x)
    return x


@torch.library.custom_op("test_explain::wide", mutates_args=())
def custom_wide(x: torch.Tensor) -> torch.Tensor:
    return wide(x)


custom_wide.register_fake(torch.empty_like)


def in_inference_mode(x):
    with torch.inference_mode():
        return torch.compiler.disable(wide)(x)


HIDDEN = {
    "loop": breaks_in_a_loop,
    "disabled": lambda x: torch.compiler.disable(wide)(x) + 1,
    "branch not taken": lambda x: torch.cond(x.sum() > 99, wide, torch.neg, (x,)),
    "eager cond": torch.compiler.disable(lambda x: torch.cond(x.sum() < 99, wide, torch.neg, (x,))),
    "custom op": lambda x: custom_wide(x) + 1,
    "inference mode": in_inference_mode,
    "another back end": torch.compiler.disable(torch.compile(wide, backend="aot_eager")),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_it_sees_what_is_not_in_the_graph(name):
    report = explain(HIDDEN[name], ramp(3, 4))
    assert causes(report) == ["ascend910b4 has no f64"]
    assert lines(report.findings[0]) == {line_of(wide, 1)}


@pytest.mark.parametrize("prepare", [lambda fn: fn, torch.compiler.disable])
def test_a_wide_result_counts_but_a_wide_scalar_does_not(prepare):
    assert not explain(prepare(lambda x: x.sum(dtype=torch.float64)), ramp(3, 4)).ok
    assert not explain(prepare(lambda x: x.trace().double() * x.double().trace()), ramp(3, 3)).ok
    assert explain(prepare(lambda x, s: x * s.sqrt()), ramp(3, 4), torch.tensor(2.0).double()).ok
    assert causes(explain(prepare(torch.fft.fft), ramp(4))) == ["ascend910b4 has no complex64"]


def test_an_lstm_is_checked_and_named():
    model = torch.nn.ModuleDict({"rnn": torch.nn.LSTM(4, 4)}).bfloat16()
    report = explain(lambda x: model.rnn(x), ramp(3, 2, 4).bfloat16(), target="ascend310p")
    assert str(report.findings[0]) == "ascend310p has no bf16: use f16"
    assert {site.module for site in report.findings[0].sites} == {"rnn"}


def test_the_backward_pass_is_checked():
    class Wide(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x + 1)
        backward = staticmethod(lambda _, gradient: wide(gradient))

    assert not explain(lambda x: Wide.apply(x), ramp(3).requires_grad_()).ok
    assert explain(lambda x: Wide.apply(x), ramp(3)).ok


def test_estimates_count_each_run_of_a_graph():
    step = lambda x: (x * 2 + 1).relu()
    report = explain(step, ramp(1000))
    assert (report.before_fusion.launches, report.before_fusion.bytes) == (3, 24000)
    assert (report.after_fusion.launches, report.after_fusion.bytes) == (1, 8000)
    assert "Estimates" in str(report)

    def twice(x):
        for _ in range(2):
            torch._dynamo.graph_break()
            x = step(x)
        return x

    assert explain(twice, ramp(1000)).after_fusion.bytes == 16000


def llama():
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        vocab_size=32,
    )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


@torch.no_grad()
def test_tensors_without_memory_give_the_same_report():
    ids = lambda: torch.zeros(1, 5, dtype=torch.int64)
    real = explain(llama(), ids(), target="ascend310p")
    with torch.device("meta"):
        meta = llama(), ids()
    with FakeTensorMode():
        fake = llama(), ids()
    assert causes(real) == ["ascend310p has no bf16", "ascend310p has no i64"]
    assert "model.layers.1.mlp.down_proj" in {site.module for site in real.findings[0].sites}
    assert len(str(real).splitlines()) <= 24
    for model, tokens in (meta, fake):
        report = explain(model, tokens, target="ascend310p")
        assert report.details().splitlines() == real.details().splitlines()


def test_what_cannot_run_without_data_is_not_called_fit():
    branches = lambda x: x + 1 if x.sum() > 0 else wide(x)
    for fn in (branches, custom_wide):
        report = explain(fn, torch.empty(3, device="meta"))
        assert [finding.kind for finding in report.findings] == ["unseen"]
        assert str(report).startswith("Not known to be fit")
    assert not explain(HIDDEN["branch not taken"], torch.empty(3, device="meta")).ok


STEPS = 0


@pytest.mark.parametrize("prepare", [lambda fn: fn, torch.compiler.disable])
def test_a_training_step_changes_nothing(prepare):
    layers = [torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()]
    model = torch.nn.Sequential(*layers)
    optimizer, generator = torch.optim.Adam(model.parameters()), torch.Generator()
    x, total, losses = ramp(3, 4), torch.zeros(2), []
    model[0].bias.grad = torch.ones(4)
    pending = (total * model[0].bias[:2]).sum()  # It has saved `total`, at this version.

    def step(x):
        global STEPS
        STEPS += 1
        loss = model(x.add_(torch.rand(4, generator=generator))).sum() * random.random()
        loss.backward()
        optimizer.step()
        total[1:] += loss
        losses.append(loss)
        model[0].weight.data = torch.zeros(4, 4)
        model.eval()
        raise KeyError

    def state():
        tensors = [x, total, model[0].bias.grad, generator.get_state(), torch.get_rng_state()]
        return tree_leaves([model.state_dict(), tensors])

    before, python_state = copy.deepcopy(state()), random.getstate()
    with pytest.raises(KeyError):
        explain(prepare(step), x)
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert model[0].weight.grad is None and model.training and not total.requires_grad
    assert (STEPS, losses, optimizer.state, random.getstate()) == (0, [], {}, python_state)
    pending.backward()


def test_a_computed_tensor_keeps_its_history():
    leaf = ramp(3).requires_grad_()
    x = leaf.exp()
    explain(lambda x: x.mul_(2).sum().backward(), x)
    explain(lambda: x.mul_(2).sum().backward())
    assert leaf.grad is None
    x.sum().backward()
    assert torch.equal(leaf.grad, leaf.exp())


def test_a_lazy_module_stays_lazy():
    model = torch.nn.LazyLinear(3)
    assert explain(model, ramp(2, 4)).ok
    assert model.has_uninitialized_params() and model(ramp(2, 5)).shape == (2, 3)


@torch.no_grad()
@pytest.mark.parametrize("kind", ["DynamicCache", "StaticCache"])
def test_a_cache_does_not_grow(kind):
    model, ids = llama(), torch.arange(4)[None]
    sizes = {"max_cache_len": 8} if kind == "StaticCache" else {}
    cache = getattr(pytest.importorskip("transformers"), kind)(config=model.config, **sizes)
    model(ids[:, :3], past_key_values=cache)
    untouched = copy.deepcopy(cache)
    assert explain(model, ids[:, 3:], past_key_values=cache).ok
    assert cache.get_seq_length() == 3
    got, want = (model(ids[:, 3:], past_key_values=each).logits for each in (cache, untouched))
    assert torch.equal(got, want)


def test_it_does_not_use_up_the_limit_on_recompilations():
    fn, graphs = lambda x: x + 1, []
    for _ in range(torch._dynamo.config.recompile_limit):
        npu_mlir.explain(fn, ramp(3))
    torch.compile(fn, backend=lambda graph, _: graphs.append(graph) or graph)(ramp(3))
    assert len(graphs) == 1
