"""Writes a few ops of a graph as a program of their own, which compares them with eager."""

from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, Node

from npu_mlir import _views
from npu_mlir._layouts import hint, hints

MOST_SAVED_BYTES = 1 << 24

PROGRAM = '''\
"""These ops gave other values through npu_mlir than in eager, with PyTorch {version}."""

import copy
import math
import operator
from math import inf, nan
from pathlib import Path

import torch
from torch import device

{function}


def random(sizes, strides, dtype, device):
    count = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(sizes, strides))
    values = torch.randn(count) if dtype.is_floating_point else torch.randint(2, (count,))
    return values.to(device, dtype).as_strided(sizes, strides)


torch.manual_seed(0)
saved = torch.load(Path(__file__).with_name("inputs.pt"))
inputs = [
{inputs}]
options = {options!r}
compiled = torch.compile(forward, backend="npu_mlir", options=options)
got = compiled(None, *copy.deepcopy(inputs))
torch.testing.assert_close(got, forward(None, *inputs), equal_nan=True)
print("The values agree.")
'''


def _with_views(nodes: list[Node]) -> list[Node]:
    """And with the views and the parts of results that lie between them."""
    chosen, last = set(nodes), max(nodes)
    for node in nodes[0].graph.nodes:
        is_link = _views.is_view(node.target) or getattr(node.target, "__name__", "") == "getitem"
        if (
            is_link
            and node.all_input_nodes[0] in chosen
            and (node < last or node.all_input_nodes[0] is last)
        ):
            chosen.add(node)
    return sorted(chosen)


def _sliced(nodes: list[Node]) -> tuple[Graph, list[Node]]:
    """The nodes as a graph, and those of the old graph that are its inputs."""
    graph, chosen = Graph(), set(nodes)
    sources = (source for node in nodes for source in node.all_input_nodes)
    inputs = [source for source in dict.fromkeys(sources) if source not in chosen]
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    is_result = lambda node: not node.users or not chosen.issuperset(node.users)
    graph.output([copies[node] for node in nodes if is_result(node)])
    return graph, inputs


def write(folder: Path, nodes: list[Node], values: dict[Node, Any], target: str | None) -> Path:
    """It saves the real inputs that are known and small. The others are random."""
    graph, inputs = _sliced(_with_views(nodes))
    saved: dict[str, Any] = {}
    room, texts = MOST_SAVED_BYTES, []
    for node in inputs:
        value, example = values.get(node), node.meta["val"]
        size = value.untyped_storage().nbytes() if isinstance(value, torch.Tensor) else 0
        if value is not None and size <= room:
            saved[node.name], room = value, room - size
            texts.append(f"saved[{node.name!r}]")
        elif isinstance(example, torch.Tensor):
            layout = f"{hints(example.shape)}, {hints(example.stride())}"
            texts.append(f"random({layout}, {example.dtype}, {str(example.device)!r})")
        else:
            texts.append(repr(hint(example)))
    torch.save(saved, folder / "inputs.pt")
    program = PROGRAM.format(
        version=torch.__version__,
        function=graph.python_code("self").src.strip(),
        inputs="".join(f"    {text},\n" for text in texts),
        options={"target": target, "check": False},
    )
    (folder / "reproduce.py").write_text(program, encoding="utf-8")
    return folder / "reproduce.py"
