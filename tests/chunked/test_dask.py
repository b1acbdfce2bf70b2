"""Every function takes Dask arrays, stays lazy, and gives what it would in memory."""

import os
import pickle
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest

import lanewise as lw
from lanewise._chunked import graph, partials, tasks
from lanewise._dispatch.operators import OPERATORS
from tests.helpers.checks import (
    assert_matches_reference,
    assert_same,
    assert_same_bits,
    random_array,
    tied_array,
)
from tests.helpers.chunks import PeakBytes, chunk_bytes, chunked, chunks_under, computed
from tests.helpers.processes import COUNT_THREADS, PRELUDE, run
from tests.helpers.samples import SAMPLES, Sample, parts

pytestmark = pytest.mark.slow(but=1)
EXAMPLES = int(os.environ.get("CHUNK_EXAMPLES", 25))
FLOAT_SUMS = ("avg_pool", "sum_pool", "lp_pool", "adaptive_avg_pool", "global_avg_pool")
FLOAT_SUMS += ("softmax", "log_softmax")
NCHW = {name: sample for name, sample in SAMPLES.items() if name.endswith("NCHW")}


def assert_as_in_memory(sample, result):
    expected = sample.call()
    assert isinstance(result, da.Array if isinstance(expected, np.ndarray) else type(expected))
    for ours, theirs in zip(parts(computed(result)), parts(expected), strict=True):
        if theirs.dtype.kind == "f" and sample.op.removesuffix("_grad") in FLOAT_SUMS:
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)
        else:
            assert_same(ours, theirs)


@pytest.fixture
def by_partials(monkeypatch):
    """Sends small arrays the way of those whose windows are too large to hold."""
    monkeypatch.setattr(partials, "GATHERED_BYTES", 0)
    monkeypatch.setattr(partials, "_GATHERED_CHUNKS", 0)


@pytest.mark.parametrize("sample", NCHW.values(), ids=NCHW)
def test_results_do_not_depend_on_chunks(sample):
    rng = np.random.default_rng(len(sample.op))
    for _ in range(2):
        assert_as_in_memory(sample, sample.call([chunked(rng, x) for x in sample.inputs]))


@pytest.mark.parametrize(
    "sample", [s for s in NCHW.values() if len(s.inputs) > 1], ids=lambda sample: sample.op
)
def test_numpy_and_dask_inputs_mix(sample):
    rng = np.random.default_rng(0)
    for lazy in range(len(sample.inputs)):
        inputs = [chunked(rng, x) if n == lazy else x for n, x in enumerate(sample.inputs)]
        assert_as_in_memory(sample, sample.call(inputs))


def test_every_operator_is_lazy_and_compiles_nothing(tmp_path):
    built = run(
        """
        import os, dask, dask.array as da
        from lanewise._dispatch.operators import OPERATORS
        from lanewise.dask import pyramid

        def refuse(*_, **__):
            raise AssertionError("computed")

        def kernels():
            return sorted(os.walk(os.environ["LANEWISE_CACHE_DIR"]))

        lw.concat([np.empty(0), np.empty(0)])  # Loads the entry point, which is no kernel.
        before = kernels()
        dask.config.set(scheduler=refuse)
        x = da.zeros((8, 8), chunks=3)
        given = dict(
            x=x, y=x, dy=x, indices=x.astype(int), arrays=[x, x], shape=(8, 8), size=1, parts=2,
            output_size=3, slope=x[0], exponent=2,
        )
        for name, entry in OPERATORS.items():
            names = (*entry.array_names, *entry.argument_names)
            if "slope" in entry.argument_names:  # There it is a number, and has a default.
                names = entry.array_names
            result = entry.function(**{key: given[key] for key in names if key in given})
            assert isinstance(result[0] if name in ("split", "prelu_grad") else result, da.Array)
        pyramid(x)
        assert kernels() == before
        lw.relu(np.ones(3))
        assert kernels() != before
        print(len(OPERATORS))
        """,
        LANEWISE_CACHE_DIR=tmp_path,
    )
    assert int(built) == len(OPERATORS)


@pytest.mark.parametrize("shape", [(), (0, 5), (9, 20)])
def test_activations_keep_chunks_and_bits(shape):
    rng = np.random.default_rng(0)
    x, dy = (np.asarray(rng.standard_normal(shape), np.float32) for _ in range(2))
    lazy = da.from_array(x, 4)
    assert lw.tanh(lazy).chunks == lazy.chunks
    assert_same_bits(computed(lw.tanh(lazy)), lw.tanh(x))
    gradient = lw.leaky_relu_grad(chunked(rng, dy), lazy, alpha=0.3)
    assert_same_bits(computed(gradient), lw.leaky_relu_grad(dy, x, alpha=0.3))


