"""Orders in which to combine several values."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from lanewise._ir import Value

Item = TypeVar("Item")


def pairwise(items: Sequence[Item], combine: Callable[[Item, Item], Item]) -> Item:
    """Combines in a balanced tree: the shortest dependency chain, and the least rounding."""
    if len(items) == 1:
        return items[0]
    half = (len(items) + 1) // 2
    return combine(pairwise(items[:half], combine), pairwise(items[half:], combine))


def product(factors: Iterable[Value]) -> Value:
    return functools.reduce(Value.__mul__, factors)


def sum_in_order(terms: Iterable[Value]) -> Value:
    """Add from left to right. Unlike `sum`, it starts from no zero, which would lose a -0."""
    return functools.reduce(Value.__add__, terms)
