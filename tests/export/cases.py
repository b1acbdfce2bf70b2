"""The plans that `runner.c` runs, and the file that tells it what the JIT makes of them."""

import struct
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from numpy.lib.array_utils import byte_bounds

import lanewise as lw
from lanewise._dispatch.plans import Plan, _describe
from lanewise._export.systems import SYSTEMS
from lanewise._runtime import launcher
from tests.helpers.checks import random_array
from tests.helpers.samples import SAMPLES
from tests.helpers.target_calls import CALLS


class Case(NamedTuple):
    op: object
    inputs: list
    arguments: dict
    fails: bool = False

    def plan(self):
        """As `lw.plan`, without compiling for this machine."""
        return Plan(_describe(self.op, list(map(lw.TensorSpec.of, self.inputs)), self.arguments))


@lw.fuse
def contrast(x, gain):
    level = lw.avg_pool(x, 3, 1, padding=1, axes=(0, 1))
    return (x - level) * gain * np.linspace(0, 1, x.shape[1], dtype="float32"), x > level


def awkward():
    """One for each thing that a program can hold, beyond a plain launch."""
    rng = np.random.default_rng(0)
    x = random_array(rng, (4, 400, 500), "float32")
    x[-1, -1, -1] = np.nan
    window, wide = {"size": 2, "axes": (1, 2)}, {"size": 13, "stride": 1, "padding": 1}
    unpool = SAMPLES["unpool, NCHW"]
    values, indices = unpool.inputs
    bad = indices.copy()
    bad.flat[-1] = 10**6
    scattered = rng.integers(0, 60 * 150, (2, 30, 75))
    planes = {"shape": (2, 60, 150), "axes": (1, 2)}
    rows = x[0, :8].copy()
    skipping = {"parts": 2, "out": [None, lw.TensorSpec.of(rows[:4, ::-1])]}
    frame = random_array(rng, (1, 40, 200, 256), "uint8")
    return {
        "a retry for NaN": Case("max_pool", [x], window),
        "a retry for indices": Case("max_unpool", [x[:2, :30, :75].copy(), scattered], planes),
        "a bad index": Case("max_unpool", [values, bad], unpool.arguments, fails=True),
        "tiles with a retry": Case("max_pool", [x[:, ::-1, ::-1]], window),
        "swapped bytes": Case("relu", [rows.astype(">f4")], {}),
        "long copies": Case("concat", [x[0], x[1]], {}),
        "a skipped output": Case("split", [rows], skipping),
        "nothing to do": Case("relu", [rows[:0]], {}),
        "a frame of several pages": Case("sum_pool", [frame], wide | {"layout": "NHWC"}),
        "a fused function": Case(contrast, [x.reshape(1600, 500)], {"gain": 0.3}),
    }


def every_operator():
    samples = {name: call for name, call in SAMPLES.items() if name.endswith("NCHW")}
    covered = {call.op for call in samples.values()}
    others = {call.op: call for call in CALLS.values() if call.op not in covered}
    quantized = {name: call for name, call in CALLS.items() if name.endswith(", quantized")}
    calls = samples | others | quantized | {"mirrored gradient": CALLS["mirrored gradient"]}
    return {name: Case(*call) for name, call in calls.items()} | awkward()


def identifier(name):
    return "".join(letter if letter.isalnum() else "_" for letter in name)


def export(cases, folder, system, targets=None):
    """Every launch of several tasks is shared out, however small. `targets` saves compiling."""
    plans = {identifier(name): case.plan() for name, case in cases.items()}
    chosen = SYSTEMS[system]._replace(targets=targets or SYSTEMS[system].targets)
    with (
        mock.patch.dict(SYSTEMS, {system: chosen}),
        mock.patch.multiple(launcher, _WORK_PER_THREAD=1, _WORK_TO_RELEASE_GIL=0),
    ):
        lw.export(plans, folder, system=system)
    rows = " ".join(f"X(ops_{key})" for key in plans)
    Path(folder, "plans.h").write_text(f"#define PLANS(X) {rows}\n")


def _allocate(spec):
    """An array of this spec, the bytes that it spans, and its first element's place in them."""
    shell = np.lib.stride_tricks.as_strided(np.empty(1, spec.dtype), spec.shape, spec.strides)
    low, high = byte_bounds(shell) if shell.size else (shell.ctypes.data,) * 2
    memory, offset = np.full(high - low, 0xA5, np.uint8), shell.ctypes.data - low
    if not shell.size:
        return shell, memory, 0
    return np.ndarray(spec.shape, spec.dtype, memory, offset, spec.strides), memory, offset


def _infinity(dtype):
    """Its bits, or 0 if the dtype has none."""
    is_float = dtype.kind not in "biu" and dtype.isnative
    return int(np.array(np.inf, dtype).view(f"u{dtype.itemsize}")) if is_float else 0


def record(name, case, target):
    plan = case.plan()
    arrays, memories, offsets = zip(*map(_allocate, (*plan.inputs, *plan.outputs)), strict=True)
    for array, values in zip(arrays, case.inputs, strict=False):
        array[...] = values
    before, bound, message = (
        [memory.tobytes() for memory in memories],
        plan._bind(target),
        "success",
    )
    try:
        bound.check(*arrays[: len(case.inputs)])
        bound.run(*arrays)
    except IndexError:
        message = f"ops_{identifier(name)}: {bound.program.steps[0].fault.error()}"
    assert case.fails == (message != "success")
    packed = (
        struct.pack("4q", len(old), at, x.itemsize, _infinity(x.dtype)) + old + new.tobytes()
        for x, old, at, new in zip(arrays, before, offsets, memories, strict=True)
    )
    return message.encode() + b"\0" + b"".join(packed)


def write_expected(cases, target, path):
    path.write_bytes(b"".join(record(name, case, target) for name, case in cases.items()))
    return path.name
