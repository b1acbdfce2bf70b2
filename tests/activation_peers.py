"""The activations of other libraries, from a NumPy array to a NumPy array."""

import numpy as np


def _torch_function(name):
    import torch
    from torch.nn import functional

    special = {
        "brelu": lambda x: functional.hardtanh(x, 0.0, 24.0),
        "thresholded_relu": lambda x: functional.threshold(x, 1.0, 0.0),
    }
    return special.get(name) or getattr(torch, name, None) or getattr(functional, name)


def _paddle_function(name):
    import paddle
    from paddle.nn import functional

    if name == "brelu":
        return lambda x: functional.hardtanh(x, 0.0, 24.0)
    return getattr(functional, name, None) or getattr(paddle, name)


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
