"""Fits the activations' polynomials with mpmath, and writes them to `coefficients.py`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp

DESTINATION = Path(__file__).parent.parent / "src/lanewise/_math/activations/coefficients.py"
PRECISIONS = {"F32": 24, "F64": 53}
GRID_POINTS = 200
ROUNDED_IN_TURN = 2  # The rounding of later coefficients is too small to be worth a refit.
INVERSE_PI_BITS = 1184  # The largest exponent, and a window of 192 bits below it.


class Fit(NamedTuple):
    """`whole(r) = lead(r) + r**power * P(v)`, with `v = r * r` if `squared`, else `v = r`."""

    identity: str
    whole: Callable
    lead: Callable
    power: int
    reach: str  # The largest |r|.
    terms: tuple[int, int]  # In float32 and in float64.
    squared: bool = True


def odd(name, whole, reach, terms):
    return Fit(f"{name}(r) = r + r^3 P(r^2)", whole, lambda r: r, 3, reach, terms)


FITS = {
    "EXP": Fit("exp(r) = 1 + r + r^2 P(r)", mp.exp, lambda r: 1 + r, 2, "0.3467", (5, 10), False),
    "EXPM1": Fit("expm1(r) = r + r^2 P(r)", mp.expm1, lambda r: r, 2, "0.3467", (5, 11), False),
    "COSH": Fit("cosh(r) = 1 + r^2 P(r^2)", mp.cosh, lambda r: 1, 2, "0.3467", (3, 5)),
    "SINH": odd("sinh", mp.sinh, "0.3467", (2, 5)),
    "COTH": Fit(
        "r coth(r) = 1 + r^2 P(r^2)", lambda r: r * mp.coth(r), lambda r: 1, 2, "0.1734", (2, 5)
    ),
    "SIN": odd("sin", mp.sin, "1.574", (4, 8)),
    "COT": Fit(
        "r cot(r) = 1 + r^2 P(r^2)", lambda r: r * mp.cot(r), lambda r: 1, 2, "0.786", (4, 9)
    ),
    "ASIN": odd("asin", mp.asin, "0.5", (5, 12)),
    "ATAN": odd("atan", mp.atan, "0.5", (5, 12)),
    "ATANH": odd("atanh", mp.atanh, "0.202", (3, 7)),
    "WIDE_ATANH": odd("atanh", mp.atanh, "0.27", (4, 9)),
}


def remez(points, targets, weights, terms):
    """The polynomial with the least weighted error over the points, by exchange."""
    nodes = [(2 * i + 1) * len(points) // (2 * terms + 2) for i in range(terms + 1)]
    for _ in range(30):
        rows = [
            [*(points[node] ** n for n in range(terms)), (-1) ** i / weights[node]]
            for i, node in enumerate(nodes)
        ]
        *coefficients, level = mp.lu_solve(rows, [targets[node] for node in nodes])
        errors = weighted_errors(coefficients, points, targets, weights)
        if max(map(abs, errors)) < abs(level) * 1.001:
            return coefficients
        nodes = alternating_peaks(errors, terms + 1)
    raise ArithmeticError("the exchange did not converge")


def weighted_errors(coefficients, points, targets, weights):
    def horner(v):
        total = 0
        for coefficient in reversed(coefficients):
            total = total * v + coefficient
        return total

    return [(t - horner(v)) * w for v, t, w in zip(points, targets, weights, strict=True)]


def alternating_peaks(errors, count):
    peaks = [0]
    for index, error in enumerate(errors):
        if (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(index)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = index
    while len(peaks) > count:
        sizes = [abs(errors[peak]) for peak in peaks]
        least = sizes.index(min(sizes))
        if len(peaks) == count + 1 or least in (0, len(peaks) - 1):
            del peaks[0 if sizes[0] < sizes[-1] else -1]
        else:  # A neighbour goes with it, so that the signs still alternate.
            first = least - (sizes[least - 1] < sizes[least + 1])
            del peaks[first : first + 2]
    return peaks


def rounded(number, precision, rounding="n"):
    return mp.fadd(number, 0, prec=precision, rounding=rounding)


def fit_polynomial(fit, terms, precision):
    """Returns representable coefficients, and their worst relative error."""
    span = mp.pi / (2 if fit.squared else 1)
    grid = [mp.mpf(fit.reach) * mp.cos(span * i / (GRID_POINTS - 0.5)) for i in range(GRID_POINTS)]
    points = [r * r if fit.squared else r for r in grid]
    targets = [(fit.whole(r) - fit.lead(r)) / r**fit.power for r in grid]
    weights = [abs(r**fit.power / fit.whole(r)) for r in grid]
    chosen, rest, rest_weights = [], targets, weights
    for _ in range(min(ROUNDED_IN_TURN, terms - 1) if fit.squared else 0):
        # The coefficients that are still free make up for the rounding of this one.
        chosen.append(rounded(remez(points, rest, rest_weights, terms - len(chosen))[0], precision))
        rest = [(t - chosen[-1]) / v for t, v in zip(rest, points, strict=True)]
        rest_weights = [w * v for w, v in zip(rest_weights, points, strict=True)]
    chosen += [
        rounded(c, precision) for c in remez(points, rest, rest_weights, terms - len(chosen))
    ]
    return chosen, max(map(abs, weighted_errors(chosen, points, targets, weights)))


def parts(number, precisions, rounding="n"):
    """Floats of the given precisions, whose sum is the number."""
    found = []
    for precision in precisions:
        found.append(rounded(number - sum(found), precision, rounding))
    return found


def table(name, comment, rows):
    lines = ["", f"# {comment}", f"{name}: Table = {{"]
    for dtype, (numbers, note) in zip(PRECISIONS, rows, strict=True):
        lines += [f"    {dtype}: ({note}", *(f"        {float(n)!r}," for n in numbers), "    ),"]
    return [*lines, "}"]


def constant_tables():
    def of(name, comment, split):
        return table(name, comment, [(split(bits), "") for bits in PRECISIONS.values()])

    short = {24: 14, 53: 33}
    yield from of("LN2", "ln(2) in two parts.", lambda bits: parts(mp.ln2, [bits] * 2))
    yield from of("PI", "pi in three parts.", lambda bits: parts(mp.pi, [bits] * 3))
    yield from of(
        "HALF_PI",
        "pi / 2 in three parts. The second times any ordinary count of quarter turns is exact.",
        lambda bits: parts(mp.pi / 2, [bits, short[bits], bits]),
    )
    with mp.workprec(INVERSE_PI_BITS + 64):
        bits = int(mp.floor(mp.ldexp(1 / mp.pi, INVERSE_PI_BITS)))
    yield from ["", "# The binary fraction 1 / pi, in words of 32 bits.", "INVERSE_PI = ("]
    for shift in range(INVERSE_PI_BITS - 32, -1, -32):
        yield f"    0x{bits >> shift & 0xFFFFFFFF:08X},"
    yield ")"


@mp.workprec(200)
def source():
    lines = [
        '"""Written by tools/fit_coefficients.py. Polynomials start with their constant term."""',
        "",
        "from lanewise._core.dtypes import F32, F64, DType",
        "",
        "Table = dict[DType, tuple[float, ...]]",
    ]
    for name, fit in FITS.items():
        rows = []
        for terms, precision in zip(fit.terms, PRECISIONS.values(), strict=True):
            coefficients, error = fit_polynomial(fit, terms, precision)
            rows.append((coefficients, f"  # Relative error 2^{float(mp.log(error, 2)):.1f}."))
        lines += table(name, f"{fit.identity}, for |r| <= {fit.reach}.", rows)
    return "\n".join([*lines, *constant_tables(), ""])


if __name__ == "__main__":
    DESTINATION.write_text(source())