def random_geometry(rng, shape):
    """Any that is valid, for two axes. Few sizes, since each is a kernel to compile."""
    while True:
        geometry = {
            "size": [[2, 2], [1, 9], [3, 3]][rng.integers(3)],
            "stride": [None, 1, 5][rng.integers(3)],
            "padding": [0, "same", "causal", [(0, 3), (1, 0)]][rng.integers(4)],
            "ceil_mode": [False, True, "keep"][rng.integers(3)],
            "dilation": int(rng.choice([1, 1, 2])),
            "axes": (0, 1),
        }
        if lw.validate("max_pool", lw.TensorSpec(shape, "int8"), **geometry):
            return geometry


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_any_geometry_over_any_chunks(seed, monkeypatch):
    monkeypatch.setattr(graph, "_CUT_FROM_BYTES", 0 if seed % 2 else 1 << 20)
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 24, 2).tolist(), 8)
    geometry = random_geometry(rng, shape)
    x = tied_array(rng, shape, "float32", special=True)
    divisor = {"divisor": ["valid", "padded", "size"][rng.integers(3)]}
    dy = random_array(rng, lw.avg_pool(da.from_array(x), **geometry).shape, "float32")
    sample = [
        Sample("max_pool", [x], geometry | {"return_indices": True}),
        Sample("avg_pool", [random_array(rng, shape, "int16")], geometry | divisor),
        Sample("avg_pool_grad", [dy], geometry | divisor | {"shape": shape}),
        Sample("mode_pool", [tied_array(rng, shape, "uint64")], geometry),
        Sample("adaptive_max_pool", [x], {"output_size": dy.shape[1::-1], "axes": (0, 1)}),
    ][seed % 5]
    (source,) = sample.inputs
    lazy = chunked(rng, source, 6).rechunk({2: -1})
    assert_as_in_memory(sample, sample.call([lazy]))


def test_each_chunk_is_what_the_restricted_plan_gives():
    x = random_array(np.random.default_rng(0), (30, 50), "float32")
    arguments = {"size": 3, "stride": 2, "padding": 1}
    plan = lw.plan("avg_pool", lw.TensorSpec.of(x), **arguments)
    lazy = lw.avg_pool(da.from_array(x, (11, 17)), **arguments)
    result = computed(lazy)
    for region in da.core.slices_from_chunks(lazy.chunks):
        (read,) = plan.input_regions(region)
        assert_same_bits(result[region], plan.restrict(region).run(x[read].copy()))


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, lambda x: x.astype(">u2"), lambda x: x[::-1, ::-1]],
    ids=["Fortran", "big-endian", "reversed"],
)
def test_chunks_may_lie_in_memory_in_any_way(convert):
    x = random_array(np.random.default_rng(0), (20, 31), "uint16")
    lazy = da.from_array(x, (7, 9)).map_blocks(convert)
    x = lazy.compute()
    assert_same_bits(computed(lw.max_pool(lazy, 2)), lw.max_pool(x, 2))
    assert_same_bits(computed(lw.concat([lazy, lazy])), lw.concat([x, x]))


def test_like_chunks_share_one_choice_of_kernel():
    tasks._runner.cache_clear()
    x = da.ones((33, 32), chunks=8, dtype="uint16")
    assert computed(lw.avg_pool(x, 2, ceil_mode=True)).all()
    assert tasks._runner.cache_info().misses == 2  # The inner ones, and the last row.
    for alpha in (0.0, -0.0):
        result = computed(lw.leaky_relu(da.full(4, -1, dtype="float32"), alpha))
        assert_same_bits(result, lw.leaky_relu(np.full(4, -1, "float32"), alpha))


def test_an_empty_batch_gives_an_empty_result():
    empty = da.zeros((0, 3, 8, 8), chunks=4)
    values, indices = lw.max_pool(empty, 2, layout="NCHW", return_indices=True)
    assert computed(values).shape == (0, 3, 4, 4)
    assert computed(lw.max_unpool(values, indices, empty.shape, layout="NCHW")).shape == empty.shape
    assert computed(lw.global_avg_pool(empty, layout="NCHW", keepdims=False)).shape == (0, 3)
    assert computed(lw.concat([empty, empty])).shape == empty.shape


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "bool"])
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
def test_partial_extremes_keep_the_rules_for_ties_and_nan(by_partials, dtype, nan_policy):
    rng = np.random.default_rng(1)
    x = tied_array(rng, (6, 12, 14), dtype, special=True)
    if x.dtype.kind in "fV":
        x[0], x[1, :, 4:] = np.nan, np.nan
    options = {"axes": (1, 2), "nan_policy": nan_policy}
    indexed = options | {"return_indices": True}
    samples = [Sample("global_max_pool", [x], indexed | {"index_space": "tensor_colmajor"})]
    if dtype == "float32":
        samples += [
            Sample("global_max_pool", [x], options | {"keepdims": False}),
            Sample("adaptive_max_pool", [x], indexed | {"output_size": (5, 3)}),
            Sample("min_pool", [x], indexed | {"size": (2, 7), "padding": 1, "ceil_mode": True}),
        ]
    for sample in samples:
        result = sample.call([da.from_array(x, (6, 5, 3))])
        some = result[0] if isinstance(result, tuple) else result
        assert any("partial" in key[0] for key in some.dask)
        assert_as_in_memory(sample, result)


