"""Prints the polynomials of math_formulas.c and cpu/math.c, and the worst error of each.

Each is a minimax fit. Its coefficients are rounded from the lowest power up, and the later ones are
fitted again after each, so that they make up for the rounding.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy
from numpy import exp2, expm1, log1p, sin, sqrt

Array = numpy.ndarray
POINTS, ROUNDS = 2000, 1500
erf, erfc = numpy.vectorize(math.erf), numpy.vectorize(math.erfc)


class Fit(NamedTuple):
    """Makes |weight(x) * (p(x) - exact(x))| least, from `low` to `high`."""

    name: str
    terms: int
    low: float
    high: float
    exact: Callable[[Array], Array]
    weight: Callable[[Array], Array]
    rounded: Callable[[float], float] = lambda number: float(numpy.float32(number))


HALF_LN_2, ROOT_2 = math.log(2) / 2, math.sqrt(2)
# Each weight turns an error of the polynomial into the error of the function that uses it.
FITS = [
    Fit(
        "EXPM1_TAIL", 5, -HALF_LN_2, HALF_LN_2,
        lambda r: (expm1(r) - r) / r**2, lambda r: r**2 / expm1(r),
    ),
    Fit(
        "exp2, after its 1", 6, -0.5, 0.5,
        lambda f: expm1(f * math.log(2)) / f, lambda f: f / exp2(f),
    ),
    Fit(
        "erf's near", 6, 0, 1,
        lambda s: erf(sqrt(s)) / sqrt(s) - 1, lambda s: sqrt(s) / erf(sqrt(s)),
    ),
    Fit(
        "erf's root", 8, 0, 2.93,
        lambda t: erfc(t + 1) ** 0.25, lambda t: 4 * erfc(t + 1) ** 0.75,
    ),
    Fit(
        "SINE_OF_REST", 4, 0, 1.6**2,
        lambda q: (sin(sqrt(q)) / sqrt(q) - 1) / q, lambda q: q * sqrt(q) / sin(sqrt(q)),
    ),
    Fit(
        "LOG_OF_PARTS", 8, 1 / ROOT_2 - 1, ROOT_2 - 1,
        lambda m: (log1p(m) - m) / m**2, lambda m: m**2 / log1p(m),
    ),
    Fit(
        "pow's log2", 12, 1 / ROOT_2 - 1, ROOT_2 - 1,
        lambda w: log1p(w) / math.log(2) / w, lambda w: w * math.log(2) / log1p(w),
        lambda number: float(f"{number:.12g}"),
    ),
    Fit(
        "pow's exp2, after its 1", 6, -0.5, 0.5,
        lambda f: expm1(f * math.log(2)) / f, lambda f: f / exp2(f),
        lambda number: float(f"{number:.12g}"),
    ),
]  # fmt: skip


def minimax(columns: Array, wanted: Array) -> Array:
    """Lawson's method: least squares, with ever more weight where the error is large."""
    emphasis = numpy.ones(len(wanted))
    for _ in range(ROUNDS):
        scale = sqrt(emphasis)
        solution = numpy.linalg.lstsq(columns * scale[:, None], wanted * scale, rcond=None)[0]
        emphasis *= abs(columns @ solution - wanted)
        emphasis /= emphasis.max()
    return solution


def solve(fit: Fit) -> tuple[list[float], float]:
    # Chebyshev's points crowd at the ends, as the error's peaks do.
    unit = numpy.polynomial.chebyshev.chebpts1(POINTS)
    x = fit.low + (fit.high - fit.low) * (unit + 1) / 2
    columns = numpy.vander(x, fit.terms, increasing=True) * fit.weight(x)[:, None]
    rest, coefficients = fit.exact(x) * fit.weight(x), []
    for power in range(fit.terms):
        coefficients.append(fit.rounded(minimax(columns[:, power:], rest)[0]))
        rest = rest - coefficients[-1] * columns[:, power]
    return coefficients, abs(rest).max()


if __name__ == "__main__":
    for fit in FITS:
        coefficients, error = solve(fit)
        shortest = (numpy.float32(c) if float(numpy.float32(c)) == c else c for c in coefficients)
        print(f"{fit.name}, within {error:.2g}:\n  {', '.join(map(str, shortest))}")
