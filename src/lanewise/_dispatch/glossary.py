"""What the arguments that several functions share mean, for their `help()`."""

from __future__ import annotations

from collections.abc import Iterable

_MEANINGS = {
    "x": "An array of NumPy, PyTorch, JAX, CuPy, Dask or xarray, or a nested list.",
    "dy": "The gradient with respect to the result of the forward function.",
    "indices": "Integers, as a pooling returns them with `return_indices`.",
    "shape": "The whole shape of the array that was pooled.",
    "size": "The window's cells: an int, or one for each pooled axis.",
    "stride": "The step between windows; by default, `size`.",
    "output_size": "The number of bins: an int, or one for each pooled axis.",
    "axis": "The axis to work along. A negative one counts from the end.",
    "axes": "The pooled axes. By default all, if there are at most two or `size` names each.",
    "layout": 'Letters in place of `axes`, such as "NCHW" or "HWC".',
    "padding": 'Cells on both sides, `(before, after)` pairs, "valid", "same", "same_lower" or '
    '"causal".',
    "padding_mode": 'What the padding holds: no cell (None), or "reflect", "symmetric", "edge" or '
    '"wrap" as in `numpy.pad`. One, or one for each pooled axis.',
    "dilation": "The step between a window's cells.",
    "ceil_mode": 'Adds a last, partial window unless it starts past the input; "keep" even then.',
    "keepdims": "Whether the pooled axes stay, with length 1.",
    "nan_policy": 'A NaN makes its windows NaN ("propagate"), or is left out ("omit").',
    "nodata": "Cells equal to it are left out, of a count too.",
    "min_count": "A window with fewer cells left (by default, with none) gives `nodata`, or else "
    "NaN, and the index -1.",
    "ddof": "The sum of squares is divided by the count less this. If that is not above 0, NaN.",
    "divisor": 'The cells inside the input ("valid"), those and the padding ("padded"), the whole '
    'window ("size"), or a number.',
    "rounding": 'Of an integer result: "half_even", "half_away" or "trunc".',
    "dtype": "The result's, if not the usual one.",
    "return_indices": "Whether to return a pair: the values, and where each came from.",
    "index_dtype": "int64, int32 or uint32.",
    "index_space": 'What an index counts within: "plane", "sample", "tensor" or "tensor_colmajor".',
    "invalid": 'An index outside its plane is an IndexError ("raise"), or is passed over ("skip").',
    "quant": "`(scale, zero_point)`, if the input is quantized int8 or uint8.",
    "out_quant": "The result's scale and zero point; by default, `quant`.",
    "out": "Where to write the result, at any strides. It may overlap an input.",
}


def with_arguments(docstring: str, names: Iterable[str]) -> str:
    """Puts a list of these arguments before the docstring's example."""
    text, prompt, example = docstring.partition(">>>")
    margin = text[len(text.rstrip(" ")) :]  # Python 3.13 strips it, and earlier ones keep it.
    lines = "".join(
        f"{margin}    {name}: {_MEANINGS[name]}\n" for name in names if name in _MEANINGS
    )
    return f"{text}Args:\n{lines}\n{margin}{prompt}{example}"
