"""Runs a fused function and some poolings on a photograph, checks each, and draws the results.

The photograph is scikit-image's `coffee`, by Rachel Michetti, under CC0.
"""

import inspect
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw
from skimage import data

import lanewise as lw

LABEL_HEIGHT = 24


@lw.fuse
def ink_drawing(photo: np.ndarray, strength: float) -> np.ndarray:
    """Draws what is darker than its surroundings in ink, over a faded copy of the photograph."""
    x = photo.astype(np.float32) / 255
    grey = 0.299 * x[..., 0] + 0.587 * x[..., 1] + 0.114 * x[..., 2]
    around = lw.max_pool(grey, 5, stride=1, padding="same")
    ink = np.clip((around - grey) / (around + 0.05) * strength, 0, 1)
    return (np.sqrt(0.4 + 0.6 * x) * (1 - ink[..., None]) * 255).astype(np.uint8)


def numpy_average(photo: np.ndarray, size: int) -> np.ndarray:
    cells = [photo[row::size, column::size] for row in range(size) for column in range(size)]
    total = sum(cells[1:], cells[0].astype(np.uint16))
    return np.rint(total / np.float32(size * size)).astype(np.uint8)


def numpy_extreme(photo: np.ndarray, size: int, extreme: np.ufunc) -> np.ndarray:
    """One axis at a time, which is NumPy's quickest way. Repeating an edge changes no extreme."""
    result = np.pad(photo, [(size // 2, size // 2)] * 2 + [(0, 0)], mode="edge")
    for axis in (0, 1):
        first, *others = np.moveaxis(sliding_window_view(result, size, axis), -1, 0)
        result = first.copy()
        for shifted in others:
            extreme(result, shifted, out=result)
    return result


def numpy_argmax(photo: np.ndarray, size: int) -> np.ndarray:
    """For each block and colour, the offset of its first brightest pixel."""
    height, width, colours = photo.shape
    blocks = sliding_window_view(photo, (size, size), (0, 1))[::size, ::size]
    row, column = np.divmod(blocks.reshape(*blocks.shape[:2], colours, -1).argmax(-1), size)
    top, left, _ = np.ogrid[0:height:size, 0:width:size, 0:1]
    return (top + row) * width + left + column


def numpy_unpool(peaks: np.ndarray, indices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    result = np.zeros(shape, peaks.dtype)
    result.reshape(-1, shape[-1])[indices, np.arange(shape[-1])] = peaks
    return result


def best_time(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, number=1, repeat=20))


def contact_sheet(pictures: dict[str, np.ndarray], columns: int = 3) -> Image.Image:
    height, width = next(iter(pictures.values())).shape[:2]
    rows = -(-len(pictures) // columns)
    sheet = Image.new("RGB", (columns * width, rows * (height + LABEL_HEIGHT)), "white")
    for number, (label, picture) in enumerate(pictures.items()):
        left, top = number % columns * width, number // columns * (height + LABEL_HEIGHT)
        ImageDraw.Draw(sheet).text((left + 6, top + 4), label, fill="black", font_size=14)
        enlarged = Image.fromarray(picture).resize((width, height), Image.Resampling.NEAREST)
        sheet.paste(enlarged, (left, top + LABEL_HEIGHT))
    return sheet


def main(path: Path) -> None:
    photo = data.coffee()
    filter_9x9 = {"size": 9, "stride": 1, "padding": "same"}
    peaks, indices = lw.max_pool(photo, 2, layout="HWC", return_indices=True)
    np.testing.assert_array_equal(indices, numpy_argmax(photo, 2), err_msg="indices")
    calls: list[tuple[str, list[np.ndarray], dict[str, Any], Callable[[], np.ndarray]]] = [
        ("avg_pool", [photo], {"size": 2}, partial(numpy_average, photo, 2)),
        ("max_pool", [photo], filter_9x9, partial(numpy_extreme, photo, 9, np.maximum)),
        ("min_pool", [photo], filter_9x9, partial(numpy_extreme, photo, 9, np.minimum)),
        (
            "max_unpool",
            [peaks, indices],
            {"shape": photo.shape},
            partial(numpy_unpool, peaks, indices, photo.shape),
        ),
    ]
    print(f"A {photo.shape} {photo.dtype} photograph, on {lw.info()['target']}\n")
    fused, plain = (partial(f, photo, 1.5) for f in (ink_drawing, inspect.unwrap(ink_drawing)))
    pictures = {"the photograph": photo, "@lw.fuse ink_drawing": fused()}
    np.testing.assert_array_equal(fused(), plain(), err_msg="ink_drawing")
    print(ink_drawing.explain(photo, 1.5))
    print(f"fused {best_time(fused) * 1e3:.3f} ms, undecorated {best_time(plain) * 1e3:.3f} ms\n")

    print(f"{'call':44}{'kernel':18}{'lanewise':>10}{'NumPy':>11}")
    for name, arrays, arguments, with_numpy in calls:
        label = f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
        with_lanewise = partial(getattr(lw, name), *arrays, layout="HWC", **arguments)
        pictures[label] = with_lanewise()
        np.testing.assert_array_equal(pictures[label], with_numpy(), err_msg=label)
        kernel = lw.plan(name, *map(lw.TensorSpec.of, arrays), layout="HWC", **arguments).name
        ours, theirs = best_time(with_lanewise) * 1e3, best_time(with_numpy) * 1e3
        print(f"{label:44}{kernel:18}{ours:7.3f} ms{theirs:8.3f} ms")

    path.parent.mkdir(parents=True, exist_ok=True)
    contact_sheet(pictures).save(path)
    print(f"\nEvery result equals NumPy's. The picture is {path}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo.png"))
