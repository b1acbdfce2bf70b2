"""Seeded calls that between them reach every operator, and what differs between targets."""

import numpy as np

import lanewise as lw
from lanewise._dispatch.plans import Plan, _describe
from lanewise._ops.elementwise.definition import definitions
from tests.helpers import reference_indices
from tests.helpers.activation_reference import ARGUMENTS, sample
from tests.helpers.checks import (
    FLOATS,
    assert_same,
    assert_same_bits,
    random_array,
    random_bits,
    tied_array,
)
from tests.helpers.samples import SAMPLES, Sample, parts


def unloaded_plan(op, inputs, arguments):
    """As `lw.plan`, without compiling for this machine."""
    return Plan(_describe(op, list(map(lw.TensorSpec.of, inputs)), arguments))


def first_recipes(plan, target):
    """What a plan would compile for its first run on a CPU target."""
    program = plan._executable.bind(plan._outputs, target).program
    return [recipe for step in program.steps for recipe in step.launch.recipes]


def activations(dtype):
    """Inputs of every magnitude, in a length that leaves a tail."""
    rng, calls = np.random.default_rng(0), {}
    for name in definitions():
        x = np.concatenate([sample(name, dtype, 6000, rng), random_array(rng, (37,), dtype, True)])
        calls[f"{name}, {dtype}"] = Sample(name, [x], ARGUMENTS.get(name, {}))
        dy = random_array(rng, x.shape, dtype)
        calls[f"{name}_grad, {dtype}"] = Sample(f"{name}_grad", [dy, x], ARGUMENTS.get(name, {}))
    return calls


def _tables():
    codes = np.resize(np.arange(256, dtype=np.uint8), 1001)
    scales = {"quant": (0.05, 120), "out_quant": (0.01, 100)}
    return {f"{name}, quantized": Sample(name, [codes], scales) for name in ("tanh", "mish")}


def _with_nans(rng, shape, dtype):
    """Few enough that most windows have none, and some of them signalling."""
    x = tied_array(rng, shape, dtype)
    if x.dtype in FLOATS:
        bits = x.reshape(-1).view(f"u{x.itemsize}")
        infinity = np.array(np.inf, x.dtype).view(bits.dtype)
        bits[rng.choice(x.size, 8)] = [infinity + 1, ~bits.dtype.type(0)] * 4
    return x


