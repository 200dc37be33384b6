// f32 functions from the vector unit's arithmetic, exp, log and sqrt. The vendor's own expansions
// cancel near 0: log1p(x) is log(x + 1) there, and expm1(x) is exp(x) - 1.
#include "emit/ascend.h"
#include "emit/expand.h"

// Takes up to 39 more of the `k` doublings that separate the two exponents.
#define REMAINDER_STEP "j = min(k, 39); r = (r << (j & 63)) % m; k = k - j;"

static const char *const FORMULAS[NO_OPCODE] = {
    [OP_NEGF] = "a * -1",
    [OP_MAXNUMF] = "a != a ? b : b != b ? a : max(a, b)",
    [OP_MINNUMF] = "a != a ? b : b != b ? a : min(a, b)",
    [OP_COPYSIGN] = "from_bits(bits(abs(a)) | bits(b) & -2147483648)",
    [OP_RSQRT] = "1 / sqrt(a)",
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
    [OP_TAN] = "sin(a) / cos(a)",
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
    [OP_ERFC] =
        "x = min(abs(a), 10.1); h = from_bits(bits(x) & -4096);"
        "p = poly((x - 2) / (x + 2), 1.2769784, -0.0927639, -0.16603132, 0.16405334,"
        "-0.054205585, -0.008045812, 0.008639585, 0.0012767888, -0.001253555,"
        "-0.0003679433, 2.4949284e-05);"
        "r = (p + p * expm1((h - x) * (h + x))) / (1 + 2 * x) * exp(-h * h); a < 0 ? 2 - r : r",
    // One step of Newton's method.
    [OP_CBRT] = "x = abs(a); y = exp(log(x) * 0.33333334);"
                "x > 0 & x < INF ? copysign(y + (x / (y * y) - y) * 0.33333334, a) : a",
};

const char *ascend_math_formula(Opcode op) {
  return op == OP_EXP2 || op == OP_ERF ? f32_math_formula(op) : FORMULAS[op];
}
