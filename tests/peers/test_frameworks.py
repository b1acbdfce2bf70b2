"""Each row of docs/frameworks.md holds, and the frameworks' arrays and limits reach us."""

import functools
import importlib.util
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import paddle
import pytest
import scipy.ndimage
import scipy.special
import torch
from skimage import measure, morphology, transform

import lanewise as lw
from lanewise._core.extras import require
from tests.helpers.processes import COUNT_THREADS, run

PAGE = (Path(__file__).parents[2] / "docs" / "frameworks.md").read_text()
IMAGES = np.random.default_rng(0).standard_normal((2, 3, 8, 6), np.float32)


def onnx_node(op, *inputs, **attributes):
    feeds = {f"x{number}": np.asarray(x) for number, x in enumerate(inputs)}
    typed = [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in feeds]
    node = onnx.helper.make_node(op, feeds, ["y"], **attributes)
    graph = onnx.helper.make_graph([node], op, typed, [onnx.ValueInfoProto(name="y")])
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", 22)]
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def with_pooled(x):
    y, indices = lw.max_pool(x, 2, layout="NCHW", return_indices=True)
    return {"x": x, "y": y, "indices": indices}


ONNX_OPS = set(re.findall(r"(?m)^\| `([A-Z]\w+)\(", PAGE))
NAMES = {
    "PyTorch": lambda: {"F": torch.nn.functional, **with_pooled(torch.from_numpy(IMAGES))},
    "Paddle": lambda: {"F": paddle.nn.functional, **with_pooled(paddle.to_tensor(IMAGES))},
    "JAX": lambda: {"lax": jax.lax, "x": jnp.asarray(IMAGES.transpose(0, 2, 3, 1))},
    "Flax": lambda: {"nn": importlib.import_module("flax.linen"), **NAMES["JAX"]()},
    "ONNX": lambda: {"x": IMAGES, **{op: functools.partial(onnx_node, op) for op in ONNX_OPS}},
    "scikit-image": lambda: {"measure": measure, "morphology": morphology, "transform": transform},
    "SciPy": lambda: {"ndimage": scipy.ndimage, "special": scipy.special},
}
TABLES = dict(re.findall(r"(?m)^\| (\S+) \| lanewise \|\n.*\n((?:\|.*\n)+)", PAGE))
ROWS = [
    (framework, *(cell.strip(" `") for cell in line.split("|")[1:3]))
    for framework in NAMES
    if framework != "Flax" or importlib.util.find_spec("flax")
    for line in TABLES[framework].splitlines()
]


@pytest.mark.parametrize(("framework", "theirs", "ours"), ROWS, ids=[row[1] for row in ROWS])
def test_the_two_calls_are_equal(framework, theirs, ours):
    names = {**globals(), "a": IMAGES[0].reshape(-1, 6)[:10], **NAMES[framework]()}
    expected, results = (
        list(value) if isinstance(value, tuple | list) else [value]
        for value in (eval(theirs, names), eval(ours, names))
    )
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(np.asarray(result), np.asarray(wanted), 1e-5, 1e-6, strict=True)


def test_known_difference_scikit_image_lets_its_padding_win():
    line = np.float32([-1, -2, -3])
    assert measure.block_reduce(line, 2, np.max).tolist() == [-1, 0]
    assert lw.max_pool(line, 2, ceil_mode=True).tolist() == [-1, -3]


def test_known_difference_scipy_spreads_a_nan_along_its_line():
    line = np.float32([np.nan, 1, 1, 1, 1])
    assert np.isnan(scipy.ndimage.uniform_filter(line, 3)).all()
    assert lw.avg_pool(line, 3, 1, padding="same")[2:].tolist() == [1, 1, 1]


def test_known_difference_onnx_runtime_does_not_count_an_overhang():
    from lanewise.onnx import Backend

    x = np.float32([[[1, 2, 3]]])
    window = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    node = onnx.helper.make_node("AveragePool", ["x"], ["y"], **window)
    assert onnx_node("AveragePool", x, **window)[0].tolist() == [[[1.5, 3]]]
    assert Backend.run_node(node, [x])[0].tolist() == [[[1.5, 1.5]]]


BFLOAT16 = {
    "torch": (lambda n: torch.ones(n, dtype=torch.bfloat16), torch.Tensor.data_ptr),
    "jax": (lambda n: jnp.ones(n, jnp.bfloat16), lambda x: x.unsafe_buffer_pointer()),
    "paddle": (lambda n: paddle.ones([n], "bfloat16"), lambda x: x.data_ptr()),
}


