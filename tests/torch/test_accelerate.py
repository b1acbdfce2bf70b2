"""`accelerate()`: what it takes and leaves, undoing it, and whose threads it runs on."""

import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import filter as matching
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional

import lanewise.torch as lt
from lanewise.torch import _policy
from lanewise.torch._translations import ATEN
from tests.helpers.processes import run
from tests.helpers.torch_checks import (
    FUNCTIONS,
    accelerate_everything,
    assert_alike,
    channels_last,
    kernels_run,
    one_thread as one_thread,
    randn,
    stock,
    untraced as untraced,
)

pytestmark = pytest.mark.usefixtures("one_thread", "untraced")
POOL, LARGE = nn.MaxPool2d(3, 2, 1), randn(2, 16, 64, 64)


def is_accelerated():
    with kernels_run() as runs:
        POOL(LARGE)
    return bool(runs)


def network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = [nn.Conv2d(3, 6, 1), nn.Mish(), POOL, nn.Tanh(), nn.AvgPool2d(2)]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1))


def test_as_a_call_and_as_a_block():
    acceleration = lt.accelerate()
    assert is_accelerated()
    acceleration.undo()
    acceleration.undo()
    assert not is_accelerated()
    with pytest.raises(KeyError), lt.accelerate():
        assert is_accelerated()
        raise KeyError
    assert not is_accelerated()


def test_the_newest_request_decides_in_whatever_order_they_end():
    first, pause = lt.accelerate(), lt.accelerate(False)
    assert not is_accelerated()
    with lt.accelerate():
        pause.undo()
        assert is_accelerated()
    assert is_accelerated()
    first.undo()
    assert not is_accelerated()


def test_undoing_restores_the_dispatcher():
    def tables():
        return [torch._C._dispatch_dump_table(f"aten::{name}") for name in ATEN]

    before = tables()
    with accelerate_everything():
        assert all(now != then for now, then in zip(tables(), before, strict=True))
    assert tables() == before


def test_a_model_is_not_an_argument():
    with pytest.raises(TypeError, match="takes no model"):
        lt.accelerate(POOL)
    assert not is_accelerated()


def test_the_report_counts_only_its_own_time():
    with lt.accelerate():
        POOL(LARGE)
        with lt.accelerate() as acceleration:
            POOL(LARGE)
            POOL(LARGE[:1, :1, :4, :4])
            POOL(LARGE.clone().requires_grad_())
        POOL(LARGE)
    assert acceleration.report() == {"max_pool2d": (1, 0), "max_pool2d_with_indices": (1, 1)}
    assert "max_pool2d_with_indices: 1 taken, 1 left (too little work: 1)" in repr(acceleration)


def test_work_decides_and_not_elements():
    x = randn(1, 32, 13, 13)
    with lt.accelerate() as acceleration:
        functional.max_pool2d(x, 5, 1, 2)
        functional.max_pool2d(x, 2)
        functional.max_pool2d(LARGE, 1, 8)
    assert acceleration.report() == {"max_pool2d": (1, 0), "max_pool2d_with_indices": (0, 2)}


@pytest.mark.parametrize(
    ("call", "work"),
    [
        (torch.tanh, 2 * 6 * 8),
        (POOL, 2 * 3 * 4 * 9),
        (nn.MaxPool2d(2, 3, dilation=2, ceil_mode=True), 2 * 2 * 3 * 4),
        (nn.AvgPool2d((6, 8), 1), 2 * 6 * 8),
        (nn.AdaptiveMaxPool2d((12, 2)), 2 * 12 * 8),
    ],
)
def test_min_work_is_the_least_that_is_taken(call, work):
    def takes():
        with kernels_run() as runs:
            call(randn(1, 2, 6, 8))
        return bool(runs)

    with lt.accelerate(min_work=work):
        assert takes()
        with lt.accelerate(min_work=work + 1):
            assert not takes()
        assert takes()


@pytest.mark.parametrize(("bad", "error"), [(-1, ValueError), (1.5, TypeError), (True, TypeError)])
def test_min_work_is_a_count(bad, error):
    with pytest.raises(error, match="min_work"):
        lt.accelerate(min_work=bad)
    assert not is_accelerated()


