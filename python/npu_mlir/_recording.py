"""One recorded call of a graph: how its inputs get in, and how its results become the caller's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from npu_mlir import _host, _layouts, _triton
from npu_mlir._capture import Pool
from npu_mlir._layouts import storage_of


class Unrecordable(Exception):
    pass


class _View(NamedTuple):
    """A result, in terms of an input or of a tensor that the graph made."""

    source: int  # Into the inputs, and then the roots.
    make: Callable[..., Tensor] | None  # None if it is the very tensor.
    sizes: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    offset: int = 0


def _root_of(result: Tensor) -> Tensor:
    """A dense tensor that has all of the result's storage."""
    root = result if result._base is None else result._base
    count = root.untyped_storage().nbytes() // root.itemsize
    if root.numel() == count and _layouts.dense_order(root) is not None:
        return root
    return root.as_strided((count,), (1,), 0)


def _by_dtype(tensors: Sequence[Tensor]) -> list[list[int]]:
    """PyTorch copies a list in one launch if it has one dtype."""
    groups: dict[torch.dtype, list[int]] = {}
    for i, tensor in enumerate(tensors):
        groups.setdefault(tensor.dtype, []).append(i)
    return [*groups.values()]


def _copy(to: Sequence[Tensor], sources: Sequence[Tensor], groups: list[list[int]]) -> None:
    for group in groups:
        if len(group) == 1:
            to[group[0]].copy_(sources[group[0]])
        else:
            torch._foreach_copy_([to[i] for i in group], [sources[i] for i in group])


class Recording:
    """The first `public` results are copied out. Only a backward pass sees the others, so they are
    lent, and the recording rests until it has them all back."""

    def __init__(
        self,
        pool: Pool,
        run: Callable[..., Any],
        inputs: Sequence[Any],
        staged: tuple[int, ...],
        public: int,
    ) -> None:
        self.pool, self.staged, self.allocate = pool, staged, _triton.allocator(pool.device)
        own = [*inputs]
        with torch.inference_mode(False):
            for i in staged:
                if _layouts.may_overlap_itself(inputs[i]):
                    raise Unrecordable("an input that moves is broadcast")
                own[i] = self.allocate(tuple(inputs[i].shape), inputs[i].stride(), inputs[i].dtype)
                pool.bytes += own[i].untyped_storage().nbytes()
        self.buffers = [own[i] for i in staged]
        counted = [i for i, x in enumerate(own) if isinstance(x, Tensor) and not x.is_inference()]
        versions = {i: own[i]._version for i in counted}
        self.graph, results = pool.capture(lambda: run(*own))
        self.written = [i for i in counted if own[i]._version != versions[i]]
        self._describe(own, results, public)
        self.copied, self.lent = self.roots[: self.copied_count], self.roots[self.copied_count :]
        self.layouts = [(tuple(root.shape), root.stride(), root.dtype) for root in self.copied]
        self.input_groups, self.result_groups = _by_dtype(self.buffers), _by_dtype(self.copied)
        self.kept = [root.untyped_storage() for root in self.lent]  # These count as uses too.
        self.storages = [storage._cdata for storage in self.kept]
        del results
        self.uses = [*map(torch._C._storage_Use_Count, self.storages)]

    def _describe(self, inputs: list[Any], results: Sequence[Any], public: int) -> None:
        self.roots: list[Tensor] = []
        self.results: list[Any] = []
        self.copied_count = 0
        holders: dict[int, list[int]] = {}
        for i, each in enumerate(inputs):
            if isinstance(each, Tensor):
                holders.setdefault(storage_of(each), []).append(i)
        sources = [*inputs]
        for position, result in enumerate(results):
            if not isinstance(result, Tensor):
                self.results.append(result)
                continue
            if storage_of(result) not in holders:
                holders[storage_of(result)] = [len(sources)]
                sources.append(_root_of(result))
                self.roots.append(sources[-1].detach())
                self.copied_count += position < public
            first, *others = holders[storage_of(result)]
            source = sources[first]
            if others or result.dtype != source.dtype or result.is_neg() or result.is_conj():
                raise Unrecordable("a result shares memory in an unusual way")
            is_lent = first >= len(inputs) + self.copied_count
            make = _host.tracked_view if result._is_view() else _host.alias_on(self.pool.device)
            offset = int(result.storage_offset() - source.storage_offset())
            self.results.append(
                _View(first, None)
                if result is source and not is_lent
                else _View(first, make, tuple(result.shape), result.stride(), offset)
            )

    def play(self, inputs: Sequence[Any]) -> tuple[Any, ...] | None:
        """None if what it has lent is still in use."""
        with self.pool.playing:
            if self.lent and (
                [*map(torch._C._storage_Use_Count, self.storages)] != self.uses
                or torch._C._autograd._top_saved_tensors_default_hooks(True)  # They see it too.
            ):
                return None
            _copy(self.buffers, [inputs[i] for i in self.staged], self.input_groups)
            self.graph.replay()
            if self.written:
                torch._C._increment_version([inputs[i] for i in self.written])
            fresh = [self.allocate(*layout) for layout in self.layouts]
            _copy(fresh, self.copied, self.result_groups)
            sources = [*inputs, *fresh, *self.lent]
            return tuple(
                each
                if type(each) is not _View
                else sources[each.source]
                if each.make is None
                else each.make(sources[each.source], each.sizes, each.strides, each.offset)
                for each in self.results
            )
