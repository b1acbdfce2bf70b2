"""What a release promises to later ones: its interface, its pickled plans and its pyramids.

`python -m tests.helpers.release` records these in tests/data/VERSION, from the installed package.
"""

import importlib
import inspect
import json
import pickle
import shlex
import shutil
import tempfile
from pathlib import Path

import click
import numpy as np

import lanewise as lw
from lanewise._cli.commands import lanewise as command

DATA = Path(__file__).parents[1] / "data"
RELEASES = sorted(path.parent for path in DATA.glob("*/interface.json"))
MODULES = ["lanewise", *(f"lanewise.{name}" for name in ("dask", "onnx", "jax", "torch"))]
SOURCE = (np.arange(105, dtype="uint16") * 7 % 11).reshape(3, 5, 7)
# Each pyramid's options, and the factors and the method that they mean.
PYRAMIDS = {
    "avg": ("", (2, 2, 2), "avg"),
    "max": ("--method max --layout CHW", (1, 2, 2), "max"),
    "mode": ("--method mode --factor 1,2,3", (1, 2, 3), "mode"),
}


def _returned_classes(module):
    """Those that a program meets without importing them."""
    if module.__name__ == "lanewise.torch":
        with module.accelerate(False) as acceleration:
            return {"accelerate()": type(acceleration)}
    if module is not lw:
        return {}
    spec = lw.TensorSpec((4,), "float32")
    registration = lw.register_kernel("relu", print, name="recorded")
    registration.remove()
    return {
        "plan()": type(lw.plan("relu", spec)),
        "validate()": type(lw.validate("relu", spec)),
        "kernels()[0]": type(lw.kernels()[0]),
        "register_kernel()": type(registration),
    }


def _members(prefix, kind):
    """Less those that it inherits from other libraries."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("lanewise")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return {f"{prefix}.{n}": getattr(kind, n, None) for n in sorted(names) if n[0] != "_"}


def public_objects(module_name):
    module = importlib.import_module(module_name)
    found = {name: getattr(module, name) for name in module.__all__}
    classes = {name: value for name, value in found.items() if inspect.isclass(value)}
    for name, kind in (classes | _returned_classes(module)).items():
        found |= _members(name, kind)
        if issubclass(kind, tuple):  # Whose fields can be unpacked, so their order is public.
            found[name] = kind
    return found


def parameters(value):
    """Each without its annotation, and with its kind. None for what cannot be called."""
    if not callable(value):
        return None
    each = inspect.signature(value).parameters.values()
    return [f"{p.kind.name.lower()} {p.replace(annotation=p.empty)}" for p in each]


def kernels():
    """The dtypes of each operator's kernels, in the order in which they are tried."""
    found = {}
    for kernel in lw.kernels():
        row = f"{kernel.device} {kernel.name} {kernel.layout}"
        found.setdefault(kernel.op, []).append([row, " ".join(kernel.dtypes)])
    return found


def flags(group=command, path="lanewise", parent=None):
    context, found = click.Context(group, parent, **group.context_settings), {}
    found[path] = {
        flag if flag[0] == "-" else f"argument {place}": {
            "required": option.required,
            "is_flag": getattr(option, "is_flag", False),
            "default": option.default if isinstance(option.default, str) else None,
            "choices": list(getattr(option.type, "choices", ())),
        }
        for options in (group.get_params(context),)
        for place, option in enumerate(sorted(options, key=lambda o: isinstance(o, click.Option)))
        for flag in (*option.opts, *option.secondary_opts)
    }
    for name, child in getattr(group, "commands", {}).items():
        found |= flags(child, f"{path} {name}", context)
    return found


