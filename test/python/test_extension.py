"""Each way through the C extension ends as it should, and leaks no reference and no memory."""

import contextlib
import ctypes
import gc
import sys
import weakref

import numpy
import pytest
import torch
from processes import SCALE

from npu_mlir import _C, CompileError
from npu_mlir._function import TYPE_NAMES, _allocate_array

V = "tensor<?xi32>"
STORE = f"bufferization.materialize_in_destination %q in writable %m : ({V}, memref<?xi32>) -> ()"
DIVIDE = f"""
func.func @f(%m: memref<?xi32>, %a: {V}, %n: i32) -> ({V}, {V}) {{
  %q = npu.floor_divide %a, %n : ({V}, i32) -> {V}
  {STORE}
  %y = npu.neg %a : ({V}) -> {V}
  return %y, %a : {V}, {V}
}}"""
LOOP = """
func.func @f(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %y = scf.execute_region -> tensor<2xf32> { scf.yield %x : tensor<2xf32> }
  return %x, %y : tensor<2xf32>, tensor<2xf32>
}"""
CALLS = """
func.func @f(%a: memref<4xi32>, %n: i64) -> (memref<2x2xi32>, memref<2x2xi32>)
    attributes {npu.eager} {
  %v = npu.view "reshape" %a[2, 2] : memref<4xi32> to memref<2x2xi32>
  %r, %k = npu.call "f"(%v, %n) {aliases = array<i64: -1, -1>, orders = [array<i64: 0, 1>, unit]}
      : (memref<2x2xi32>, i64) -> (memref<2x2xi32>, i64)
  %x = npu.read %r : memref<2x2xi32> to tensor<2x2xi32>
  %y = npu.mul %x, %k : (tensor<2x2xi32>, i64) -> tensor<2x2xi32>
  %b = npu.buffer %y order [0, 1] : tensor<2x2xi32> to memref<2x2xi32>
  return %b, %v : memref<2x2xi32>, memref<2x2xi32>
}"""
MANY = f"func.func @f({', '.join(f'%a{i}: {V}' for i in range(40))}) -> {V} {{ return %a0 : {V} }}"

PROGRAMS = {source: _C.Program(source, None, None, "cpu") for source in (DIVIDE, LOOP, CALLS, MANY)}
M, A, PAIR = numpy.zeros(4, "i"), numpy.ones(4, "i"), numpy.ones(2, "f")
LARGE = numpy.zeros((2, 1 << 15), "i")
TENSOR, SPARSE = torch.ones(4, dtype=torch.int32), torch.ones(4).to_sparse()
ZERO, NUMBER = torch._efficientzerotensor(4, dtype=torch.int32), 1 << 40


def refuse(*_):
    raise LookupError


def ignore(*_):
    return None


def once(then):
    """An allocator that works the first time only."""
    allocators = iter([_allocate_array])
    return lambda *request: next(allocators, then)(*request)


def interrupt_once():
    def interrupt(*_):
        raise KeyboardInterrupt

    allocators = iter([interrupt])
    return lambda *request: next(allocators, _allocate_array)(*request)


def run(*arguments, source=DIVIDE, allocate=_allocate_array, on=(), empties=False, **hooks):
    device = [_C.Device(*on, None, 0)] if on else []
    host = host_with(**hooks) if hooks else None
    call = _C.Call(PROGRAMS[source], TYPE_NAMES, allocate, allocate, host, *device)
    return call.run_emptying([*arguments]) if empties else call.run(*arguments)


def host_with(callee=None, write=ignore, view=None, replace=refuse, fallback=refuse):
    view = view or (lambda owner, sizes, *_: owner.reshape(sizes))
    callees = ((callee, (_C.OPERAND,) * 2, {}, True),)
    outputs, relayout = (_C.OPERAND, None, _C.OPERAND), lambda outputs, _: outputs
    return _C.Host(
        callees, outputs, (), view, view, write, refuse, ignore, None, replace, relayout, fallback
    )


def with_callee(*answer, **hooks):
    return run(A, 2, source=CALLS, callee=lambda *_: [each() for each in answer], **hooks)


def start_over(*_):
    raise _C.StartOver


square, seven = (lambda: numpy.ones((2, 2), "i")), (lambda: 7)

