"""Trains a small SegNet on photographs, with and without `accelerate()`, and compares losses.

It learns to tell near from far in scikit-image's motorcycle pair, from the Middlebury 2014 stereo
data set by Daniel Scharstein and others, whose measured disparities give the labels.
"""

from collections.abc import Callable

import numpy as np
import torch
from skimage import data
from torch import nn

import lanewise.torch

DEPTH_CLASSES, UNKNOWN = 3, -100


def block(channels_in: int, channels_out: int) -> nn.Module:
    convolution = nn.Conv2d(channels_in, channels_out, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels_out), nn.ReLU(inplace=True))


class SegNet(nn.Module):
    """The decoder puts each value back where the encoder's pooling found its maximum."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList([block(3, 16), block(16, 32)])
        self.decoder = nn.ModuleList([block(32, 16), nn.Conv2d(16, DEPTH_CLASSES, 3, padding=1)])
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        places = []
        for stage in self.encoder:
            size = x.shape[-2:]
            x, indices = self.pool(stage(x))
            places.append((indices, size))
        for stage, (indices, size) in zip(self.decoder, reversed(places), strict=True):
            x = stage(self.unpool(x, indices, output_size=size))
        return x


def load_batch() -> tuple[torch.Tensor, torch.Tensor]:
    """The photograph at half size, in four tiles, and each pixel's third of the depth range."""
    photo, _, disparity = (image[:500:2, :740:2] for image in data.stereo_motorcycle())
    is_known = np.isfinite(disparity)
    edges = np.quantile(disparity[is_known], np.arange(1, DEPTH_CLASSES) / DEPTH_CLASSES)
    labels = np.where(is_known, np.digitize(disparity, edges), UNKNOWN)

    def tiles(image: np.ndarray) -> torch.Tensor:
        halves = np.split(image, 2, axis=-2)
        return torch.from_numpy(np.array([t for half in halves for t in np.split(half, 2, -1)]))

    return tiles(photo.transpose(2, 0, 1)) / 255, tiles(labels)


def workload() -> Callable[[], float]:
    """One step of training a new network. It returns the loss."""
    torch.manual_seed(0)
    model, (photos, labels) = SegNet(), load_batch()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    def step() -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(photos), labels, ignore_index=UNKNOWN)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def train(steps: int) -> list[float]:
    step = workload()
    return [step() for _ in range(steps)]


def main(steps: int = 20) -> tuple[list[float], list[float]]:
    stock = train(steps)
    with lanewise.torch.accelerate() as acceleration:
        accelerated = train(steps)
    print("Step   Stock  Accelerated")
    for number, (theirs, ours) in enumerate(zip(stock, accelerated, strict=True), 1):
        print(f"{number:4} {theirs:7.4f} {ours:12.4f}")
    print(acceleration)
    return stock, accelerated


if __name__ == "__main__":
    main()
