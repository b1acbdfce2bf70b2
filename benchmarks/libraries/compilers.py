"""What the array compilers need to run a chain: their functions by the chain's names."""

from types import SimpleNamespace
from typing import Any

from ..cases.chains import ELEMENTWISE


def torch_functions() -> Any:
    import torch
    from torch.nn import functional

    def slide(kind: str, x: Any, size: int) -> Any:
        if kind == "std":
            return (slide("avg", x * x, size) - slide("avg", x, size) ** 2).clamp(min=0).sqrt()
        if kind == "max":
            return functional.max_pool2d(x, size, 1, size // 2)
        # One axis at a time, which is far quicker for a large window.
        across = functional.avg_pool2d(
            x[None], (1, size), 1, (0, size // 2), count_include_pad=False
        )
        return functional.avg_pool2d(across, (size, 1), 1, (size // 2, 0), count_include_pad=False)[
            0
        ]

    return SimpleNamespace(
        **{name: getattr(torch, name) for name in (*ELEMENTWISE, "mean", "sum", "concatenate")},
        max=torch.amax,
        to_float=torch.Tensor.float,
        slide=slide,
        halve=lambda x: functional.avg_pool2d(x.permute(2, 0, 1)[None], 2)[0].permute(1, 2, 0),
    )


def jax_functions() -> Any:
    import jax.numpy as jnp
    from jax import lax

    def slide(kind: str, x: Any, size: int) -> Any:
        if kind == "std":
            return jnp.sqrt(jnp.maximum(slide("avg", x * x, size) - slide("avg", x, size) ** 2, 0))
        start, combine = (-jnp.inf, lax.max) if kind == "max" else (0.0, lax.add)
        for axis in (-1, -2):  # One at a time, which is far quicker for a large window.
            window = [size if a == x.ndim + axis else 1 for a in range(x.ndim)]
            x = lax.reduce_window(x, start, combine, window, [1] * x.ndim, "SAME")
            if kind == "avg":
                at = jnp.arange(x.shape[axis])
                counts = jnp.minimum(at, size // 2) + jnp.minimum(at[::-1], size // 2) + 1
                x /= jnp.expand_dims(counts, range(1, -axis)).astype(x.dtype)
        return x

    return SimpleNamespace(
        **{
            name: getattr(jnp, name) for name in (*ELEMENTWISE, "mean", "max", "sum", "concatenate")
        },
        to_float=lambda x: x.astype(jnp.float32),
        slide=slide,
        halve=lambda x: (x[::2, ::2] + x[::2, 1::2] + x[1::2, ::2] + x[1::2, 1::2]) / 4,
    )
