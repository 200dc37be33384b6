"""Translates the ATen ops that read at computed indices. An index out of range is an error."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from npu_mlir._layouts import is_same_size
from npu_mlir._mlir import Unsupported, Value, shape_of, shaped
from npu_mlir._ops import Call, translates
from npu_mlir._terms import Term, example_of, finish, term

LARGEST_REWRITTEN = 1 << 20


class Lookup(NamedTuple):
    """A tensor of indices, whose dimensions are these of the result."""

    indices: Term
    dims: Sequence[int]


def gather(table: Term, subscripts: Sequence[int | Lookup], rank: int) -> Term:
    """Each subscript is a lookup, or a dimension of the result that counts along the table's."""
    body, element = table.body, table.value.element
    if 0 in table.dims:
        raise Unsupported("its table is empty")
    lookups = [each for each in subscripts if isinstance(each, Lookup)]
    origins = {each: (table, dim) for dim, each in enumerate(subscripts) if isinstance(each, int)}
    for indices, dims in lookups:
        for own, dim in enumerate(dims):
            if dim not in origins or indices.dims[own] != 1 or dim in subscripts:
                origins[dim] = indices, own
    shape = tuple(source.dims[own] for source, own in map(origins.__getitem__, range(rank)))
    sizes = [
        origins[dim][0].size(origins[dim][1]).name for dim in range(rank) if shape[dim] is None
    ]
    empty = body.add(
        f"tensor.empty({', '.join(sizes)}) : {shaped('tensor', shape, element)}", element, shape
    )
    counters = [f"d{dim}" for dim in range(rank)]
    rows = [
        ["0" if size == 1 else counters[dim] for size, dim in zip(each.dims, dims, strict=True)]
        for each, dims in lookups
    ]
    maps = (
        f"affine_map<({', '.join(counters)}) -> ({', '.join(row)})>" for row in [*rows, counters]
    )
    arguments, lines = [], []
    for dim, each in enumerate(subscripts):
        if isinstance(each, int):
            lines.append(f"%at{dim} = linalg.index {each} : index")
            continue
        given = each.indices.value.element
        arguments.append(f"%given{dim}: {given}")
        lines.append(f"%at{dim} = arith.index_cast %given{dim} : {given} to index")
    place = ", ".join(f"%at{dim}" for dim in range(table.rank))
    lines.append(f"%found = tensor.extract {table.value.name}[{place}] : {table.value.type}")
    names, types = (
        ", ".join(getattr(each.indices.value, key) for each in lookups) for key in ("name", "type")
    )
    iterators = ", ".join(['"parallel"'] * rank)
    text = (
        f"linalg.generic {{indexing_maps = [{', '.join(maps)}], iterator_types = [{iterators}]}}"
        f' ins({names} : {types}) outs({empty.name} : {empty.type}) attrs = {{npu.device = "npu"}}'
        f" {{ ^element({', '.join(arguments)}, %old: {element}): {' '.join(lines)}"
        f" linalg.yield %found : {element} }} -> {empty.type}"
    )
    return Term(body, body.add(text, element, shape))


def look_up(table: Term, indices: Term) -> Term:
    """For a table of one dimension."""
    return gather(table, [Lookup(indices, range(indices.rank))], indices.rank)


def _size(whole: Term, dim: int) -> Value:
    known = whole.dims[dim]
    if known is not None:
        return whole.body.number(known)
    return whole.body.add(f"arith.index_cast {whole.size(dim).name} : index to i64", "i64")


def is_position(whole: Term, dim: int, indices: Term) -> Term:
    """Whether each position along a dimension is the index, which has size 1 there."""
    positions = whole.positions(dim)
    return positions.padded(whole.rank - dim - 1).apply("eq", indices.to(positions.value.element))


def checked(indices: Term, whole: Term, dim: int, is_exempt: Term | None = None) -> Term:
    """The indices, read at a place that is out of range if they are out of the dimension's."""
    fits = indices.apply("ge", 0).apply("bitwise_and", indices.apply("lt", _size(whole, dim)))
    fits = fits if is_exempt is None else fits.apply("bitwise_or", is_exempt)
    rows = indices.positions(0).padded(indices.rank - 1).where(fits, -1)
    every = range(indices.rank)
    return gather(indices, [Lookup(rows, every), *every[1:]], indices.rank)


def _table(call: Call, name: str) -> Term:
    table = term(call, name)
    if not table.rank:
        raise Unsupported("its table is a number")
    return table


