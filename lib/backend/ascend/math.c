// f32 functions from the vector unit's arithmetic, exp, log and sqrt. The vendor's own expansions
// cancel near 0: log1p(x) is log(x + 1) there, and expm1(x) is exp(x) - 1. Its power is
// exp(b log a), and its sine fails for large angles.
#include "backend/ascend/ascend.h"
#include "backend/expand.h"

// Takes up to 39 more of the `k` doublings that separate the two exponents.
#define REMAINDER_STEP "j = min(k, 39); r = (r << (j & 63)) % m; k = k - j;"

// Payne and Hanek's reduction. 96 bits of 1 / 2 pi, chosen by the exponent, times the significand
// give the angle in turns. Then q is the quadrant, and s and c the sine and cosine of the rest.
// Here and below, `& -4096` keeps a number's first 12 bits: the product of two such is exact.
#define REDUCE_ANGLE                                                                               \
  "x = abs(a); p = max((bits(x) >> 23) - 126, 0); j = p >> 5; k = to_i64(p & 31); zero = k & 0;"   \
  "w0 = j == 0 ? 0x28 : j == 1 ? 0xbe60db93 : j == 2 ? 0x91054a7f :"                               \
  "  j == 3 ? 0x09d5f47d : zero + 0x4d377036;"                                                     \
  "w1 = j == 0 ? 0xbe60db93 : j == 1 ? 0x91054a7f : j == 2 ? 0x09d5f47d :"                         \
  "  j == 3 ? 0x4d377036 : zero + 0xd8a5664f;"                                                     \
  "w2 = j == 0 ? 0x91054a7f : j == 1 ? 0x09d5f47d : j == 2 ? 0x4d377036 :"                         \
  "  j == 3 ? 0xd8a5664f : zero + 0x10e4107f;"                                                     \
  "w3 = j == 0 ? 0x09d5f47d : j == 1 ? 0x4d377036 : j == 2 ? 0xd8a5664f :"                         \
  "  j == 3 ? 0x10e4107f : zero + 0x9458eaf7;"                                                     \
  "m = to_i64(bits(x) & 0x7fffff | 0x800000);"                                                     \
  "upper = (w0 << 32 | w1) << (k & 63) | w2 >> (32 - k & 63);"                                     \
  "lower = shrui((w2 << 32 | w3) << (k & 63), 32);"                                                \
  "turns = m * upper + (m * lower >> 32); rest = turns << 2;"                                      \
  "h = from_bits(bits(to_f32(rest)) & -4096); l = to_f32(rest - to_i64(h));"                       \
  "r = x < 0.785 ? x : (h * 1.5703125 + (h * 0.0004838268 + l * 1.570796327)) * 0x1p-64;"          \
  "q = x < 0.785 ? 0 : to_i32(turns + 0x1p61 >> 62); t = r * r;"                                   \
  "s = r + r * t * poly(t, -0.16666667, 0.008333334, -1.984127e-4, 2.7557319e-6);"                 \
  "c = poly(t, 1, -0.5, 0.041666668, -0.0013888889, 2.4801588e-5, -2.755732e-7);"

// log2 |a| as lh + ll, from the series of 2 atanh((m - 1) / (m + 1)).
#define WIDE_LOG2                                                                                  \
  "x = abs(a); i = bits(x < 0x1p-126 ? x * 0x1p24 : x); k = i - 0x3f3504f3 >> 23;"                 \
  "m = from_bits(i - (k << 23)); e = to_f32(k) - (x < 0x1p-126 ? 24 : 0);"                         \
  "vh = from_bits(bits(m + 1) & -4096); sh = from_bits(bits((m - 1) / (m + 1)) & -4096);"          \
  "sl = (m - 1 - sh * vh - sh * (m - (vh - 1))) / (m + 1); s = sh + sl;"                           \
  "tail = s * s * s * poly(s * s, 0.96179669, 0.57707802, 0.41219858, 0.3205989, 0.2623082);"      \
  "p = sh * 2.884765625; q = sh * 0.0006244568 + sl * 2.885390082 + tail;"                         \
  "lh = from_bits(bits(e + p + q) & -4096); ll = e - lh + p + q;"

// 2 to the power b (lh + ll), as r times 2^n. r is within half an ULP before its last rounding.
#define WIDE_EXP2                                                                                  \
  "bh = from_bits(bits(b) & -4096); zh = bh * lh; zl = (b - bh) * lh + b * ll;"                    \
  "n = roundeven(zh + zl); fh = from_bits(bits(zh - n + zl) & -4096); th = fh * 0.693115234375;"   \
  "tl = fh * 3.1946183e-05 + (zh - n - fh + zl) * 0.6931471806; t = th + tl;"                      \
  "r = 1 + th + (1 - (1 + th) + th + tl + t * t * poly(t, 0.5, 0.16666667, 0.041666668,"           \
  "0.008333334, 0.0013888889, 1.984127e-4, 2.4801588e-5));"

