"""npu_mlir.compile: MLIR on arrays."""

import numpy
import pytest
import torch
from processes import SCALE

import npu_mlir


def test_text_runs_on_any_array():
    class OnlyDLPack:
        __dlpack__ = staticmethod(lambda **options: x.__dlpack__(**options))
        __dlpack_device__ = staticmethod(lambda: x.__dlpack_device__())

    x = numpy.arange(24, dtype="f").reshape(4, 6)[::-1, ::2]
    scale = npu_mlir.compile(SCALE)
    for given in (x, OnlyDLPack(), torch.from_numpy(x.copy()), x.tolist()):
        numpy.testing.assert_array_equal(scale(given, 0.5), x * 0.5, strict=True)


def test_foreign_ops_memrefs_and_scalar_results():
    function = npu_mlir.compile("""
      func.func @f(%a: tensor<2x2xf32>, %m: memref<2x2xf32>) -> (f32, tensor<2x2xf32>) {
        %p = linalg.matmul ins(%a, %a : tensor<2x2xf32>, tensor<2x2xf32>)
            outs(%a : tensor<2x2xf32>) -> tensor<2x2xf32>
        %n = npu.neg %p : (tensor<2x2xf32>) -> tensor<2x2xf32>
        bufferization.materialize_in_destination %n in writable %m
            : (tensor<2x2xf32>, memref<2x2xf32>) -> ()
        %one = arith.constant 1 : index
        %e = tensor.extract %p[%one, %one] : tensor<2x2xf32>
        return %e, %p : f32, tensor<2x2xf32>
      }""")
    a, memory = numpy.array([[1, 2], [3, 4]], "f"), numpy.zeros((2, 2), "f")
    corner, product = function(a, memory)
    assert (corner, product.tolist(), a.sum()) == (26.0, [[8, 12], [18, 26]], 10)
    assert (memory == -product).all()
    with pytest.raises(ValueError, match="overlaps"):
        function(a, a)


def test_mistakes_are_named():
    with pytest.raises(npu_mlir.CompileError, match=r"<source>:3:\d+: error"):
        npu_mlir.compile(SCALE.replace("npu.mul", "npu.mull"))
    scale = npu_mlir.compile(SCALE)
    with pytest.raises(ValueError, match="argument 0 must be f32, not f64"):
        scale(numpy.ones((2, 3)), 1.0)
    with pytest.raises(ValueError, match="size 4 in dimension 1"):
        scale(numpy.ones((2, 4), "f"), 1.0)
    with pytest.raises(TypeError, match="takes 2 arguments"):
        scale(numpy.ones((2, 3), "f"))


NEGATE = """
func.func @f(%m: memref<?xbf16>, %s: bf16) -> tensor<?xbf16> {
  %x = bufferization.to_tensor %m restrict : memref<?xbf16> to tensor<?xbf16>
  %n = npu.neg %x : (tensor<?xbf16>) -> tensor<?xbf16>
  bufferization.materialize_in_destination %n in writable %m
      : (tensor<?xbf16>, memref<?xbf16>) -> ()
  %y = npu.mul %n, %s : (tensor<?xbf16>, bf16) -> tensor<?xbf16>
  return %y : tensor<?xbf16>
}
"""


def test_a_tensor_is_written_on_the_cpu_and_autograd_knows():
    x = torch.ones(2, dtype=torch.bfloat16)
    with torch.device("meta"):
        y = npu_mlir.compile(NEGATE)(x, 3.0)
    assert (x.tolist(), x._version, y.tolist()) == ([-1, -1], 1, [-3, -3])


def test_tensors_that_are_not_plain_memory():
    scale, negate = npu_mlir.compile(SCALE), npu_mlir.compile(NEGATE)
    assert scale(torch._neg_view(torch.ones(1, 3)), 2.0).tolist() == [[-2] * 3]
    with pytest.raises(ValueError, match="negated view"):
        negate(torch._neg_view(torch.ones(2, dtype=torch.bfloat16)), 1.0)
    with pytest.raises(ValueError, match="no memory"):
        scale(torch._efficientzerotensor(1, 3), 2.0)


