"""Custom ops that do what a compiler must not assume away."""

import torch

_library = torch.library.Library("random_programs", "FRAGMENT")


def _define(schema, real, fake=None):
    name = schema.partition("(")[0]
    _library.define(schema)
    _library.impl(name, real, "CompositeExplicitAutograd" if fake is None else "CPU")
    if fake is not None:
        torch.library.register_fake(f"random_programs::{name}", fake, lib=_library)


def _negate(x):
    x.neg_()


def _take_storage(x, source):
    x.set_(source)


def _column_major(x):
    return torch.empty_permuted(x.shape, [*reversed(range(x.ndim))], dtype=x.dtype).copy_(x)


_define("last_row(Tensor(a) x) -> Tensor(a)", lambda x: x[-1])
_define("negate(Tensor(a!) x) -> ()", _negate, lambda x: None)
_define("take_storage(Tensor(a!) x, Tensor source) -> ()", _take_storage, lambda x, source: None)
# Its fake kernel has the wrong strides.
_define("column_major(Tensor x) -> Tensor", _column_major, lambda x: x.new_empty(x.shape))

custom = torch.ops.random_programs
