"""What `accelerate` takes over: the calls on which our kernels beat PyTorch's.

`python -m benchmarks.models operators` measures it. An operator with no row is not touched, and so
costs nothing. One with a row pays for a visit to Python on every call, even if it is handed back.
In a model the visit finds the caches cold, so an operator that gains only on calls larger than a
model's usual ones has an optional row.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch

from lanewise.torch._translations import ATEN, FLOATS, INTEGERS, Translation, require

# Memory formats. To an activation, any dense tensor is FIRST or LAST, and one with gaps STRIDED.
FIRST, LAST, STRIDED = "channels_first", "channels_last", "strided"
DENSE = (FIRST, LAST)
FULL = (torch.float32, torch.float64)


class Row(NamedTuple):
    operators: str  # ATen's names, with shell wildcards.
    dtypes: tuple[Any, ...]
    formats: tuple[str, ...]
    least: int  # Work, as `_work` counts it.
    spares_overlaps: bool = False  # Whether a backward is left to PyTorch if its windows overlap.
    least_window: int = 1  # In cells.
    is_optional: bool = False  # Whether only `min_work` brings it in.


# The first row that matches counts. Activations add theirs.
TABLE = [
    Row("max_pool[23]d max_pool[23]d_with_indices", FLOATS + INTEGERS, (FIRST,), 1 << 13),
    Row("max_pool[23]d", FLOATS + INTEGERS, (LAST,), 1 << 16),
    Row("max_pool?d", FLOATS + INTEGERS, DENSE, 1 << 18),
    Row("max_pool[23]d_with_indices", FULL, (LAST,), 1 << 19),
    # Where windows overlap, we sum in a wider type than PyTorch does, which takes longer.
    Row("max_pool?d_with_indices_backward", FLOATS, DENSE, 1 << 18, spares_overlaps=True),
    Row("max_unpool?d", FLOATS, DENSE, 1 << 17),
    Row("upsample_nearest2d", FLOATS, (FIRST,), 1 << 15),
    Row("avg_pool?d avg_pool?d_backward", FLOATS, (FIRST,), 1 << 15),
    Row("avg_pool?d avg_pool?d_backward", FLOATS, (LAST,), 1 << 18),
    Row("adaptive_max_pool?d _adaptive_avg_pool?d", FLOATS, (FIRST,), 1 << 17),
    Row("adaptive_max_pool2d _adaptive_avg_pool2d", FLOATS, (LAST,), 1 << 19),
    # PyTorch makes a global average of a sum and a division, which never reach the rows above.
    # Handing one back costs more than running it, so all but the smallest are taken.
    Row("adaptive_avg_pool[23]d", FLOATS, (FIRST,), 1 << 12),
    Row("adaptive_avg_pool2d", FLOATS, (LAST,), 1 << 12),
]


# Against the code that Inductor generates. It fuses a call into its neighbours, which saves more
# than our kernel does where its own loop is good: most activations, and small windows that it can
# vectorize.
COMPILED = [
    Row("max_pool[23]d max_pool[23]d_with_indices", FLOATS, (FIRST,), 1 << 16),
    Row("avg_pool[23]d avg_pool[23]d_backward", FLOATS, (FIRST,), 1 << 16, least_window=9),
    Row("???_pool[23]d max_pool[23]d_with_indices", FLOATS, (LAST,), 1 << 18, least_window=16),
    Row("adaptive_max_pool2d _adaptive_avg_pool2d", FLOATS, (FIRST,), 1 << 17),
    Row("mish", FLOATS, DENSE, 1 << 14),
]

TOO_SMALL = "too little work"


def rows_for(operator: str, table: Sequence[Row], min_work: int | None = None) -> tuple[Row, ...]:
    rows = [row for row in table if any(fnmatchcase(operator, p) for p in row.operators.split())]
    if min_work is None:
        return tuple(row for row in rows if not row.is_optional)
    return tuple(row._replace(least=min_work, least_window=1) for row in rows)


def check(
    rows: Sequence[Row], name: str, arguments: Sequence[Any], memory_format: str | None = None
) -> Translation:
    """Translates a call that the rows take, and raises `Unsupported` with the reason otherwise."""
    translation, subject = ATEN[name](*arguments), arguments[subject_of(name)]
    tensors = subject if name == "cat" else [subject]
    memory_format = memory_format or _format(translation, tensors)
    rows = [row for row in rows if tensors[0].dtype in row.dtypes]
    require(rows, f"no gain in {tensors[0].dtype}")
    rows = [row for row in rows if memory_format in row.formats]
    require(rows, f"no gain on {memory_format} tensors")
    require(not (rows[0].spares_overlaps and _overlap(*arguments[2:4])), "overlapping windows")
    require(math.prod(translation.keywords.get("size", ())) >= rows[0].least_window, TOO_SMALL)
    require(sum(_work(translation, x) for x in tensors) >= rows[0].least, TOO_SMALL)
    return translation


def subject_of(name: str) -> int:
    """Which argument's work counts. A backward takes a gradient first."""
    return int(name.endswith("_backward"))


def least_elements(name: str, rows: Sequence[Row]) -> int:
    """A call with fewer has too little work. Where there are windows, elements do not tell."""
    return 0 if "pool" in name or "upsample" in name else min(row.least for row in rows)


def _work(translation: Translation, x: Any) -> int:
    """The cells that a plain loop reads: each once for every window that holds it."""
    keywords = translation.keywords
    cells = list(keywords.get("shape", x.shape))  # The larger side, if that is the result.
    for number, axis in enumerate(keywords.get("axes", ())):
        if "size" in keywords:
            size, stride, padding = (keywords[key][number] for key in ("size", "stride", "padding"))
            extent = (size - 1) * keywords.get("dilation", (1, 1, 1))[number] + 1
            room = cells[axis] + 2 * padding - extent + keywords["ceil_mode"] * (stride - 1)
            cells[axis] = size * (room // max(stride, 1) + 1)
        elif "output_size" in keywords:
            cells[axis] = max(cells[axis], keywords["output_size"][number])
    return math.prod(cells)


def _format(translation: Translation, tensors: Sequence[Any]) -> str:
    function, _, order, *_ = translation
    require(all(x.dim() == len(order) for x in tensors))
    is_copied_anyway = "pool" in function or "softmax" in function  # By PyTorch too.
    if not is_copied_anyway and not all(x.permute(order).is_contiguous() for x in tensors):
        return STRIDED
    return FIRST if not order or order[-1] == len(order) - 1 else LAST


def _overlap(size: Sequence[int], stride: Sequence[int]) -> bool:
    return bool(stride) and list(size) != list(stride) and max(size) > min(stride)
