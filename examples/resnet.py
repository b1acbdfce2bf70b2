"""Classifies a photograph with a pretrained ResNet-18, with and without `accelerate()`.

The weights are timm/resnet18.a1_in1k by Ross Wightman, under Apache 2.0; the first run downloads
their 47 MB from Hugging Face. The photograph is scikit-image's `coffee`, by Rachel Michetti, CC0.
"""

from collections.abc import Callable

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from skimage import data
from torch import nn

import lanewise.torch

MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


class Block(nn.Module):
    """The attributes are named as in the file of weights."""

    def __init__(self, channels_in: int, channels: int) -> None:
        super().__init__()
        stride = channels // channels_in
        self.conv1 = nn.Conv2d(channels_in, channels, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(channels, channels, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(channels), nn.BatchNorm2d(channels)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(channels_in, channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class ResNet18(nn.Sequential):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1, self.relu = nn.BatchNorm2d(64), nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        for number, (before, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
            layer = nn.Sequential(Block(before, width), Block(width, width))
            self.add_module(f"layer{number}", layer)
        self.avgpool, self.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
        self.fc = nn.Linear(512, 1000)


def download_weights() -> str:
    return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


def load_photo() -> torch.Tensor:
    """The central square, at the size and scale that the network was trained on."""
    square = (torch.from_numpy(data.coffee()[:, 100:500]) / 255 - MEAN) / DEVIATION
    batch = square.permute(2, 0, 1)[None]
    return nn.functional.interpolate(batch, 224, mode="bicubic", antialias=True).contiguous()


def workload() -> Callable[[], list[tuple[int, float]]]:
    """One classification. It returns the five likeliest ImageNet classes and their chances."""
    model, photo = ResNet18().eval(), load_photo()
    model.load_state_dict(load_file(download_weights()))

    @torch.inference_mode()
    def top_five() -> list[tuple[int, float]]:
        chances, classes = model(photo)[0].softmax(0).topk(5)
        return list(zip(classes.tolist(), chances.tolist(), strict=True))

    return top_five


def main() -> tuple[list[tuple[int, float]], list[tuple[int, float]]]:
    top_five = workload()
    stock = top_five()
    with lanewise.torch.accelerate() as acceleration:
        accelerated = top_five()
    for label, answers in (("Stock", stock), ("Accelerated", accelerated)):
        print(f"{label:12}", *(f"class {number} ({chance:.2%})" for number, chance in answers))
    print("ImageNet's class 967 is espresso, and 968 is cup.")
    print(acceleration)
    return stock, accelerated


if __name__ == "__main__":
    main()
