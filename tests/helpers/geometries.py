"""Shapes, indices and memory orders that the tests of several kernels share."""

import math

import numpy as np

from tests.helpers import reference_indices
from tests.helpers.checks import in_memory_order

# The shape that was pooled, the shape of the result, and the pooled axes.
GEOMETRIES = [
    ((75,), (37,), (0,)),
    ((9, 11), (4, 5), (0, 1)),
    ((2, 3, 7, 37), (2, 3, 4, 19), (2, 3)),
    ((2, 5, 7, 19), (2, 3, 4, 19), (1, 2)),
    ((2, 5, 3, 7), (2, 2, 3, 9), (3, 1)),
    ((2, 3, 4, 3, 5), (2, 2, 2, 2, 3), (1, 2, 3, 4)),
]


def scattered(pooled, shape, axes, space="plane"):
    """Indices that point anywhere in their planes, and often at the same cell."""
    cells = math.prod(shape[axis] for axis in axes)
    indices = np.random.default_rng(1).integers(0, cells, pooled)
    return reference_indices.convert(indices, shape, axes=axes, target=space)


def pick(rng, options):
    return options[rng.integers(len(options))]


def shuffled(rng, x):
    """The same values, now and then in another memory order, or with gaps and reversed axes."""
    if rng.random() < 0.25:
        x = in_memory_order(x, rng.permutation(x.ndim))
    if rng.random() < 0.2:
        steps = rng.choice([1, 1, -1, 2], x.ndim).tolist()
        memory = np.zeros_like(x, shape=[2 * n + 1 for n in x.shape])
        view = memory[*(slice(None, None, step) for step in steps)][*map(slice, x.shape)]
        view[...] = x
        return view
    return x
