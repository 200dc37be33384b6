"""Measures the CPU back end's math functions on every f32, against its own f64 path.

The f64 functions are the C library's, within 4 ULP of f64: a billionth of an f32's ULP.
"""

import sys

import numpy

import npu_mlir

INLINE = ("exp", "exp2", "expm1", "tanh", "erf", "log", "log1p", "sin", "cos")
CHUNK, BOUND = 1 << 22, 4

# A result that overflows counts as right only if the exact one rounds to the same.
ERRORS = """
func.func @errors(%x: !f32) -> !f32 {{
  %got = npu.{0} %x : (!f32) -> !f32
  %wide = npu.convert_element_type %x : (!f32) -> !f64
  {1}
  %rounded = npu.convert_element_type %exact : (!f64) -> !f32
  %bits = arith.bitcast %exact : !f64 to !i64
  %exponent = arith.constant dense<0x7FF0000000000000> : !i64
  %masked = arith.andi %bits, %exponent : !i64
  %power = arith.bitcast %masked : !i64 to !f64
  %tiny = arith.constant 1.1754943508222875e-38 : f64
  %epsilon = arith.constant 1.1920928955078125e-07 : f64
  %normal = npu.clamp_min %power, %tiny : (!f64, f64) -> !f64
  %unit = npu.mul %normal, %epsilon : (!f64, f64) -> !f64
  %gap = npu.sub %got, %exact : (!f32, !f64) -> !f64
  %signed = npu.div %gap, %unit : (!f64, !f64) -> !f64
  %ulps = npu.abs %signed : (!f64) -> !f64
  %narrow = npu.convert_element_type %ulps : (!f64) -> !f32
  %equal = npu.eq %got, %rounded : (!f32, !f32) -> !i1
  %nan = npu.isnan %got : (!f32) -> !i1
  %should = npu.isnan %exact : (!f64) -> !i1
  %both = npu.logical_and %nan, %should : (!i1, !i1) -> !i1
  %right = npu.logical_or %equal, %both : (!i1, !i1) -> !i1
  %zero = arith.constant 0.0 : f64
  %error = npu.where %right, %zero, %narrow : (!i1, f64, !f32) -> !f32
  return %error : !f32
}}
"""
# Our f64 exp2 is scalar code, and too slow here.
EXP2 = """%ln2 = arith.constant 0.6931471805599453 : f64
  %scaled = npu.mul %wide, %ln2 : (!f64, f64) -> !f64
  %exact = npu.exp %scaled : (!f64) -> !f64"""


def worst_error(name: str) -> float:
    aliases = "".join(f"!{kind} = tensor<{CHUNK}x{kind}>\n" for kind in ("f32", "f64", "i64", "i1"))
    exact = EXP2 if name == "exp2" else f"%exact = npu.{name} %wide : (!f64) -> !f64"
    errors = npu_mlir.compile(aliases + ERRORS.format(name, exact), target="cpu")
    first = numpy.arange(CHUNK, dtype=numpy.uint32)
    chunks = (
        errors((first + start).view(numpy.float32)).max() for start in range(0, 1 << 32, CHUNK)
    )
    return float(numpy.max(list(chunks)))


if __name__ == "__main__":
    failed = False
    for name in sys.argv[1:] or INLINE:
        worst = worst_error(name)
        print(f"{name}: {worst:.2f} ULP", flush=True)
        failed |= not worst <= BOUND
    sys.exit(failed)
