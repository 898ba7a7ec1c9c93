"""A small convolutional front end for rows that hold flattened images."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

FEATURES_PER_IMAGE = 64
ImageColumns = tuple[int, Sequence[int]]  # the first column, and (channels, height, width)


class ImageTrunk(nn.Module):
    """Replaces each image's columns with learned features, and passes the other columns through."""

    others: Tensor

    def __init__(self, size: int, images: Sequence[ImageColumns]) -> None:
        super().__init__()
        self.images = [(slice(start, start + math.prod(shape)), tuple(shape)) for start, shape in images]
        self.networks = nn.ModuleList(_build_convolutions(*shape) for _, shape in images)
        passed = torch.ones(size, dtype=torch.bool)
        for columns, _ in self.images:
            passed[columns] = False
        self.register_buffer("others", passed.nonzero()[:, 0], persistent=False)
        self.size = len(self.others) + FEATURES_PER_IMAGE * len(images)

    def forward(self, rows: Tensor) -> Tensor:
        features = [
            network(rows[:, columns].reshape(-1, *shape))
            for network, (columns, shape) in zip(self.networks, self.images, strict=True)
        ]
        return torch.cat([rows[:, self.others], *features], dim=1)


def _build_convolutions(channels: int, height: int, width: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    while not layers or min(height, width) > 6:
        stride = 4 if min(height, width) >= 48 else 2
        filters = 32 if layers else 16
        layers += [nn.Conv2d(channels, filters, 2 * stride, stride, padding=stride // 2), nn.ReLU()]
        channels, height, width = filters, height // stride, width // stride
    features = nn.Linear(channels * height * width, FEATURES_PER_IMAGE)
    return nn.Sequential(*layers, nn.Flatten(), features, nn.LayerNorm(FEATURES_PER_IMAGE), nn.Tanh())
