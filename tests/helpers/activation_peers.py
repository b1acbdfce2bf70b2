"""The activations of other libraries, from a NumPy array to a NumPy array."""

import numpy as np

from tests.helpers.activation_reference import arguments


def _torch_function(name):
    import torch
    from torch.nn import functional

    special = {
        "brelu": lambda x: functional.hardtanh(x, 0.0, 24.0),
        "thresholded_relu": lambda x: functional.threshold(x, 1.0, 0.0),
        "swish": functional.silu,
        "stanh": lambda x: 1.7159 * torch.tanh(0.67 * x),
        "affine": lambda x, scale, shift: scale * x + shift,
    }
    return _function(name, special, torch, functional)


def _paddle_function(name):
    import paddle
    from paddle.nn import functional

    special = {
        "brelu": lambda x: functional.hardtanh(x, 0.0, 24.0),
        "affine": paddle.scale,
        "erfc": lambda x: 1 - paddle.erf(x),
    }
    return _function(name, special, functional, paddle)


def _function(name, special, *modules):
    spellings = (getattr(m, n, None) for m in modules for n in (name, name.replace("_", "")))
    function = special.get(name) or next(filter(None, spellings))
    return lambda x: function(x, *arguments(name).values())


def with_torch(name, x):
    """The values and the derivatives."""
    import torch

    tensor = torch.tensor(x, requires_grad=True)
    result = _torch_function(name)(tensor)
    result.backward(torch.ones_like(result))
    return result.detach().numpy(), tensor.grad.numpy()


def with_paddle(name, x):
    import paddle

    tensor = paddle.to_tensor(x, stop_gradient=False)
    result = _paddle_function(name)(tensor)
    result.backward(paddle.ones_like(result))
    return np.array(result.detach()), np.array(tensor.grad)