PATHS = {
    "compile": (None, lambda: _C.Program(SCALE, "name", None, None).signature()),
    "bad source": (CompileError, lambda: _C.Program("func", None, None, None)),
    "bad entry": (CompileError, lambda: _C.Program(SCALE, None, "other", None)),
    "translate": (None, lambda: _C.translate(SCALE, _C.EMIT_TRITON)),
    "bad translation": (CompileError, lambda: _C.translate("func", _C.EMIT_REPORT)),
    "target": (None, lambda: _C.read_target("cuda")),
    "bad target": (CompileError, lambda: _C.read_target(__file__)),
    "tables": (None, lambda: (_C.graph_ops(), _C.statistics())),
    "bad call": (TypeError, lambda: _C.Call(PROGRAMS[LOOP], TYPE_NAMES, A, A, A)),
    "bad host": (TypeError, lambda: _C.Host(A)),
    "bad device": (TypeError, lambda: _C.Device(A, A, A, A)),
    "arrays": (None, lambda: run(M, A, 2)),
    "tensors": (None, lambda: run(M, TENSOR, 2)),
    "without the GIL": (None, lambda: run(*LARGE, 2)),
    "many arguments": (None, lambda: run(*[A] * 40, source=MANY)),
    "stock lowering": (None, lambda: run(PAIR, source=LOOP)),
    "too few": (TypeError, lambda: run(M, A)),
    "not an array": (TypeError, lambda: run(*[A] * 39, NUMBER, source=MANY)),
    "unknown dtype": (TypeError, lambda: run(M, A.astype(">i4"), 2)),
    "rank": (TypeError, lambda: run(M, A.reshape(4, *[1] * 16), 2)),
    "read-only": (ValueError, lambda: run(numpy.broadcast_to(M, 4), A, 2)),
    "sparse": (RuntimeError, lambda: run(M, SPARSE, 2)),
    "no memory": (ValueError, lambda: run(M, ZERO, 2)),
    "large number": (OverflowError, lambda: run(M, A, NUMBER)),
    "wrong dtype": (ValueError, lambda: run(M, PAIR, 2)),
    "wrong size": (RuntimeError, lambda: run(M[:3], A, 2)),
    "division by zero": (RuntimeError, lambda: run(*LARGE, 0)),
    "overlap": (ValueError, lambda: run(M, M, 2)),
    "fallback": (None, lambda: run(M, M, 2, fallback=ignore)),
    "call": (None, lambda: with_callee(square, seven)),
    "call that empties its list": (None, lambda: with_callee(square, seven, empties=True)),
    "fallback that keeps its list": (None, lambda: run(M, M, 2, fallback=ignore, empties=True)),
    "call with no host": (ValueError, lambda: run(A, 2, source=CALLS)),
    "failed call": (LookupError, lambda: with_callee(refuse, empties=True)),
    "too few results": (IndexError, lambda: with_callee(square)),
    "failed view": (LookupError, lambda: with_callee(square, seven, view=refuse)),
    "other layout": (None, lambda: with_callee(lambda: square().T, seven)),
    "other type": (None, lambda: with_callee(seven, seven, replace=lambda *_: square())),
    "other number": (RuntimeError, lambda: with_callee(square, square, replace=ignore)),
    "start over": (None, lambda: with_callee(seven, seven, replace=start_over, fallback=ignore)),
    "pool": (None, lambda: (_C.allocate(64), torch.from_dlpack(_C.allocate(64)))),
    "no room in the pool": (RuntimeError, lambda: _C.allocate(1 << 62)),
    "failed fallback": (LookupError, lambda: run(M, ZERO, 2, fallback=refuse)),
    "failed write hook": (LookupError, lambda: run(TENSOR, A, 2, write=refuse)),
    "failed allocation": (LookupError, lambda: run(*LARGE, 2, allocate=once(refuse))),
    "bad allocation": (TypeError, lambda: run(M, A, 2, allocate=once(lambda *_: NUMBER))),
    "failed stock result": (LookupError, lambda: run(PAIR, source=LOOP, allocate=once(refuse))),
    "interrupt": (KeyboardInterrupt, lambda: run(M, A, 2, allocate=interrupt_once())),
    "device": (None, lambda: run(M, A, 2, on=(ignore, ignore))),
    "failed launch": (LookupError, lambda: run(M, A, 2, on=(refuse, ignore))),
    "failed copy": (LookupError, lambda: run(M, A, 2, on=(ignore, refuse))),
}
SHARED = [M, A, PAIR, LARGE, TENSOR, SPARSE, ZERO, NUMBER, TYPE_NAMES, *PROGRAMS.values()]
SHARED += [
    refuse,
    ignore,
    _allocate_array,
    _C.Program,
    _C.Call,
    _C.Device,
    _C.Host,
    _C.OPERAND,
    CompileError,
]


class MallInfo(ctypes.Structure):
    _fields_ = [("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t)]
    _fields_ += [("after", ctypes.c_size_t * 2)]


mallinfo2 = ctypes.CDLL("libc.so.6").mallinfo2
mallinfo2.restype = MallInfo


def holdings():
    """References to what the paths share, Python's objects, and malloc's smallest blocks."""
    references = sum(map(sys.getrefcount, SHARED))
    return numpy.array([references, sys.getallocatedblocks(), mallinfo2().in_use // 32])


@pytest.mark.parametrize("name", PATHS)
def test_each_path(name):
    error, path = PATHS[name]
    with pytest.raises(error) if error else contextlib.nullcontext():
        path()
    repeats, growth = 30, []
    for _ in range(4):  # A cache grows in some rounds, and a leak in all.
        before = holdings()
        for _ in range(repeats):
            with contextlib.suppress(error or ()):
                path()
        growth.append(holdings() - before)
    assert (numpy.min(growth, axis=0) < repeats // 2).all(), growth


def test_a_cycle_through_a_call_and_its_device_is_collected():
    class Hook:
        pass

    hook = Hook()
    device = _C.Device(hook, hook, None, 0)
    hook.call = _C.Call(PROGRAMS[LOOP], TYPE_NAMES, hook, hook, host_with(hook), device)
    alive = weakref.ref(hook)
    del hook, device
    gc.collect()
    assert alive() is None