@pytest.mark.parametrize("name", ["i8", "i16", "i32", "i64", "ui8", "ui16", "ui32", "ui64"])
def test_a_number_must_fit_its_type(name):
    same = npu_mlir.compile(f"func.func @f(%n: {name}) -> {name} {{ return %n : {name} }}")
    limits = numpy.iinfo(name.replace("i", "int"))
    assert [same(limits.min), same(limits.dtype.type(limits.max))] == [limits.min, limits.max]
    for number in (limits.min - 1, limits.max + 1):
        with pytest.raises(OverflowError):
            same(number)


def test_a_failed_check_or_allocation_leaves_the_inputs_alone():
    function = npu_mlir.compile("""
      func.func @f(%m: memref<?xf32>, %a: tensor<?xf32>, %b: tensor<?xf32>, %n: index)
          -> (tensor<?xf32>, tensor<?xf32>) {
        %one = arith.constant 1.0 : f64
        %copy = npu.clone %a : (tensor<?xf32>) -> tensor<?xf32>
        bufferization.materialize_in_destination %copy in writable %m
            : (tensor<?xf32>, memref<?xf32>) -> ()
        %sum = npu.add %a, %b : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
        %ones = npu.full %one, %n : (f64, index) -> tensor<?xf32>
        return %sum, %ones : tensor<?xf32>, tensor<?xf32>
      }""")
    memory, a = numpy.zeros(3, "f"), numpy.ones(3, "f")
    for b, n in ((a[:2], 1), (a, -1), (a, 1 << 62), (a, 1 << 50)):
        with pytest.raises((RuntimeError, MemoryError)):
            function(memory, a, b, n)
        assert not memory.any()
    with pytest.raises(RuntimeError):
        function(memory[:2], a, a, 1)
    function(memory, a, a, 1)
    assert memory.all()


def test_more_than_two_billion_elements():
    count = (1 << 31) + 77
    function = npu_mlir.compile(
        """
      func.func @f(%n: index) -> tensor<?xi8> {
        %one = arith.constant 1 : i64
        %shift = arith.constant 25 : i64
        %i = npu.arange %one, %one, %n : (i64, i64, index) -> tensor<?xi64>
        %high = npu.bitwise_right_shift %i, %shift : (tensor<?xi64>, i64) -> tensor<?xi64>
        %y = npu.convert_element_type %high : (tensor<?xi64>) -> tensor<?xi8>
        return %y : tensor<?xi8>
      }""",
        target="cpu",
    )
    where = numpy.array([0, 1 << 30, (1 << 31) - 2, (1 << 31) - 1, count - 1])
    assert (function(count)[where] == (where + 1) >> 25).all()


def test_a_reshape_that_copies_allocates_before_the_first_write():
    source = """
    !t = tensor<?xf32>
    !m = memref<?xf32>
    func.func @f(%first: !m, %a: !t, %second: !m, %b: tensor<?x?xf32>) {
      bufferization.materialize_in_destination %a in writable %first : (!t, !m) -> ()
      %flat = tensor.collapse_shape %b [[0, 1]] : tensor<?x?xf32> into !t
      bufferization.materialize_in_destination %flat in writable %second : (!t, !m) -> ()
      return
    }"""
    function = npu_mlir.compile(source)
    first, second, ones = numpy.zeros(2, "f"), numpy.zeros(6, "f"), numpy.ones(2, "f")
    with pytest.raises(MemoryError):
        function(first, ones, second, numpy.broadcast_to(ones, (1 << 56, 2)))
    assert not first.any()
    function(first, ones, second, numpy.broadcast_to(numpy.arange(2, dtype="f"), (3, 2)))
    assert first.all() and second.tolist() == [0, 1] * 3
