#include "ops/fp8.h"

#include "ops/formula.h"

// A normal number needs its exponent's bias changed, and its fraction shifted. A subnormal one is a
// count of the smallest: adding a power of two whose last place is that small rounds it, and
// counts.
#define WIDEN(magnitude)                                                                           \
  "c = to_i32(a); m = c & 0x7F; from_bits(bits(" magnitude ") | c & 0x80000000)"
#define NARROW(code) "s = abs(a); x = bits(s); to_i8((" code ") | bits(a) >> 24 & 0x80)"

static const char WIDEN_E4M3[] =
    WIDEN("m < 8 ? to_f32(m) * 0x1p-9 : m == 0x7F ? NAN : from_bits((m << 20) + 0x3C000000)");
static const char WIDEN_E5M2[] =
    WIDEN("m < 4 ? to_f32(m) * 0x1p-16 :"
          "from_bits(m < 0x7C ? (m << 21) + 0x38000000 : m << 21 | 0x70000000)");
static const char NARROW_E4M3[] = NARROW("s < 0x1p-6 ? bits(s + 0x1p14) - 0x46800000 :"
                                         "min(x - 0x3BF80001 + (x >> 20 & 1) >> 20, 0x7F)");
static const char NARROW_E5M2[] =
    NARROW("s < 0x1p-14 ? bits(s + 0x1p7) - 0x43000000 : s != s ? 0x7F :"
           "min(x - 0x37F00001 + (x >> 21 & 1) >> 21, 0x7C)");

int convert_fp8(Body *body, int node, NpuType from, NpuType to) {
  int operands[] = {node, NO_NODE, NO_NODE};
  operands[0] = is_fp8(from)
                    ? formula_on_nodes(body, from == NPU_F8E5M2 ? WIDEN_E5M2 : WIDEN_E4M3, operands)
                    : body_convert(body, node, from, NPU_F32);
  return is_fp8(to) ? formula_on_nodes(body, to == NPU_F8E5M2 ? NARROW_E5M2 : NARROW_E4M3, operands)
                    : body_convert(body, operands[0], NPU_F32, to);
}
