"""Fits the activations' polynomials with mpmath, and writes the two modules that hold them."""

import itertools
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp

FOLDER = Path(__file__).parent.parent / "src/lanewise/_ops/elementwise/math"
PRECISIONS = {"F32": 24, "F64": 53}
GRID_POINTS = 200
PIECE_POINTS = 60
ROUNDED_IN_TURN = 2  # The rounding of later coefficients is too small to be worth a refit.
INVERSE_PI_BITS = 1184  # The largest exponent, and a window of 192 bits below it.


class Fit(NamedTuple):
    """`whole(r) = lead(r) + r**power * P(v)`, with `v = r * r` if `squared`, else `v = r`."""

    identity: str
    whole: Callable
    lead: Callable
    power: int
    reach: str  # The largest |r|.
    terms: tuple[int, ...]  # In float32, and in float64 if it is used there.
    squared: bool = True
    start: str | None = None  # The least r, if it is not -reach. Such fits are rounded in turn.
    decay: int = 0  # Errors count in proportion to exp(-decay * r).


def odd(name, whole, reach, terms):
    return Fit(f"{name}(r) = r + r^3 P(r^2)", whole, lambda r: r, 3, reach, terms)


def logarithm(name, base, start, reach, terms):
    identity = f"{name}(1 + r) = r {'' if base is mp.e else f'/ ln({base}) '}+ r^2 P(r)"
    whole, lead = (lambda r: mp.log(1 + r, base)), (lambda r: r / mp.log(base))
    return Fit(identity, whole, lead, 2, reach, terms, False, start)


def exponential(name, step, reach, terms):
    whole, identity = (lambda r: 2 ** (r / step)), f"2^({name}) = 1 + r P(r)"
    return Fit(identity, whole, lambda r: 1, 1, reach, terms, False, f"-{reach}")


def normal_tail(x):
    return mp.erfc(x / mp.sqrt(2)) / 2


def mills(v):
    x = 1 / mp.sqrt(v)
    return x * normal_tail(x) / mp.npdf(x)


SHORT_LN2 = 355 / 512
FITS = {
    "EXP": Fit("exp(r) = 1 + r + r^2 P(r)", mp.exp, lambda r: 1 + r, 2, "0.3467", (5, 10), False),
    "SHORT_EXP": Fit(
        "exp(r) = 1 + r + r^2 P(r)", mp.exp, lambda r: 1 + r, 2, "0.3467", (4, 9), False
    ),
    "EXPM1": Fit("expm1(r) = r + r^2 P(r)", mp.expm1, lambda r: r, 2, "0.3467", (5, 11), False),
    "COSH": Fit("cosh(r) = 1 + r^2 P(r^2)", mp.cosh, lambda r: 1, 2, "0.3467", (3, 5)),
    "SINH": odd("sinh", mp.sinh, "0.3467", (2, 5)),
    "COTH": Fit(
        "r coth(r) = 1 + r^2 P(r^2)", lambda r: r * mp.coth(r), lambda r: 1, 2, "0.1734", (2, 5)
    ),
    "WIDE_COTH": Fit(
        "r coth(r) = 1 + r^2 P(r^2)",
        lambda r: r * mp.coth(r),
        lambda r: 1,
        2,
        "1.15",
        (4,),
        decay=6,
    ),
    "SIN": odd("sin", mp.sin, "1.574", (4, 8)),
    "COT": Fit(
        "r cot(r) = 1 + r^2 P(r^2)", lambda r: r * mp.cot(r), lambda r: 1, 2, "0.786", (4, 9)
    ),
    "ASIN": odd("asin", mp.asin, "0.5", (5, 12)),
    "ATAN": odd("atan", mp.atan, "0.5", (5, 12)),
    "ATANH": odd("atanh", mp.atanh, "0.202", (3, 7)),
    "WIDE_ATANH": odd("atanh", mp.atanh, "0.27", (4, 9)),
    "LOG_ATANH": odd("atanh", mp.atanh, "0.2001", (3, 8)),
    "FINE_ATANH": odd("atanh", mp.atanh, "0.1717", (4, 8)),
    "FINE_ATANH_TAIL": Fit(
        "atanh(r) = r + r^3 / 3 + r^5 P(r^2)", mp.atanh, lambda r: r + r**3 / 3, 5, "0.1717", (4, 8)
    ),
    "LOG": logarithm("log", mp.e, "-0.293", "0.4143", (9,)),
    "LOG2": logarithm("log2", 2, "-0.293", "0.4143", (9,)),
    "LOG10": logarithm("log10", 10, "-0.293", "0.4143", (9,)),
    "LOG1P": logarithm("log", mp.e, "-0.25", "0.5001", (9,)),
    "UNIT_LOG1P": logarithm("log", mp.e, "0", "1", (8, 20)),
    "EXP2": exponential("r", 1, "0.5002", (6, 11)),
    "FINE_EXP2": exponential("r", 1, "0.0626", (4, 8)),
    "SHORT_EXP2": exponential("r / SHORT_LN2", SHORT_LN2, "0.3468", (6, 11)),
    "SHRINK": Fit(
        "r^3 / (r - tanh(r)) = 3 + r^2 P(r^2)",
        lambda r: r**3 / (r - mp.tanh(r)),
        lambda r: 3,
        2,
        "1.5",
        (4, 10),
    ),
    "RSQRT": Fit(
        "1 / sqrt(r) = P(r)", lambda r: r**-0.5, lambda r: 0, 0, "0.8438", (3,), False, "0.75"
    ),
    "MILLS": Fit(
        "x Q(x) / phi(x) = 1 + r P(r), with r = 1 / x^2",
        mills,
        lambda r: 1,
        1,
        "0.007",
        (3, 8),
        False,
        "0.0001",
    ),
}