@pytest.mark.parametrize(
    ("call", "name", "reason"),
    [
        (lambda: LARGE.half().sin(), "sin", "no gain in torch.float16"),
        (lambda: LARGE[..., ::2].sinh(), "sinh", "no gain on strided tensors"),
        (lambda: LARGE.pow(2), "pow.Tensor_Scalar", "no gain with these parameters"),
        (lambda: LARGE.long().sinh(), "sinh", "no kernel for these arguments"),
        (lambda: functional.max_pool1d(LARGE[0, :1], 2), "max_pool1d", "too little work"),
        (
            lambda: functional.adaptive_avg_pool2d(LARGE.clone().requires_grad_(), 1),
            "adaptive_avg_pool2d",
            "a derivative is needed",
        ),
    ],
)
def test_the_report_says_why_a_call_was_left(call, name, reason):
    with lt.accelerate() as acceleration:
        call()
    calls = pickle.loads(pickle.dumps(acceleration.report()))[name]
    taken, left = calls
    assert (taken, left, calls.reasons) == (0, 1, {reason: 1})


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("min_work", [0, 1 << 40])
def test_every_pooling_is_reported_once(mode, min_work):
    x = randn(2, 3, 4, 4, 4).bfloat16().requires_grad_()
    for name in matching(FUNCTIONS, "*_pool?d"):
        for size in (1, 2):
            subject = x[(0,) * (3 - int(name[-2]))]
            subject = subject.float() if name == "avg_pool3d" else subject  # PyTorch has no other.
            with lt.accelerate(min_work=min_work) as acceleration, mode():
                stock(name)(subject, size)
            assert sum(map(sum, acceleration.report().values())) == 1, name


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize(
    ("options", "is_taken"),
    [
        ({"scale_factor": 2}, True),
        ({"size": (4, 20)}, True),
        ({"scale_factor": 2.1}, False),
        ({"scale_factor": 3}, False),
        ({"size": (9, 10)}, False),
    ],
)
def test_upsampling_by_powers_of_two(arrange, options, is_taken):
    x = arrange(randn(2, 3, 4, 5).log())
    with accelerate_everything() as acceleration:
        y = functional.interpolate(x, **options)
    assert acceleration.report()["upsample_nearest2d"] == (is_taken, not is_taken)
    assert_alike(y, functional.interpolate(x, **options), rtol=0, atol=0)


def test_a_global_average_in_bfloat16_is_taken():
    x = LARGE.bfloat16()
    with lt.accelerate() as acceleration:
        y = functional.adaptive_avg_pool2d(x, 1)
    assert acceleration.report() == {"adaptive_avg_pool2d": (1, 0)}
    assert_alike(y, functional.adaptive_avg_pool2d(x, 1))


def test_indices_are_computed_only_for_a_gradient():
    x = LARGE.clone().requires_grad_()
    with lt.accelerate() as acceleration:
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert not POOL(x).requires_grad
    assert acceleration.report() == {"max_pool2d": (2, 0)}


def test_the_policy_decides_by_operator_dtype_format_and_size():
    table = [
        _policy.Row("avg_pool2d", (torch.float32,), (_policy.LAST,), 200),
        _policy.Row("avg_pool?d exp", (torch.float32,), _policy.DENSE, 100),
    ]
    small, middling, large = (randn(1, 6, 4, width) for width in (4, 6, 10))

    def takes(function, x, *arguments):
        with mock.patch.object(_policy, "TABLE", table), lt.accelerate(), kernels_run() as runs:
            actual = function(x, *arguments)
        assert_alike(actual, function(x, *arguments))
        return bool(runs)

    inputs = [small, middling, channels_last(middling), channels_last(large), large.double()]
    assert [takes(functional.avg_pool2d, x, 2) for x in inputs] == [False, True, False, True, False]
    assert takes(torch.exp, large) and not takes(torch.exp, large[..., ::2])
    assert not takes(torch.sin, large)


def test_an_optional_operator_is_not_visited_unless_min_work_is_given():
    for min_work, expected in ((None, {}), (1000, {"gelu": (1, 1), "_softmax": (1, 0)})):
        with lt.accelerate(min_work=min_work) as acceleration:
            functional.gelu(functional.gelu(LARGE, approximate="tanh")).softmax(-1)
        assert acceleration.report() == expected


def test_every_pattern_of_the_policy_names_an_operator():
    patterns = [pattern for row in _policy.TABLE for pattern in row.operators.split()]
    assert [pattern for pattern in patterns if not matching(ATEN, pattern)] == []


class Tagged(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: POOL(x[:0]),
        lambda x: POOL(x[0]),
        lambda x: POOL(x[:1].expand(3, -1, -1, -1)),
        lambda x: POOL(x._neg_view()),
        lambda x: POOL(x.to_mkldnn()).to_dense(),
        lambda x: POOL(torch.quantize_per_tensor(x, 0.1, 128, torch.quint8)).int_repr(),
        lambda x: POOL(x.where(x < 1, torch.nan)),
        lambda x: functional.max_pool2d(x.round(), 3, 2, 1, return_indices=True),
        lambda x: functional.max_pool2d(x * 0 - torch.inf, 3, 2, 1, return_indices=True),
        lambda x: functional.avg_pool2d(x, 2, divisor_override=-3),
        lambda x: torch.tanh(x.to_sparse()).to_dense(),
        lambda x: torch.tanh(x.long()),
        lambda x: torch.tanh(torch.complex(x, x).conj()),
        lambda x: torch.tanh(x, out=torch.empty(0)),
        lambda x: torch.tanh(x[0, 0, 0, 0]),
        lambda x: x.clone()[:, 1].tanh_(),
        lambda x: torch.nested.nested_tensor([x[0], x[1, :2]]).tanh().unbind(),
    ],
)
def test_unusual_tensors_get_pytorch_s_results(call):
    x = randn(2, 3, 6, 8)
    with accelerate_everything():
        actual = call(x)
    assert_alike(actual, call(x))


