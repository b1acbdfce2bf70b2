"""A quick pass over every kind of kernel, for a process with other versions of the dependencies."""

import numpy as np

import lanewise as lw
from tests.helpers.activation_formulas import REFERENCES
from tests.helpers.activation_reference import arguments, drawn
from tests.helpers.checks import FLOATS, random_array
from tests.helpers.hostile_judge import judge, judge_sample
from tests.helpers.samples import SAMPLES


def run():
    rng = np.random.default_rng(0)
    lw.set_num_threads(2)
    # Every sample, in one layout or the other.
    first, last = (list(SAMPLES.values())[half::2] for half in (0, 1))
    for sample in first[: len(first) // 2] + last[len(last) // 2 :]:
        judge_sample(sample)
    for number, name in enumerate(drawn(REFERENCES, 22)):
        x = random_array(rng, (101,), FLOATS[number % len(FLOATS)], special=True)
        judge(name, {"x": x, **arguments(name)}, is_sound=True)
    large = random_array(rng, (700, 900), "float16")  # Enough for the workers.
    for x in (large, large.astype(">f4")[::-1]):
        judge("max_pool", {"x": x, "size": 31, "stride": (1, 200), "axes": (0, 1)}, is_sound=True)
    plan = lw.plan("avg_pool", lw.TensorSpec(large.shape, "bfloat16"), size=2)
    assert "zmm" in plan.assembly("avx512") and ".4s" in plan.assembly("neon")