@pytest.mark.parametrize(
    ("name", "dtype", "arguments"),
    [
        ("global_avg_pool", "float64", {}),
        ("global_avg_pool", "float16", {"nan_policy": "omit"}),
        ("global_avg_pool", "uint64", {}),
        ("global_avg_pool", "int64", {"dtype": "float64"}),
        ("adaptive_avg_pool", "int64", {"output_size": (5, 3), "dtype": "int8"}),
        ("adaptive_avg_pool", "float32", {"output_size": (5, 3)}),
        ("sum_pool", "uint64", {"size": (1, 7)}),
        ("sum_pool", "float32", {"size": (1, 7), "nan_policy": "omit"}),
        *(
            ("avg_pool", "int8", {"size": (1, 4), "padding": (0, 1), "ceil_mode": True} | options)
            for options in [
                {"rounding": "half_even", "divisor": "valid"},
                {"rounding": "half_away", "divisor": "padded"},
                {"rounding": "trunc", "divisor": "size"},
            ]
        ),
    ],
)
def test_partial_sums_are_exact_or_within_the_bound(by_partials, name, dtype, arguments):
    x = random_array(np.random.default_rng(2), (6, 12, 13), dtype)
    if x.dtype.kind == "f":
        x[0], x[1, :, :4], x[2, 3, 3], x[3, 0, [0, -1]] = np.nan, np.nan, np.inf, (np.inf, -np.inf)
    result = getattr(lw, name)(da.from_array(x, (6, 5, 3)), axes=(1, 2), **arguments)
    assert any("partial" in key[0] for key in result.dask)
    assert_matches_reference(name, x, computed(result), axes=(1, 2), **arguments)


@pytest.mark.parametrize(
    "sample",
    [NCHW["lp, NCHW"], NCHW["avg quantized, NCHW"]],
    ids=["lp", "quantized"],
)
def test_other_statistics_gather_their_windows(by_partials, sample):
    assert_as_in_memory(sample, sample.call([da.from_array(sample.inputs[0], (2, 3, 2, 20))]))


@pytest.mark.slow
def test_a_global_pooling_holds_only_a_few_chunks():
    plane = da.arange(4096, chunks=256, dtype="f4")[:, None] + da.zeros(
        4096, chunks=1024, dtype="f4"
    )
    lw.global_avg_pool(plane[:256]).compute()
    tracemalloc.start()
    try:
        mean = lw.global_avg_pool(plane).compute(scheduler="sync")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert mean == 2047.5 and peak < plane.nbytes / 4


def test_aligned_windows_read_no_neighbours():
    x = da.zeros((65, 64, 33), chunks=16, dtype="uint8")
    y = lw.avg_pool(x, (2, 2, 2), ceil_mode=True)
    assert y.chunks == ((8, 8, 8, 8, 1), (8,) * 4, (8, 8, 1))
    assert set(chunks_under(y, x)) == {1}
    back = lw.avg_pool_grad(dy := y.astype("f4"), x.shape, (2, 2, 2), ceil_mode=True)
    assert back.chunks == x.chunks and set(chunks_under(back, dy)) == {1}
    assert lw.max_pool(x, (3, 3, 3), 1, padding="same").chunks == x.chunks


def test_halos_are_cut_from_their_chunks():
    x = da.ones((2048, 1024), chunks=512, dtype="uint16")
    y = lw.max_pool(x, 3, 1, padding="same")
    with PeakBytes() as held:
        assert y.blocks[1, 0].compute(scheduler="sync", optimize_graph=False).all()
    assert held.peak < 3 * chunk_bytes(x)


def test_chunks_do_not_blow_up():
    shape, planes = (8, 16, 4096, 4096), {"layout": "NCHW"}
    y = da.zeros((8, 16, 2048, 2048), chunks=(8, 16, 128, 128), dtype="float32")
    unpooled = lw.max_unpool(y, y.astype(int), shape, **planes)
    assert unpooled.chunksize[2:] == shape[2:]
    spread = lw.adaptive_avg_pool_grad(y[..., :1, :1], shape, **planes)
    for result in (unpooled, spread, lw.adaptive_max_pool(y[..., :2, :2], 4096, **planes)):
        assert 32 << 20 <= chunk_bytes(result) <= 128 << 20


