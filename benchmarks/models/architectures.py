"""Well-known networks at their published sizes, with random weights."""

import torch
from torch import nn


class Unit(nn.Sequential):
    """A detector's convolution. Its batch normalization is folded in, as it is for inference."""

    def __init__(self, before: int, after: int, size: int = 1, stride: int = 1) -> None:
        super().__init__(nn.Conv2d(before, after, size, stride, size // 2), nn.SiLU(inplace=True))
        nn.init.kaiming_normal_(self[0].weight)  # Else the values fade to the biases.


class CrossStage(nn.Module):
    """Half of the channels pass through a chain of bottlenecks, and every stage is joined."""

    def __init__(self, before: int, after: int, depth: int = 1, adds: bool = False) -> None:
        super().__init__()
        half, self.adds = after // 2, adds
        self.first, self.last = Unit(before, after), Unit((2 + depth) * half, after)
        pairs = [nn.Sequential(Unit(half, half, 3), Unit(half, half, 3)) for _ in range(depth)]
        self.chain = nn.ModuleList(pairs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        stages = list(self.first(x).chunk(2, 1))
        for pair in self.chain:
            stages.append(stages[-1] + pair(stages[-1]) if self.adds else pair(stages[-1]))
        return self.last(torch.cat(stages, 1))


class Sppf(nn.Module):
    """Spatial pyramid pooling: maxima of 5x5, 9x9 and 13x13, each made from the one before."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.last = Unit(channels, channels // 2), Unit(2 * channels, channels)
        self.pool = nn.MaxPool2d(5, 1, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        stages = [self.first(x)]
        for _ in range(3):
            stages.append(self.pool(stages[-1]))
        return self.last(torch.cat(stages, 1))


class Detector(nn.Module):
    """The layout of YOLOv8n: a backbone, a pyramid walked both ways, and heads at 3 scales."""

    BINS, CLASSES = 16, 80

    def __init__(self) -> None:
        super().__init__()

        def stage(channels: int, depth: int) -> list[nn.Module]:
            return [
                Unit(channels // 2, channels, 3, 2),
                CrossStage(channels, channels, depth, True),
            ]

        def heads(width: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(
                    Unit(n, width, 3), Unit(width, width, 3), nn.Conv2d(width, outputs, 1)
                )
                for n in (64, 128, 256)
            )

        self.fine = nn.Sequential(Unit(3, 16, 3, 2), *stage(32, 1), *stage(64, 2))
        self.middle = nn.Sequential(*stage(128, 2))
        self.coarse = nn.Sequential(*stage(256, 1), Sppf(256))
        self.upsample = nn.Upsample(scale_factor=2)
        self.halves = nn.ModuleList([Unit(64, 64, 3, 2), Unit(128, 128, 3, 2)])
        widths = [(384, 128), (192, 64), (192, 128), (384, 256)]
        self.joins = nn.ModuleList(CrossStage(*pair) for pair in widths)
        self.boxes, self.classes = heads(64, 4 * self.BINS), heads(self.CLASSES, self.CLASSES)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        fine = self.fine(x)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.joins[0](torch.cat([self.upsample(coarse), middle], 1))
        fine = self.joins[1](torch.cat([self.upsample(middle), fine], 1))
        middle = self.joins[2](torch.cat([self.halves[0](fine), middle], 1))
        coarse = self.joins[3](torch.cat([self.halves[1](middle), coarse], 1))
        scales = (fine, middle, coarse)
        sides, scores = (
            torch.cat([head(x).flatten(2) for head, x in zip(heads, scales, strict=True)], 2)
            for heads in (self.boxes, self.classes)
        )
        # Each side of a box is the mean of a distribution over bins.
        odds = sides.unflatten(1, (4, self.BINS)).transpose(1, 2).softmax(1)
        bins = torch.arange(self.BINS, dtype=odds.dtype).view(1, -1, 1, 1)
        return torch.cat([nn.functional.conv2d(odds, bins)[:, 0], scores.sigmoid()], 1)


def normalized(before: int, after: int, size: int, stride: int = 1, groups: int = 1) -> list:
    convolution = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    return [convolution, nn.BatchNorm2d(after)]


class SqueezeExcite(nn.Sequential):
    def __init__(self, channels: int) -> None:
        few = -(-channels // 32) * 8
        squeeze, excite = nn.Conv2d(channels, few, 1), nn.Conv2d(few, channels, 1)
        super().__init__(nn.AdaptiveAvgPool2d(1), squeeze, nn.ReLU(), excite, nn.Hardsigmoid())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * super().forward(x)


class InvertedResidual(nn.Sequential):
    def __init__(
        self, before: int, wide: int, after: int, size: int, stride: int, excites: bool, act: type
    ) -> None:
        layers = [*normalized(before, wide, 1), act(inplace=True)] if wide != before else []
        layers += [*normalized(wide, wide, size, stride, wide), act(inplace=True)]
        super().__init__(*layers, *[SqueezeExcite(wide)] * excites, *normalized(wide, after, 1))
        self.adds = stride == 1 and before == after

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = super().forward(x)
        return y.add_(x) if self.adds else y


def mobilenet_v3() -> nn.Module:
    """The large one. A row has widths inside and after, a window, a stride, and an excitation."""
    blocks = [
        (16, 16, 3, 1, False), (64, 24, 3, 2, False), (72, 24, 3, 1, False),
        (72, 40, 5, 2, True), (120, 40, 5, 1, True), (120, 40, 5, 1, True),
        (240, 80, 3, 2, False), (200, 80, 3, 1, False), (184, 80, 3, 1, False),
        (184, 80, 3, 1, False), (480, 112, 3, 1, True), (672, 112, 3, 1, True),
        (672, 160, 5, 2, True), (960, 160, 5, 1, True), (960, 160, 5, 1, True),
    ]  # fmt: skip
    layers, width = [*normalized(3, 16, 3, 2), nn.Hardswish(inplace=True)], 16
    for number, block in enumerate(blocks):
        layers.append(InvertedResidual(width, *block, nn.ReLU if number < 6 else nn.Hardswish))
        width = block[1]
    layers += [*normalized(width, 960, 1), nn.Hardswish(inplace=True), nn.AdaptiveAvgPool2d(1)]
    head = [nn.Flatten(), nn.Linear(960, 1280), nn.Hardswish(inplace=True), nn.Linear(1280, 1000)]
    return nn.Sequential(*layers, *head)


class EncoderLayer(nn.Module):
    """Attention is written out, since PyTorch's fused layer hides its softmax."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.merge = heads, nn.Linear(width, width)
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.perceptron = nn.Sequential(nn.LayerNorm(width), widen, nn.GELU(), narrow)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        weights = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1)
        x = x + self.merge((weights @ value).transpose(1, 2).flatten(2))
        return x + self.perceptron(x)


def transformer() -> nn.Module:
    """The size of BERT-Mini."""
    return nn.Sequential(*[EncoderLayer(256, 4) for _ in range(4)])