@pytest.mark.parametrize("framework", BFLOAT16)
def test_bfloat16_goes_in_and_comes_out_with_no_copy(framework):
    (make, address_of), seen = BFLOAT16[framework], []

    def spy(inputs, outputs, region, **arguments):
        seen[:] = [*inputs, *outputs]

    registration = lw.register_kernel("relu", spy, name="spy")
    try:
        # Many small sizes, since a few would be aligned by luck.
        for x in map(make, [8, 24, 40, 56, 72, 88, 1000, 1 << 17]):
            y = lw.relu(x)
            assert y.dtype == x.dtype and seen[0].dtype.name == "bfloat16"
            assert [array.ctypes.data for array in seen] == [address_of(x), address_of(y)]
    finally:
        registration.remove()


def test_xla_passes_bfloat16_to_the_handler_as_it_is():
    import lanewise.jax as lwj

    code = jax.jit(lwj.relu).lower(jnp.ones(8, jnp.bfloat16)).compile().as_text()
    assert re.search(r"bf16\[8\]\S* custom-call\(%?x", code)
    assert " convert(" not in code and " copy(" not in code


def test_paddle_tensors_serve_as_out_indices_and_pieces():
    x = paddle.to_tensor([[1.0, 5, 3, 2], [9, 0, 1, 4]]).astype("bfloat16")
    y, indices = lw.max_pool(x, 2, axes=1, return_indices=True)
    out = paddle.zeros_like(x)
    assert lw.max_unpool(y, indices, x.shape, axes=1, out=out) is out
    joined = lw.concat(lw.split(out.t(), parts=2)[::-1])
    assert (indices.dtype, joined.dtype) == (paddle.int64, paddle.bfloat16)
    assert joined.astype("float32").tolist() == [[3, 0], [0, 4], [0, 9], [5, 0]]


@pytest.mark.parametrize(
    "order", ["lanewise as lw, threadpoolctl", "threadpoolctl, lanewise as lw"]
)
def test_threadpoolctl_limits_the_threads_from_the_first_call(order):
    code = f"""
        import {order}
        import numpy as np
        x, before = np.ones(1 << 21, np.float32), threads()
        def threads_started(expected):
            lw.relu(x, out=x)
            return threads(before + expected) - before
        with threadpoolctl.threadpool_limits(1):
            print(lw.get_num_threads(), threads_started(0))
        print(lw.get_num_threads(), threads_started(2))
        (info,) = threadpoolctl.ThreadpoolController().select(user_api="lanewise").info()
        print(info["num_threads"], info["version"] == lw.__version__)
        print(type(threadpoolctl.__loader__).__name__)
    """
    printed = run(code, prelude=COUNT_THREADS, LANEWISE_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1)
    assert printed.splitlines() == ["1 0", "3 2", "3 True", "SourceFileLoader"]


def test_threadpoolctl_imports_past_a_finder_of_the_old_protocol():
    code = """
        import sys, types
        sys.meta_path.insert(0, types.SimpleNamespace(find_module=lambda *_: None))
        import lanewise, threadpoolctl
        print(*(each["user_api"] for each in threadpoolctl.threadpool_info()))
    """
    assert "lanewise" in run(code, prelude="").split()


def test_importing_and_calling_import_no_framework():
    code = """
        import sys
        lw.max_pool([1.0, 2.0], 2)
        print(*{name.partition(".")[0] for name in sys.modules})
    """
    frameworks = {"cuda", "cupy", "dask", "jax", "jaxlib", "onnx", "paddle", "threadpoolctl"}
    imported = set(run(code).split())
    assert "lanewise" in imported
    assert not imported & {*frameworks, "scipy", "torch", "xarray", "zarr"}


@pytest.mark.parametrize("extra", ["jax", "onnx"])
def test_a_missing_extra_gives_the_install_command(extra):
    code = f"""
        import sys
        sys.modules["{extra}"] = None
        try:
            import lanewise.{extra}
        except ImportError as error:
            print(error)
    """
    assert run(code) == (
        f"lanewise.{extra} needs {extra}, which is not installed; "
        f'in the lanewise checkout, run: pip install ".[{extra}]"'
    )


def test_an_extra_that_is_broken_keeps_its_own_error(tmp_path, monkeypatch):
    (tmp_path / "broken_extra.py").write_text("import its_missing_part")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match=r"^No module named 'its_missing_part'$"):
        require("broken_extra", "jax", needed_by="lanewise.jax")
