"""Results of PyTorch's matrix products, whose memory a kernel may take over once they are dead."""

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


def can_hold(home: Node, result: Node) -> bool:
    """Compares sizes as text, since comparing symbolic ones would add guards."""
    a, b = home.meta["val"], result.meta["val"]
    return (a.dtype, a.device, str((a.shape, a.stride()))) == (
        b.dtype,
        b.device,
        str((b.shape, b.stride())),
    ) and a.ndim > 0
