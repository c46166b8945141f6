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