def test_subclasses_and_default_devices_are_kept():
    x = randn(2, 3, 6, 8)
    with accelerate_everything(), kernels_run() as runs:
        tagged = POOL(x.as_subclass(Tagged))
        with torch.device("meta"):
            plain, meta = POOL(x), POOL(torch.empty(x.shape))
    assert runs == {"max_pool": 2} and type(tagged) is Tagged and meta.is_meta
    assert_alike((plain, tagged.as_subclass(torch.Tensor)), (POOL(x), POOL(x)))


def test_results_are_ordinary_tensors():
    x = randn(2, 3, 6, 8)
    with accelerate_everything():
        y = POOL(x)
        with pytest.raises(RuntimeError, match="more than one element"):
            x[:1].expand(3, -1, -1, -1).tanh_()
    assert y._base is None and y.untyped_storage().resizable() and x.untyped_storage().resizable()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_captured_models_hold_only_pytorch_s_operators():
    model, x, other = network(), randn(2, 3, 8, 12), randn(3, 3, 12, 16, seed=1)
    expected, saved = model(other), io.BytesIO()
    with accelerate_everything(), torch.no_grad():
        torch.jit.save(traced := torch.jit.trace(model, x), saved)
        exported = torch.export.export(model, (other,)).run_decompositions()
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=True)
        for captured in (traced, exported.module(), compiled):
            with kernels_run() as runs:
                assert_alike(captured(other), expected)
            assert runs["max_pool"] == 1
    assert "lanewise" not in exported.graph_module.code
    assert_alike(torch.jit.load(io.BytesIO(saved.getvalue()))(other), expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_export_decomposes_as_it_did():
    def code():
        return (
            torch.export.export(network(), (LARGE[:, :3],)).run_decompositions().graph_module.code
        )

    with accelerate_everything():
        accelerated = code()
    assert accelerated == code()


def test_inference_mode_leaves_other_backends_their_own_kernels():
    with accelerate_everything(), torch.inference_mode(), kernels_run() as runs:
        x = randn(2, 3, 6, 8)
        quantized = torch.quantize_per_tensor(x, 0.1, 128, torch.quint8)
        assert POOL(x.to("meta")).is_meta and POOL(quantized).is_quantized
        assert_alike(POOL(x.to_mkldnn()).to_dense(), POOL(x))
    assert runs == {"max_pool": 1}


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_a_model_s_forward_and_backward(arrange):
    model, x = network(), arrange(randn(2, 3, 8, 12))

    def outcome():
        y = model(x)
        return y, *torch.autograd.grad(y.square().sum(), list(model.parameters()))

    with accelerate_everything(), kernels_run() as runs:
        actual = outcome()
    assert_alike(actual, outcome())
    assert set(runs) >= {f + end for f in ("mish", "max_pool", "avg_pool") for end in ("", "_grad")}


def test_threads_call_at_once_each_on_its_own_team():
    def pool(seed):
        torch.set_num_threads(2)
        x = randn(4, 16, 96, 96, seed=seed)
        return x, [POOL(x) for _ in range(5)]

    with lt.accelerate(), kernels_run() as runs, ThreadPoolExecutor(3) as threads:
        outcomes = list(threads.map(pool, range(3)))
    assert runs
    for x, results in outcomes:
        assert_alike(results, [POOL(x)] * 5)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_threads_are_pytorch_s_and_a_forked_child_has_its_own():
    code = """
    import os, time, torch, lanewise.torch
    from lanewise._runtime.threads import pool

    def thread_count():
        time.sleep(0.05)  # The compiler's thread is listed for a moment after it has been joined.
        return len(os.listdir("/proc/self/task"))

    x = torch.from_numpy(np.random.default_rng(0).random((8, 16, 128, 128), np.float32))
    torch.set_num_threads(1)
    expected = torch.max_pool2d(x, 2).numpy()
    acceleration = lanewise.torch.accelerate()

    def threads_started_to_pool():
        before = thread_count()
        assert np.array_equal(torch.max_pool2d(x, 2).numpy(), expected)
        return thread_count() - before

    print(threads_started_to_pool())
    torch.set_num_threads(3)
    print(threads_started_to_pool(), pool.has(2))
    before = thread_count()
    x + x
    print(thread_count() - before, acceleration.report()["max_pool2d"].taken, flush=True)
    if not os.fork():
        print(threads_started_to_pool(), pool.has(3), flush=True)
        os._exit(0)
    os.wait()
    """
    lines = run(code, LANEWISE_NUM_THREADS=2).splitlines()
    assert lines == ["0", "2 False", "0 2", "2 True"]


@pytest.mark.parametrize(("window", "is_taken"), [((2,), True), ((2, 3), True), ((3, 2), False)])
def test_the_backward_of_overlapping_maxima_is_left_to_pytorch(window, is_taken):
    x = randn(1, 16, 128, 128).requires_grad_()
    with lt.accelerate() as acceleration:
        functional.max_pool2d(x, *window).sum().backward()
    calls = acceleration.report()["max_pool2d_with_indices_backward"]
    assert calls == (is_taken, not is_taken)
    assert calls.reasons == ({} if is_taken else {"overlapping windows": 1})
