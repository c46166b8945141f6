"""Small networks with batch norm, on which FedBN can meet the other algorithms."""

from torch import nn

from fedreplay.models.dense import mlp
from fedreplay.models.networks import lenet
from fedreplay.models.shapes import Shape


def lenet_bn(image_shape: Shape = (1, 28, 28), num_classes: int = 10) -> nn.Module:
    """`lenet`, with batch norm after each convolution."""
    network = nn.Sequential()
    for layer in lenet(image_shape, num_classes).children():
        network.append(layer)
        if isinstance(layer, nn.Conv2d):
            network.append(nn.BatchNorm2d(layer.out_channels))
    return network


def mlp_bn(
    input_shape: Shape = (1, 28, 28), num_classes: int = 10, vocabulary: int = 0, positions: int = 0
) -> nn.Module:
    """`mlp`, with batch norm after each hidden layer."""
    *hidden, last = mlp(input_shape, num_classes, vocabulary, positions).children()
    network = nn.Sequential()
    for layer in hidden:
        network.append(layer)
        if isinstance(layer, nn.Linear):
            network.append(nn.BatchNorm1d(layer.out_features))
    return network.append(last)
