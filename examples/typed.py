"""What a type checker knows of lanewise's results. `make lint` checks it, and the tests run it."""

from typing import Any, TypeAlias, assert_type

import numpy as np

import lanewise as lw

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class Tensor:
    """Stands for `torch.Tensor`, which the check does not need installed."""


def other_libraries_get_their_own_type(tensor: Tensor, wants_indices: bool) -> None:
    assert_type(lw.tanh(tensor), Tensor)
    assert_type(lw.concat([tensor, tensor]), Tensor)
    assert_type(
        lw.max_pool(tensor, 2, return_indices=wants_indices), Tensor | tuple[Tensor, Tensor]
    )


def mistakes_are_found(x: Array) -> None:
    lw.max_pool(x, 2, strides=2)  # type: ignore[call-overload]
    lw.avg_pool(x, 2, padding="full")  # type: ignore[arg-type]
    lw.plan("relu", lw.TensorSpec.of(x)).execute(x)  # type: ignore[attr-defined]


image = np.arange(64, dtype=np.uint8).reshape(8, 8)
assert_type(lw.exp(image), Array)  # Not of uint8: its dtype is known only at run time.
assert_type(lw.avg_pool([1.0, 2.0], 2), Array)
assert_type(lw.split(image, parts=2), list[Array])

values, indices = assert_type(lw.max_pool(image, 2, return_indices=True), tuple[Array, Array])
restored = assert_type(lw.max_unpool(values, indices, image.shape), Array)

spec = lw.TensorSpec.of(image)
status = assert_type(lw.validate("max_pool", spec, size=2), lw.Status)
plan = assert_type(lw.plan("max_pool", spec, size=2), lw.Plan)
print(status.ok, plan.name, restored.max())