def _calls():
    """An operator, its arrays and its arguments. Small whole numbers make every sum exact."""
    x = (np.arange(96, dtype=np.float32) * 7 % 11).reshape(1, 2, 6, 8)
    planes, line = {"layout": "NCHW"}, np.linspace(-2, 2, 9, dtype=np.float32)
    window, unpooled = planes | {"size": 2}, planes | {"shape": x.shape}
    y, indices = lw.max_pool(x, **window, return_indices=True)
    calls = [
        *((f"{op}_pool", [x], window) for op in ("max", "min", "avg", "sum", "lp", "mode")),
        *((f"adaptive_{op}_pool", [x], planes | {"output_size": (3, 2)}) for op in ("max", "avg")),
        *((f"global_{op}_pool", [x], planes) for op in ("max", "avg")),
        ("max_pool", [x], window | {"return_indices": True, "index_dtype": np.dtype("int32")}),
        ("avg_pool", [x.astype("uint8")], window | {"quant": (0.5, 1), "out_quant": (0.25, 0)}),
        ("max_unpool", [y, indices], unpooled | {"fill": -1}),
        ("max_unpool_grad", [x, indices], planes),
        ("max_pool_grad", [y, indices], unpooled),
        ("convert_indices", [indices], unpooled | {"target": "tensor"}),
        ("avg_pool_grad", [y], window | unpooled),
        ("adaptive_avg_pool_grad", [y], unpooled),
        ("concat", [x, x], {"axis": 1}),
        ("split", [x], {"sizes": [2, 4], "axis": 2}),
        ("leaky_relu", [line], {"alpha": 0.25}),
    ]
    for op in sorted(kernels().keys() - {call[0] for call in calls}):
        calls.append((op, [line] * (1 + op.endswith("_grad")), {}))
    return calls


def _plans():
    """By name: a pickled plan, its inputs and its result. A plan for a GPU has only the pickle."""
    found = {}
    for op, inputs, arguments in _calls():
        plan = lw.plan(op, *map(lw.TensorSpec.of, inputs), **arguments)
        found[f"{op}({', '.join(arguments)})"] = plan, inputs
    plan, (x,) = found["avg_pool(layout, size)"]
    region = np.s_[:, 1:, 1:, :3]
    found["restricted"] = plan.restrict(region), [x[plan.input_regions(region)[0]].copy()]
    out = lw.TensorSpec.of(np.asfortranarray(plan.run(x)))
    found["out"] = lw.plan("avg_pool", lw.TensorSpec.of(x), size=2, layout="NCHW", out=out), [x]
    records = {name: (pickle.dumps(p), xs, p.run(*xs)) for name, (p, xs) in found.items()}
    on_gpu = lw.plan("relu", lw.TensorSpec((9,), "float32", device="cuda"))
    return records | {"cuda": (pickle.dumps(on_gpu), None, None)}


def _write_pyramids(archive):
    with tempfile.TemporaryDirectory() as folder:
        np.save(source := Path(folder, "source.npy"), SOURCE)
        for name, (options, *_) in PYRAMIDS.items():
            line = ["pyramid", str(source), f"{folder}/{name}.zarr", "--levels", "3"]
            command.main([*line, *shlex.split(options)], standalone_mode=False)
        source.unlink()
        shutil.make_archive(archive, "xztar", folder)


def _one_entry_a_line(sections):
    def lines(entries):
        return ",\n".join(f"  {json.dumps(key)}: {json.dumps(v)}" for key, v in entries.items())

    body = ",\n".join(f' "{name}": {{\n{lines(each)}\n }}' for name, each in sections.items())
    return f"{{\n{body}\n}}\n"


def record(folder):
    folder.mkdir(exist_ok=True)
    interface = {
        module: {name: parameters(value) for name, value in public_objects(module).items()}
        for module in MODULES
    }
    interface |= {"kernels": kernels(), "command": flags()}
    (folder / "interface.json").write_text(_one_entry_a_line(interface))
    (folder / "plans.pickle").write_bytes(pickle.dumps(_plans(), protocol=4))
    _write_pyramids(folder / "pyramids")


if __name__ == "__main__":
    record(DATA / lw.__version__)
