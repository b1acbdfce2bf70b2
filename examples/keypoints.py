"""Finds corners in a photograph, keeping the best in each 9x9 window, with and without lanewise.

The photograph is scikit-image's `astronaut`, by NASA, in the public domain.
"""

from collections.abc import Callable

import torch
from skimage import data
from torch import nn

import lanewise.torch


class CornerDetector(nn.Module):
    """Harris's response, then non-maximum suppression as learned detectors do it."""

    def __init__(self, window: int = 9, least_response: float = 0.05) -> None:
        super().__init__()
        sobel = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
        self.register_buffer("derivatives", torch.stack([sobel, sobel.T])[:, None])
        self.neighbourhood_maximum = nn.MaxPool2d(window, stride=1, padding=window // 2)
        self.least_response = least_response

    def response(self, grey: torch.Tensor) -> torch.Tensor:
        padded = nn.functional.pad(grey, (2, 2, 2, 2), mode="replicate")
        dx, dy = nn.functional.conv2d(padded, self.derivatives).split(1, dim=1)
        xx, xy, yy = (nn.functional.avg_pool2d(p, 3, 1) for p in (dx * dx, dx * dy, dy * dy))
        return xx * yy - xy * xy - 0.05 * (xx + yy) ** 2

    def forward(self, grey: torch.Tensor) -> torch.Tensor:
        """Returns each corner's image, row and column."""
        response = self.response(grey)
        is_peak = response == self.neighbourhood_maximum(response)
        return (is_peak & (response > self.least_response))[:, 0].nonzero()


def workload() -> Callable[[], torch.Tensor]:
    """One detection."""
    detector, grey = CornerDetector(), (torch.from_numpy(data.astronaut()) / 255).mean(-1)
    return torch.inference_mode()(lambda: detector(grey[None, None]))


def main() -> tuple[torch.Tensor, torch.Tensor]:
    detect = workload()
    stock = detect()
    with lanewise.torch.accelerate() as acceleration:
        accelerated = detect()
    verdict = "the same" if torch.equal(stock, accelerated) else "different"
    print(f"{len(stock)} corners stock and {len(accelerated)} accelerated, in {verdict} places")
    print(acceleration)
    return stock, accelerated


if __name__ == "__main__":
    main()
