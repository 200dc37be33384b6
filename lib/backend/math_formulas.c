// The coefficients come from fit_polynomials.py. tools/check_math.py measures
// each function on every f32.
#include "backend/expand.h"

// Splits x into n ln 2 + r, and gives q = exp(r) - 1. Adding 1.5 * 2^23 rounds to a whole number.
#define REDUCE                                                                                     \
  "n = fma(x, 1.442695041, 12582912) - 12582912;"                                                  \
  "r = fma(n, 1.904654300e-9, fma(n, -0.6931471825, x));"
#define EXPM1_TAIL "0.49999997, 0.16666546, 0.041667446, 0.008366249, 0.0013869675"
#define EXPM1_OF_R "q = fma(r * r, poly(r, " EXPM1_TAIL "), r);"

static const char *const FORMULAS[NO_OPCODE] = {
    [OP_EXP] =
        "x = clamp_max(clamp_min(a, -104), 89);" REDUCE "scale(poly(r, 1, 1, " EXPM1_TAIL "), n)",
    // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): one formula, on several lines.
    [OP_EXP2] = "x = clamp_max(clamp_min(a, -151), 129); n = x + 12582912 - 12582912;"
                "scale(poly(x - n, 1, 0.6931472, 0.24022648, 0.0555036, 0.009618506,"
                "0.0013390806, 0.00015326471), n)",
    // Half of 2^n, since 2^128 is not an f32.
    [OP_EXPM1] = "x = clamp_max(clamp_min(a, -18), 89);" REDUCE EXPM1_OF_R
                 "h = scale(0.5, n); n == 0 ? copysign(q, a) : 2 * fma(h, q, h - 0.5)",
    [OP_TANH] = "x = 2 * clamp_max(abs(a), 9.1);" REDUCE EXPM1_OF_R
                "s = scale(1, n); t = fma(s, q, s - 1); copysign(t / (t + 2), a)",
    // From 1 on, the polynomial is the fourth root of erfc.
    [OP_ERF] = "x = clamp_max(abs(a), 3.93);"
               "near = fma(x, poly(x * x, 0.12837912, -0.3761232, 0.112801135, -0.02670921, "
               "0.0049148886, -0.0005619739), x);"
               "root = poly(x - 1, 0.62976956, -0.41549045, 0.0043963273, 0.050436005, "
               "-0.002832392, -0.0065875677, 0.0020232724, -0.00019283715);"
               "square = root * root; copysign(x < 1 ? near : fma(-square, square, 1), a)",
};

const char *f32_math_formula(Opcode op) { return FORMULAS[op]; }

// Halves of 12 bits give the product's error e, two-sums give
// the sums' errors, and rounding the small parts to odd makes the last rounding the only one.
const char F32_FMA_FORMULA[] =
    "ah = from_bits(bits(a) & -4096); al = a - ah; bh = from_bits(bits(b) & -4096); bl = b - bh;"
    "p = a * b; e = ah * bh - p + ah * bl + al * bh + al * bl;"
    "s = p + c; z = s - p; t = (p - (s - z)) + (c - z);"
    "v = t + e; y = v - t; w = (t - (v - y)) + (e - y);"
    "odd = w == 0 ? v : from_bits(bits(v) + ((bits(v) ^ bits(w)) >> 31) | 1);"
    "c == 0 & a != 0 & b != 0 ? p :"
    "abs(v) > 0 & abs(v) < INF ? s + odd : abs(c) == INF & al == al & bl == bl ? c : s";
