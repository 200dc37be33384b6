"""Results of PyTorch's matrix products, whose memory a kernel may take over once they are dead."""

from collections import Counter

import torch
from torch.fx import Node

from npu_mlir._views import base_of

aten = torch.ops.aten

# Each gives new, dense memory that nothing else refers to.
PRODUCTS = {
    aten.mm.default,
    aten.addmm.default,
    aten.bmm.default,
    aten.baddbmm.default,
    aten.convolution.default,
}
RESHAPES = {aten.view.default, aten._unsafe_view.default}


def is_reshape_of_product(node: Node, root: Node) -> bool:
    while node.target in RESHAPES:
        node = base_of(node)
    return node is root and root.target in PRODUCTS


def _layout(node: Node) -> str:
    """As text, since comparing symbolic sizes would add guards."""
    value = node.meta["val"]
    return str((value.dtype, value.device, value.shape, value.stride()))


def find_homes(results: list[Node], dead: list[Node], roots: dict[Node, Node]) -> dict[Node, Node]:
    """Pairs results with the products among `dead` that they can be written over."""
    readers = Counter(roots[node] for node in dead)
    spare: dict[str, list[Node]] = {}
    for node in dead:
        root = roots[node]
        if is_reshape_of_product(node, root) and readers[root] == 1 and node.meta["val"].ndim:
            spare.setdefault(_layout(node), []).append(node)
    homes = {}
    for result in results:
        if spare and (alike := spare.get(_layout(result))):
            homes[result] = alike.pop(0)
    return homes
