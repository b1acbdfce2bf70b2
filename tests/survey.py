"""A quick pass over every kind of kernel, for a process with other versions of the dependencies."""

import numpy as np
from activation_reference import REFERENCES
from checks import FLOATS, random_array
from hostile_judge import ARRAYS, judge, parameters
from samples import SAMPLES

import lanewise as lw


def run():
    rng = np.random.default_rng(0)
    lw.set_num_threads(2)
    # Every sample, in one layout or the other.
    first, last = (list(SAMPLES.values())[half::2] for half in (0, 1))
    for sample in first[: len(first) // 2] + last[len(last) // 2 :]:
        names = [n for n in parameters(sample.op) if n in ARRAYS]
        inputs = dict(zip(names, sample.inputs, strict=False)) or {"arrays": sample.inputs}
        judge(sample.op, inputs | sample.arguments, is_sound=True)
    for number, name in enumerate(REFERENCES):
        x = random_array(rng, (101,), FLOATS[number % len(FLOATS)], special=True)
        judge(name, {"x": x}, is_sound=True)
    large = random_array(rng, (700, 900), "float16")  # Enough for the workers.
    for x in (large, large.astype(">f4")[::-1]):
        judge("max_pool", {"x": x, "size": 31, "stride": (1, 200), "axes": (0, 1)}, is_sound=True)
    plan = lw.plan("avg_pool", lw.TensorSpec(large.shape, "bfloat16"), size=2)
    assert "zmm" in plan.assembly("avx512") and ".4s" in plan.assembly("neon")
