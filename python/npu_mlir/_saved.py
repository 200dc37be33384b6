"""Splits a training graph into its halves, and so chooses what the first saves for the second."""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from npu_mlir._layouts import storage_of


def _storages(*nodes: Node) -> set[int]:
    values = tree_leaves([node.meta.get("val") for node in nodes])
    tensors = (x for x in values if isinstance(x, torch.Tensor) and x.layout == torch.strided)
    return {*map(storage_of, tensors)}


def _reads(node: Node) -> set[int]:
    """The memory whose values it needs. A view or a size needs none."""
    own = _storages(node)
    return _storages(*node.all_input_nodes) - own if own else set()


def halves(is_leaf: list[bool], joint: GraphModule, inputs: Any, **options: Any) -> Any:
    """The caller may write to an input or a result that eager does not save, so nothing is computed
    again from one of those. A leaf that needs a gradient is taken to stay as it is."""
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    outputs = tree_leaves(joint.graph.output_node().args)[: options["num_fwd_outputs"]]
    results = [each for each in outputs if isinstance(each, Node)]
    forward = {*results}
    for node in reversed(joint.graph.nodes):
        if node in forward:
            forward.update(node.all_input_nodes)
    given = [each for each in joint.graph.find_nodes(op="placeholder") if "primals" in each.name]
    if len(given) == len(is_leaf):  # Else AOTAutograd has merged some inputs, or split some.
        given = [each for each, stays in zip(given, is_leaf, strict=True) if not stays]
    writable = _storages(*results, *given)
    for node in joint.graph.nodes:
        if node not in forward and node.op == "call_function":
            writable -= _reads(node)
    for node in forward:
        if _reads(node) & writable:
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
    return min_cut_rematerialization_partition(joint, inputs, **options)
