"""Models as a user would write them, which fedreplay knows nothing about. All take MNIST."""

import torch
from torch import Tensor, nn


class PatchTransformer(nn.Module):
    """Two encoder layers of width 48, over an image's 16 patches."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Linear(7 * 7, 48)
        self.positions = nn.Parameter(0.02 * torch.randn(1, 16, 48))
        layer = nn.TransformerEncoderLayer(48, 4, 96, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.output = nn.Linear(48, 10)

    def forward(self, images: Tensor) -> Tensor:
        patches = images.reshape(-1, 4, 7, 4, 7).transpose(2, 3).reshape(-1, 16, 7 * 7)
        states = self.encoder(self.embedding(patches) + self.positions)
        scores: Tensor = self.output(states.mean(dim=1))
        return scores


class RowLstm(nn.Module):
    """An LSTM of 64, over an image's 28 rows."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(28, 64, batch_first=True)
        self.output = nn.Linear(64, 10)

    def forward(self, images: Tensor) -> Tensor:
        states, _ = self.lstm(images[:, 0])
        scores: Tensor = self.output(states[:, -1])
        return scores


# No path or rule was tuned on the three below.


def reddi_cnn() -> nn.Module:
    """Reddi et al.'s network for handwriting: 1.2M weights, with dropout."""
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Dropout(0.25), nn.Flatten(), nn.Linear(64 * 12 * 12, 128), nn.ReLU()),
        *(nn.Dropout(0.5), nn.Linear(128, 10)),
    )


def separable_cnn() -> nn.Module:
    """MobileNet's blocks: a filter for each channel, and then a mix of the channels."""
    network = nn.Sequential(nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.ReLU())
    for inputs, outputs, stride in ((16, 32, 1), (32, 64, 2), (64, 64, 1)):
        network.append(nn.Conv2d(inputs, inputs, 3, stride, padding=1, groups=inputs))
        network.extend([nn.Conv2d(inputs, outputs, 1), nn.GroupNorm(4, outputs), nn.ReLU()])
    return network.extend([nn.Flatten(), nn.Linear(64 * 7 * 7, 10)])


class Mixer(nn.Module):
    """Tolstikhin et al.'s MLP-Mixer: two blocks of width 64, over an image's 16 patches."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Conv2d(1, 64, 7, stride=7)
        self.norms = nn.ModuleList(nn.LayerNorm(64) for _ in range(4))
        self.mixers = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
            for width in (16, 64, 16, 64)
        )
        self.output = nn.Linear(64, 10)

    def forward(self, images: Tensor) -> Tensor:
        x = self.embedding(images).flatten(2).transpose(1, 2)
        for across in (0, 2):
            x = x + self.mixers[across](self.norms[across](x).transpose(1, 2)).transpose(1, 2)
            x = x + self.mixers[across + 1](self.norms[across + 1](x))
        scores: Tensor = self.output(x.mean(dim=1))
        return scores