def _indices(call: Call, node: Any) -> Term:
    example = node.meta["val"]
    if example.dtype not in (torch.int32, torch.int64):
        raise Unsupported("its indices are not integers")
    if example.device != call.result.device:
        raise Unsupported("its indices are on another device")
    return Term(call.reader.body, call.reader.read(node))


def _replace_dims(table: Term, first: int, indices: Sequence[Term]) -> Term:
    """The indices broadcast, and their dimensions take the place of those that they index."""
    count = max(each.rank for each in indices)
    end = first + count
    lookups = [Lookup(each, range(end - each.rank, end)) for each in indices]
    rank = table.rank - len(indices) + count
    return gather(table, [*range(first), *lookups, *range(end, rank)], rank)


@translates("embedding")
def _embedding(call: Call) -> list[Value | None]:
    indices = _indices(call, call.arguments["indices"])
    return finish(call, _replace_dims(_table(call, "weight"), 0, [indices]))


@translates("index_select")
def _index_select(call: Call) -> list[Value | None]:
    table, indices = _table(call, "self"), _indices(call, call.arguments["index"])
    if indices.rank != 1:
        raise Unsupported("its index is not a vector")
    return finish(call, _replace_dims(table, call.arguments["dim"] % table.rank, [indices]))


def gather_along(call: Call, table: Term) -> Term:
    """What `aten.gather` would take from this table."""
    indices = _indices(call, call.arguments["index"])
    if not table.rank or indices.rank != table.rank:
        raise Unsupported("its table is a number, or its index has another rank")
    subscripts: list[int | Lookup] = [*range(table.rank)]
    subscripts[call.arguments["dim"]] = Lookup(indices, range(table.rank))
    return gather(table, subscripts, table.rank)


def _from_the_end(indices: Term, table: Term, dim: int) -> Term:
    indices = indices.to("i64")
    return (indices + _size(table, dim)).where(indices.apply("lt", 0), indices)


@translates("index")
def _index(call: Call) -> list[Value | None]:
    table, given = _table(call, "self"), call.arguments["indices"]
    dims = [dim for dim, each in enumerate(given) if each is not None]
    if not dims or dims[-1] - dims[0] >= len(dims):
        raise Unsupported("its indexed dimensions lie apart")
    indices = [_from_the_end(_indices(call, given[dim]), table, dim) for dim in dims]
    found = _replace_dims(table, dims[0], indices)
    if found.dims != shape_of(call.result):
        raise Unsupported("a dimension of unknown size is broadcast")
    return finish(call, found)


@translates("scatter")
def _scatter_one(call: Call) -> list[Value | None]:
    """Where each row gets one element, as in the gradient of `max`, it is a choice."""
    whole, indices = _table(call, "self"), _indices(call, call.arguments["index"])
    dim = call.arguments["dim"] % whole.rank
    wanted = [1 if at == dim else size for at, size in enumerate(call.result.shape)]
    shapes = [example_of(call, name).shape for name in ("index", "src") if name in call.arguments]
    fits = all(len(each) == whole.rank and all(map(is_same_size, each, wanted)) for each in shapes)
    if not fits or "reduce" in call.arguments or call.in_place:
        raise Unsupported("it is not pointwise")
    is_hit = is_position(whole, dim, checked(indices, whole, dim))
    if "src" in call.arguments:
        return finish(call, term(call, "src").where(is_hit, whole))
    return finish(
        call, whole.apply("masked_fill", is_hit, call.reader.read(call.arguments["value"]))
    )


@translates("index_copy")
def _copy_to_one_position(call: Call) -> list[Value | None]:
    """A step of decoding stores one key. In a small cache a choice is as fast, and fuses."""
    whole, source = _table(call, "self"), _table(call, "source")
    dim = call.arguments["dim"] % whole.rank
    is_small = None not in whole.dims and call.result.numel() <= LARGEST_REWRITTEN
    if not is_small or (whole.dims[dim] or 0) > call.reader.attention_keys:
        raise Unsupported("it is not pointwise")
    indices = _indices(call, call.arguments["index"])
    fits = source.dims == (*whole.dims[:dim], 1, *whole.dims[dim + 1 :]) and indices.dims == (1,)
    if not fits or source.value.element != whole.value.element or indices.value.element != "i64":
        raise Unsupported("it is not pointwise")
    positions = whole.positions(dim)
    table = call.reader.tables.setdefault(positions.dims, whole.positions(dim).value)
    checked = look_up(Term(whole.body, table), indices)
    is_hit = positions.padded(whole.rank - dim - 1).apply("eq", checked)
    return finish(call, source.where(is_hit, whole))