@pytest.mark.parametrize("name", ["unpool tensor indices", "adaptive avg grad", "max indices"])
def test_results_are_the_same_when_chunks_are_cut_again(name):
    sample = NCHW[f"{name}, NCHW"]
    with dask.config.set({"array.chunk-size": "1B"}):
        result = sample.call([da.from_array(x, (2, 3, 2, 3)) for x in sample.inputs])
    assert_as_in_memory(sample, result)


def test_a_long_rolling_window_over_thin_chunks_reads_each_a_few_times():
    x = da.zeros((2000, 4), chunks=(1, 4))
    assert sum(chunks_under(lw.avg_pool(x, 365, 1, axes=0), x)) < 4 * x.npartitions


def test_names_follow_from_the_call():
    def names():
        x = da.from_array(np.arange(64.0).reshape(8, 8), 3)
        calls = [
            lw.max_pool(x, 2),
            lw.max_pool(x, 2, nan_policy="omit"),
            lw.max_pool(x + 1, 2),
            lw.min_pool(x, 2),
            *lw.max_pool(x, 2, return_indices=True),
            lw.leaky_relu(x, 0.1),
            lw.leaky_relu(x, 0.2),
            lw.relu_grad(x, np.ones((8, 8))),
            lw.relu_grad(x, np.zeros((8, 8))),
            lw.concat([x, x], 0),
            lw.concat([x, x], 1),
            *lw.split(x, parts=2),
        ]
        return [result.name for result in calls]

    assert names() == names() and len(set(names())) == len(names())


@pytest.mark.parametrize("name", ["max indices", "global avg", "unpool", "concat", "split"])
def test_graphs_pickle(name, by_partials):
    sample = NCHW[f"{name}, NCHW"]
    result = sample.call([da.from_array(x, (2, 3, 5, 12)) for x in sample.inputs])
    assert_as_in_memory(sample, pickle.loads(pickle.dumps(result)))


@pytest.mark.slow
@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="threads cannot be counted")
def test_tasks_stay_on_their_thread_and_names_are_the_same_in_any_process():
    code = """
        import dask.array as da
        lw.set_num_threads(4)
        x = da.ones((2048, 2048), chunks=1024, dtype="float32")
        y = lw.tanh(lw.max_pool(x, 2))
        before = threads()
        y.compute(scheduler="sync")
        assert threads(before) and lw.get_num_threads() == 4
        lw.tanh(np.ones((1024, 1024), "float32"))
        assert threads() > before
        print(y.name)
    """
    x = da.ones((2048, 2048), chunks=1024, dtype="float32")
    assert run(code, prelude=PRELUDE + COUNT_THREADS) == lw.tanh(lw.max_pool(x, 2)).name


def test_bad_calls_are_refused_at_once():
    x = da.zeros((6, 6), chunks=4)
    with pytest.raises(ValueError, match="size=7"):
        lw.max_pool(x, 7)
    with pytest.raises(TypeError, match=r"out cannot go with Dask.*store"):
        lw.relu(x, out=np.empty((6, 6)))
    with pytest.raises(TypeError, match="out must be a writable array"):
        lw.relu(np.zeros((6, 6)), out=x)
    with pytest.raises(ValueError, match=r"arrays\[1\] has shape \(nan, 6\).*compute_chunk_sizes"):
        lw.concat([x, x[x[:, 0] > 0]])
    with pytest.raises(TypeError, match="masked"):
        lw.max_pool(da.ma.masked_less(x, 0), 2)
    with pytest.raises(TypeError, match=r"chunks of type .*Foreign"):
        lw.relu(da.Array(x.dask, x.name, x.chunks, meta=Foreign()))
    with pytest.raises(TypeError, match="x has dtype <U1"):
        lw.max_pool(x.astype("U1"), 2)


def test_bad_data_is_reported_when_it_is_computed():
    y = da.ones((2, 2), chunks=1)
    unpooled = lw.max_unpool(y, np.array([[0, 1], [2, 16]]), (4, 4))
    with pytest.raises(IndexError, match="holds 16"):
        unpooled.compute()
    for lie in (lambda block: block.astype("f4"), lambda block: np.tile(block, 2)):
        with pytest.raises(ValueError, match=r"declares \(1, 1\) and float64"):
            lw.relu(y.map_blocks(lie, meta=y._meta)).compute()


class Foreign:
    """Stands for the chunks of CuPy or of a sparse library."""

    shape, ndim, dtype = (0, 0), 2, np.dtype(float)

    def __getitem__(self, region):
        return self

    def __array_function__(self, *_):
        return NotImplemented