static const char *const FORMULAS[NO_OPCODE] = {
    [OP_NEGF] = "a * -1",
    // The vendor does not say what its own maximum makes of NaN, or of two zeros.
    [OP_MAXIMUMF] = "a == b ? from_bits(bits(a) & bits(b)) : a > b | a != a ? a : b",
    [OP_MINIMUMF] = "a == b ? from_bits(bits(a) | bits(b)) : a < b | a != a ? a : b",
    [OP_MAXNUMF] = "a != a ? b : b != b ? a : max(a, b)",
    [OP_MINNUMF] = "a != a ? b : b != b ? a : min(a, b)",
    [OP_COPYSIGN] = "from_bits(bits(abs(a)) | bits(b) & -2147483648)",
    [OP_RSQRT] = RSQRT_FORMULA,
    // Two factors, since 2^b may not be an f32.
    [OP_SCALE] = "n = to_i32(b); h = n >> 1;"
                 "a * from_bits(h + 127 << 23) * from_bits(n - h + 127 << 23)",
    // Exact: the remainder of the significands, as integers.
    [OP_REMF] = "x = bits(abs(a)); y = bits(abs(b)); ex = max(x >> 23, 1); ey = max(y >> 23, 1);"
                "r = to_i64(x - (ex - 1 << 23)); m = to_i64(max(y - (ey - 1 << 23), 1));"
                "k = to_i64(max(ex - ey, 0));" REMAINDER_STEP REMAINDER_STEP REMAINDER_STEP
                    REMAINDER_STEP REMAINDER_STEP REMAINDER_STEP REMAINDER_STEP
                "size = to_f32(r) * 0x1p-23 * from_bits(ey << 23);"
                "abs(a) < INF & abs(b) > 0 ? (abs(a) < abs(b) ? a : copysign(size, a)) : NAN",
    // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): one formula, on several lines.
    [OP_EXPM1] = "tail = poly(a, 0.5, 0.16666667, 0.041666668, 0.008333334, 0.0013888889, "
                 "1.984127e-4, 2.4801588e-5, 2.7557319e-6, 2.755732e-7, 2.5052108e-8);"
                 "abs(a) < 1 ? copysign(a + a * a * tail, a) : exp(a) - 1",
    [OP_LOG2] = "log(a) * 1.442695041",
    [OP_LOG10] = "log(a) * 0.4342944819",
    // The quotient makes up for the rounding of 1 + a.
    [OP_LOG1P] = "u = 1 + a; u == 1 | u == INF ? a : log(u) * (a / (u - 1))",
    [OP_TANH] = "t = expm1(2 * min(abs(a), 9.1)); copysign(t / (t + 2), a)",
    [OP_SINH] = "x = abs(a); t = expm1(x); h = exp(0.5 * x);"
                "copysign(x < 80 ? 0.5 * (t + t / (t + 1)) : 0.5 * h * h, a)",
    [OP_COSH] =
        "x = abs(a); t = exp(x); h = exp(0.5 * x); x < 80 ? 0.5 * t + 0.5 / t : 0.5 * h * h",
    [OP_ASINH] = "x = abs(a); near = log1p(x + x * x / (1 + sqrt(1 + x * x)));"
                 "copysign(x > 1e9 ? log(x) + 0.6931471806 : near, a)",
    [OP_ACOSH] = "t = a - 1; near = log1p(t + sqrt(t * (t + 2)));"
                 "a > 1e9 ? log(a) + 0.6931471806 : a < 1 ? NAN : near",
    [OP_ATANH] = "x = abs(a); copysign(0.5 * log1p(2 * x / (1 - x)), a)",
    [OP_SIN] = REDUCE_ANGLE "v = (q & 1) == 0 ? s : c;"
                            "x < INF ? ((q & 2) == 0 ? v : -v) * copysign(1, a) : NAN",
    [OP_COS] = REDUCE_ANGLE "v = (q & 1) == 0 ? c : s; x < INF ? ((q + 1 & 2) == 0 ? v : -v) : NAN",
    [OP_TAN] = REDUCE_ANGLE "x < INF ? ((q & 1) == 0 ? s / c : -c / s) * copysign(1, a) : NAN",
    [OP_POWF] = WIDE_LOG2 WIDE_EXP2
    "rough = b * log(x); size = abs(rough) < 110 ? scale(r, n) : rough < 0 ? 0 : rough * INF;"
    "b == 0 | a == 1 | x == 1 & abs(b) == INF ? 1 :"
    "trunc(b) != b ? (a < 0 & x < INF ? NAN : size) :"
    "trunc(0.5 * b) == 0.5 * b ? size : copysign(size, a)",
    // Taylor's series, around 0, 1 or infinity.
    [OP_ATAN] = "x = abs(a); far = x > 2; near = x < 0.5;"
                "t = (far ? -1 : near ? x : x - 1) / (far ? x : near ? 1 : x + 1); s = t * t;"
                "tail = poly(s, -0.33333334, 0.2, -0.14285715, 0.11111111, -0.09090909, 0.07692308,"
                "-0.06666667, 0.05882353, -0.05263158, 0.04761905, -0.04347826);"
                "copysign((far ? 1.570796327 : near ? 0 : 0.7853981634) + (t + t * s * tail), a)",
    [OP_ATAN2] = "y = abs(a); x = abs(b); t = atan(y == x ? (y == 0 ? y : 1) : y / x);"
                 "copysign(copysign(1, b) < 0 ? 3.141592654 - t : t, a)",
    [OP_ASIN] = "atan(a / sqrt((1 - a) * (1 + a)))",
    [OP_ACOS] = "2 * atan(sqrt((1 - a) / (1 + a)))",
    // x^2 is split so that the large part is exact. The polynomial fits (1 + 2x) erfc(x) exp(x^2).
    [OP_ERFC] = "x = min(abs(a), 10.1); h = from_bits(bits(x) & -4096);"
                "p = poly((x - 2) / (x + 2), 1.2769784, -0.0927639, -0.16603132, 0.16405334,"
                "-0.054205585, -0.008045812, 0.008639585, 0.0012767888, -0.001253555,"
                "-0.0003679433, 2.4949284e-05);"
                "r = (p + p * expm1((h - x) * (h + x))) / (1 + 2 * x) * exp(-h * h);"
                "x < 0.4 ? 1 - erf(a) : a < 0 ? 2 - r : r",
    [OP_CBRT] = CBRT_FORMULA,
};

const char *ascend_math_formula(Opcode op) {
  return op == OP_EXP2 || op == OP_ERF ? f32_math_formula(op) : FORMULAS[op];
}