class Pieces(NamedTuple):
    """A polynomial about a centre for each of eight intervals, in one precision or both."""

    identity: str
    function: Callable  # Of x, and of the type's position in PRECISIONS.
    scale: Callable  # Of x: what errors are measured against.
    edges: tuple[tuple[float, ...], ...]
    terms: tuple[int, ...]  # Besides the constant.
    # If set, a centre moves until the value there has this many bits after the point, less than
    # the type's precision. The constant term then has no rounding error.
    spare_bits: int | None = None
    starts_at_zero: bool = True  # Whether that is the first centre.


def log_tail(tail, spread):
    return lambda x, _: -spread * SHORT_LN2 * mp.log(tail(x), 2) - x * x


ERF_DENSITIES = (1.875, 1.40625)
NORMAL_EDGES = [(0, 1, 2, 3, 4, 6, 8, 10, 12)] * 2
PIECES = {
    "ERF": Pieces(
        "erf(x) - min(x, c), where the third interval starts at c",
        lambda x, n: mp.erf(x) - min(x, rounded(1.5 / ERF_DENSITIES[n], (24, 53)[n])),
        mp.erf,
        [
            (0, *((j + 0.5) / density for j in range(7)), end)
            for density, end in zip(ERF_DENSITIES, (4, 6), strict=True)
        ],
        (7, 15),
    ),
    "LOG_ERFC": Pieces(
        "-SHORT_LN2 log2(erfc(x)) - x^2",
        log_tail(mp.erfc, 1),
        lambda x: 1,
        [(0, 0.5, 1, 2, 3, 4, 5, 7, 9)] * 2,
        (6, 13),
        spare_bits=8,
    ),
    "LOG_NORMAL_TAIL": Pieces(
        "-2 SHORT_LN2 log2(Q(x)) - x^2",
        log_tail(normal_tail, 2),
        lambda x: 2,
        NORMAL_EDGES,
        (5, 13),
        spare_bits=8,
        starts_at_zero=False,
    ),
    "GELU_SLOPE": Pieces(
        "(Q(x) - x phi(x)) exp(x^2 / 2)",
        lambda x, _: (normal_tail(x) - x * mp.npdf(x)) * mp.exp(x * x / 2),
        lambda x: max(x, 1) / 4,
        NORMAL_EDGES,
        (8, 15),
        spare_bits=2,
        starts_at_zero=False,
    ),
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


def fit_rounded(points, targets, weights, terms, precision, in_turn):
    """Returns representable coefficients, and their worst weighted error."""
    chosen, rest, rest_weights = [], targets, weights
    for _ in range(min(in_turn, terms - 1)):
        # The coefficients that are still free make up for the rounding of this one.
        chosen.append(rounded(remez(points, rest, rest_weights, terms - len(chosen))[0], precision))
        rest = [(t - chosen[-1]) / v for t, v in zip(rest, points, strict=True)]
        rest_weights = [abs(w * v) for w, v in zip(rest_weights, points, strict=True)]
    chosen += [
        rounded(c, precision) for c in remez(points, rest, rest_weights, terms - len(chosen))
    ]
    return chosen, max(map(abs, weighted_errors(chosen, points, targets, weights)))


def chebyshev_points(start, stop, count):
    """The last is just short of the start, where a target may be 0 / 0."""
    middle, radius = (mp.mpf(stop) + start) / 2, (mp.mpf(stop) - start) / 2
    return [middle + radius * mp.cos(mp.pi * i / (count - 0.5)) for i in range(count)]


def fit_polynomial(fit, terms, precision):
    reach = mp.mpf(fit.reach)
    if fit.squared:
        grid = [reach * mp.cos(mp.pi / 2 * i / (GRID_POINTS - 0.5)) for i in range(GRID_POINTS)]
    else:
        grid = chebyshev_points(mp.mpf(fit.start or -reach), reach, GRID_POINTS)
    points, values = [r * r if fit.squared else r for r in grid], list(map(fit.whole, grid))
    targets = [(y - fit.lead(r)) / r**fit.power for r, y in zip(grid, values, strict=True)]
    weights = [
        abs(r**fit.power / y) * mp.exp(-fit.decay * r) for r, y in zip(grid, values, strict=True)
    ]
    in_turn = ROUNDED_IN_TURN if fit.squared or fit.start else 0
    return fit_rounded(points, targets, weights, terms, precision, in_turn)


def exact_centre(function, near, precision, spare_bits):
    """A float near the given one, at which the function is within 1/32 ULP of a short number."""
    step = mp.ldexp(1, spare_bits - precision)
    for value in itertools.count(mp.nint(function(near) / step) * step, step):
        centre = rounded(
            mp.findroot(lambda x, y=value: function(x) - y, near, tol=1e-40), precision
        )
        if abs(function(centre) - value) < mp.ldexp(1, -precision - 5):
            return centre


def fit_piece(pieces, number, start, stop):
    """An interval's centre and coefficients, and its worst error."""
    precision = list(PRECISIONS.values())[number]

    def function(x):
        return pieces.function(x, number)

    # The centre has no error, so it goes where a Chebyshev polynomial has a zero. Left of the
    # middle, it is nearer to the small results, which have the finer ULP.
    nodes = pieces.terms[number] + 1
    place = (1 + mp.cos(mp.pi * (nodes // 2 + 0.5) / nodes)) / 2
    is_free = start or not pieces.starts_at_zero
    centre = rounded(start + place * (stop - start), precision) if is_free else mp.mpf(0)
    if centre and pieces.spare_bits is not None:
        centre = exact_centre(function, centre, precision, pieces.spare_bits)
    constant, grid = function(centre), chebyshev_points(start, stop, PIECE_POINTS)
    points = [x - centre for x in grid]
    targets = [(function(x) - constant) / (x - centre) for x in grid]
    weights = [abs((x - centre) / pieces.scale(x)) for x in grid]
    found, error = fit_rounded(points, targets, weights, pieces.terms[number], precision, 1)
    if pieces.spare_bits is not None:
        step = mp.ldexp(1, pieces.spare_bits - precision)
        constant = mp.nint(constant / step) * step
    return [centre, rounded(constant, precision), *found], error


def parts(number, precisions, rounding="n"):
    """Floats of the given precisions, whose sum is the number."""
    found = []
    for precision in precisions:
        found.append(rounded(number - sum(found), precision, rounding))
    return found


def table(name, comment, rows):
    lines = ["", f"# {comment}", f"{name}: Table = {{"]
    for dtype, (numbers, note) in zip(PRECISIONS, rows, strict=False):
        lines += [f"    {dtype}: ({note}", *(f"        {float(n)!r}," for n in numbers), "    ),"]
    return [*lines, "}"]


def tanh_knots():
    """Floats at which tanh is nearly a float: where possible, one whose square is a float too."""
    nominal = [(0.4, 12), (0.95, 12), (1.6, 12), (2.65, 0), (4.12, 0), (6.1, 0), (8.2, 0)]
    centres = [0, *(exact_centre(mp.tanh, near, 24, spare) for near, spare in nominal)]
    yield from table("TANH_CENTRES", "A point in each interval of tanh.", [(centres, "")])
    yield from table(
        "TANH_KNOTS", "tanh there.", [([rounded(mp.tanh(c), 24) for c in centres], "")]
    )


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
    for name, comment, number in [
        ("LOG2_E", "log2(e)", 1 / mp.ln2),
        ("LOG10_E", "log10(e)", 1 / mp.ln10),
        ("LOG10_2", "log10(2)", mp.log10(2)),
        ("THIRD", "1 / 3", mp.mpf(1) / 3),
        ("ERF_SLOPE", "2 / sqrt(pi)", 2 / mp.sqrt(mp.pi)),
        ("NORMAL_PEAK", "1 / sqrt(2 pi)", mp.npdf(0)),
    ]:
        yield from of(name, f"{comment} in two parts.", lambda bits, n=number: parts(n, [bits] * 2))
    linear = mp.sqrt(8 / mp.pi) / mp.ln2
    yield from of(
        "CUBIC_GELU",
        "A and B in two parts each, where gelu's tanh form is x / (1 + 2^(-A x - B x^3)).",
        lambda bits: (
            parts(linear, [bits - 6, bits]) + parts(linear * mp.mpf("0.044715"), [bits] * 2)
        ),
    )
    eighths = [2 ** (mp.mpf(j) / 8) for j in range(8)]
    yield from of("EIGHTHS", "2^(j / 8).", lambda bits: [rounded(t, bits) for t in eighths])
    yield from of(
        "EIGHTHS_REST",
        "What each of those lacks, as a fraction of it.",
        lambda bits: [rounded(t / rounded(t, bits) - 1, bits) for t in eighths],
    )
    yield from [
        "",
        "# Near ln(2), and so short that its multiples are exact.",
        f"SHORT_LN2 = {SHORT_LN2}",
    ]
    with mp.workprec(INVERSE_PI_BITS + 64):
        bits = int(mp.floor(mp.ldexp(1 / mp.pi, INVERSE_PI_BITS)))
    yield from ["", "# The binary fraction 1 / pi, in words of 32 bits.", "INVERSE_PI = ("]
    for shift in range(INVERSE_PI_BITS - 32, -1, -32):
        yield f"    0x{bits >> shift & 0xFFFFFFFF:08X},"
    yield ")"


@mp.workprec(200)
def coefficients(names=FITS):
    lines = [
        '"""Written by tools/fit_coefficients.py. Polynomials start with their constant term."""',
        "",
        "from lanewise._core.dtypes import F32, F64, DType",
        "",
        "Table = dict[DType, tuple[float, ...]]",
    ]
    for name in names:
        fit, rows = FITS[name], []
        for terms, precision in zip(fit.terms, PRECISIONS.values(), strict=False):
            found, error = fit_polynomial(fit, terms, precision)
            rows.append((found, f"  # Relative error 2^{float(mp.log(error, 2)):.1f}."))
        span = f"{fit.start} <= r" if fit.start else "|r|"
        lines += table(name, f"{fit.identity}, for {span} <= {fit.reach}.", rows)
    return "\n".join([*lines, *tanh_knots(), *constant_tables(), ""])


@mp.workprec(160)
def tables(names=PIECES):
    lines = [
        '"""Written by tools/fit_coefficients.py. A row is a centre, then a polynomial."""',
        "",
        "from lanewise._core.dtypes import F32, F64, DType",
        "",
        "Table = dict[DType, tuple[tuple[float, ...], ...]]",
        "",
        "# fmt: off",
    ]
    for name in names:
        pieces = PIECES[name]
        lines += ["", f"# {pieces.identity}.", f"{name}: Table = {{"]
        for number, (dtype, edges) in enumerate(zip(PRECISIONS, pieces.edges, strict=False)):
            fits = [fit_piece(pieces, number, *ends) for ends in itertools.pairwise(edges)]
            worst = float(mp.log(max(error for _, error in fits), 2))
            lines.append(f"    {dtype}: (  # Up to {edges[-1]}. Error 2^{worst:.1f}.")
            for row, _ in fits:
                text = f"{tuple(map(float, row))},"
                lines += textwrap.wrap(text, 100, initial_indent=" " * 8, subsequent_indent=" " * 9)
            lines.append("    ),")
        lines.append("}")
    return "\n".join([*lines, ""])


SOURCES = {FOLDER / "coefficients.py": coefficients, FOLDER / "tables.py": tables}

if __name__ == "__main__":
    for path, source in SOURCES.items():
        path.write_text(source())