def _pools():
    rng, calls = np.random.default_rng(0), {}
    indexed, omit = {"return_indices": True}, {"nan_policy": "omit"}
    small, wide = ({"size": k, "stride": s, "padding": k // 2} for k, s in ((3, 2), (9, 1)))
    first, last = {"layout": "NCHW"}, {"layout": "NHWC"}
    for op, shape, dtype, arguments in [
        # Strides, for each way in which a load can deal pixels out.
        ("max_pool", (1, 2, 9, 150), "float32", first | small),
        ("min_pool", (1, 2, 9, 150), "float64", first | small | omit),
        ("max_pool", (1, 2, 9, 150), "float32", first | small | indexed),
        ("max_pool", (1, 2, 9, 150), "float16", first | {"size": 3}),
        ("avg_pool", (1, 2, 9, 300), "uint16", first | {"size": 4}),
        ("avg_pool", (1, 9, 150, 3), "uint8", last | small),
        ("min_pool", (1, 9, 150, 3), "int16", last | small | indexed),
        ("max_pool", (1, 9, 150, 4), "uint8", last | small),
        ("avg_pool", (1, 9, 150, 2), "int8", last | {"size": 3, "padding": 1}),
        # Sums of neighbouring lanes.
        ("avg_pool", (1, 2, 9, 150), "uint8", first | {"size": 2}),
        ("avg_pool", (1, 9, 150, 4), "int8", last | {"size": 2}),
        ("avg_pool", (1, 2, 9, 150), "uint16", first | {"size": 2}),
        ("avg_pool", (1, 9, 150, 2), "int16", last | {"size": 2}),
        ("avg_pool", (1, 2, 9, 150), "int16", first | {"size": 2, "nodata": 1}),
        # Scans, whose loads and stores are transposed.
        ("avg_pool", (1, 1, 1, 600), "uint8", first | {"size": (1, 40), "stride": 1}),
        ("std_pool", (1, 1, 12, 80), "float32", first | wide),
        # NaN, in each kind of kernel.
        ("max_pool", (1, 9, 10, 40), "float32", last | small | omit),
        ("min_pool", (1, 9, 10, 40), "float32", last | small | indexed | omit),
        ("max_pool", (1, 40, 12, 12), "float32", first | wide),
        ("min_pool", (1, 1, 70, 130), "float32", first | wide),
        ("max_pool", (1, 20, 20, 40), "float64", last | wide),
        ("global_max_pool", (2, 70, 8, 9), "float32", first),
        ("global_max_pool", (1, 20, 70, 70), "float32", first | omit),
        ("global_avg_pool", (2, 70, 8, 9), "uint8", first),
        ("sum_pool", (1, 20, 20, 40), "int32", last | wide),
        # Poolings in steps.
        ("global_avg_pool", (1, 1100, 1, 5), "uint8", first),
        ("lp_pool", (1, 2, 9, 40), "float32", first | small | {"p": 2.5}),
        # Modes, by comparing, sliding and counting.
        ("mode_pool", (1, 2, 9, 150), "uint8", first | {"size": 2}),
        ("mode_pool", (1, 1, 9, 150), "float32", first | {"size": 3}),
        ("mode_pool", (1, 1, 20, 20), "int64", first | wide),
        ("mode_pool", (1, 1, 20, 20), "uint8", first | wide),
        ("mode_pool", (1, 1, 20, 20), "int16", first | {"size": 6}),
        # Medians, by networks, histograms and ranks.
        ("median_pool", (1, 1, 9, 150), "float32", first | omit | {"size": 3, "stride": 1}),
        ("median_pool", (1, 1, 20, 20), "uint8", first | wide),
        ("median_pool", (1, 1, 20, 20), "float64", first | wide | omit),
    ]:
        name = f"{op} {shape} {dtype} {' '.join(arguments)}"
        calls[name] = Sample(op, [_with_nans(rng, shape, dtype)], arguments)
    return calls


def _expansions():
    """Large enough for the kernels that guess the windows, with each way of zipping cells."""
    rng, calls = np.random.default_rng(0), {}
    overlapping = {"size": 3, "stride": 2, "padding": 1}
    for op, shape, axes, dtype, window in [
        ("max_unpool", (2, 60, 150), (1, 2), "float32", {"size": 2}),
        ("max_unpool", (60, 100, 3), (0, 1), "uint8", {"size": 2}),
        ("max_unpool", (60, 300), (0, 1), "int16", {"size": 3}),
        ("max_pool_grad", (2, 60, 150), (1, 2), "float32", overlapping),
        ("avg_pool_grad", (2, 12, 150), (1, 2), "float16", {"size": 4}),
    ]:
        x = random_array(rng, shape, dtype)
        pooled = reference_indices.pool("max_pool", x, axes=axes, **window)
        y, indices = map(np.ascontiguousarray, pooled)
        inputs, extra = ([y], window) if op == "avg_pool_grad" else ([y, indices], {})
        calls[f"{op} {shape} {dtype}"] = Sample(op, inputs, {"shape": shape, "axes": axes} | extra)
    long = {"shape": (3, 200), "size": 40, "stride": 1, "padding": "same", "axes": (1,)}
    calls["long gradient"] = Sample("avg_pool_grad", [random_array(rng, (3, 200), "float32")], long)
    mirrored = {"shape": (3, 20), "size": 3, "padding": 2, "padding_mode": "reflect", "axes": (1,)}
    dy = random_array(rng, (3, 8), "float32")
    calls["mirrored gradient"] = Sample("avg_pool_grad", [dy], mirrored)
    for shape in [(20, 7, 7, 1), (2, 7, 7, 19)]:
        dy = random_array(rng, (shape[0], 1, 1, shape[3]), "float32")
        whole = {"shape": shape, "axes": (1, 2)}
        calls[f"global gradient {shape}"] = Sample("adaptive_avg_pool_grad", [dy], whole)
    return calls


def _pieces():
    rng, calls = np.random.default_rng(0), {}
    for widths in ([1] * 4, [2, 2], [3, 1], [3, 3], [6] * 3, [4] * 8, [2, 4, 6, 2, 2]):
        pieces = [random_bits(rng, (150, width), "uint8") for width in widths]
        calls[f"concat {widths}"] = Sample("concat", pieces, {"axis": 1})
        whole = np.concatenate(pieces, 1)
        calls[f"split {widths}"] = Sample("split", [whole], {"sizes": widths, "axis": 1})
    rgb, square = random_bits(rng, (40, 50, 3), "uint8"), random_bits(rng, (50, 50), "float32")
    calls["concat reversed"] = Sample("concat", [rgb[..., ::-1]], {"axis": 0})
    calls["concat transposed"] = Sample("concat", [square, square.T], {"axis": 0})
    return calls


def _prelus():
    dy, x = (random_array(np.random.default_rng(n), (2, 3, 50), "float32") for n in range(2))
    slope = np.float32([[0.25], [0], [-2]])
    return {
        "prelu": Sample("prelu", [x, slope], {}),
        "prelu_grad": Sample("prelu_grad", [dy, x, slope], {}),
    }


CALLS = (
    SAMPLES | _prelus() | _pools() | _expansions() | _pieces() | _tables() | activations("float32")
)


def is_exact(call):
    """Whether its bits are promised on every CPU with FMA. Float sums vary with the lane count."""
    words = ("avg", "sum", "lp_", "var", "std", "softmax", "max_pool_grad", "prelu_grad")
    adds = any(word in call.op for word in words)
    return not (adds and call.inputs[0].dtype in FLOATS)


def without_payloads(x):
    with np.errstate(invalid="ignore"):
        return np.where(x != x, np.array(np.nan).astype(x.dtype), x)


def assert_agree(call, ours, theirs):
    for a, b in zip(parts(ours), parts(theirs), strict=True):
        if not is_exact(call):
            np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-4, strict=True)
        elif call.op.endswith(("max_pool", "min_pool")):
            assert_same(a, b)  # The sign of a zero is not promised.
        else:
            assert_same_bits(without_payloads(a), without_payloads(b))
