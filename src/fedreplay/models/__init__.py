"""The networks. Each is a plain `nn.Module`, sized for the data that it is given."""

from fedreplay.models.dense import logistic, mlp
from fedreplay.models.networks import fedavg_cnn, flamas_cnn, lenet, xray_cnn
from fedreplay.models.normed import lenet_bn, mlp_bn
from fedreplay.models.recurrent import char_lstm
from fedreplay.models.resnets import resnet8_gn, resnet18, resnet18_gn, resnet20_gn, resnet56_gn

__all__ = [
    "char_lstm",
    "fedavg_cnn",
    "flamas_cnn",
    "lenet",
    "lenet_bn",
    "logistic",
    "mlp",
    "mlp_bn",
    "resnet8_gn",
    "resnet18",
    "resnet18_gn",
    "resnet20_gn",
    "resnet56_gn",
    "xray_cnn",
]
