"""Tensors in the layouts that programs meet: permuted, with gaps, expanded, with sizes of 1."""

import torch


def relaid(tensor, choose, may_expand=True):
    """A tensor of the same shape. It has the same values, unless it is expanded."""
    dims = range(tensor.ndim)
    kind = choose.choice(["plain", "channels last", "permuted", "permuted", "gaps", "expanded"])
    if not tensor.ndim or not tensor.numel() or kind == "plain":
        return tensor.clone(memory_format=torch.contiguous_format)
    order = choose.sample(dims, len(dims)) if choose.random() < 0.7 else [*dims]
    if kind == "channels last" and tensor.ndim > 2:
        order = [0, *dims[2:], 1]
    sizes, dim = [*tensor.shape], choose.choice(dims)
    sizes[dim] += kind == "gaps"
    result = torch.empty_permuted(sizes, order, dtype=tensor.dtype).zero_()
    result = result.narrow(dim, 0, tensor.shape[dim]).copy_(tensor)
    if kind == "expanded" and may_expand:
        return result.narrow(dim, 0, 1).expand(tensor.shape)
    return result


def describe(tensors):
    return ", ".join(f"{each.dtype} {[*each.shape]} by {each.stride()}" for each in tensors)
