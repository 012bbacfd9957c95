"""Layers, losses and containers, and the `Module` that models derive from."""

from cotan.nn import functional, init, utils
from cotan.nn.modules.activation import (
    ELU,
    GELU,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from cotan.nn.modules.container import (
    ModuleDict,
    ModuleList,
    ParameterDict,
    ParameterList,
    Sequential,
)
from cotan.nn.modules.conv import Conv2d
from cotan.nn.modules.dropout import Dropout
from cotan.nn.modules.flatten import Flatten
from cotan.nn.modules.linear import Identity, Linear
from cotan.nn.modules.loss import CrossEntropyLoss, L1Loss, MSELoss, NLLLoss
from cotan.nn.modules.module import Module
from cotan.nn.modules.normalization import LayerNorm
from cotan.nn.modules.pooling import AdaptiveAvgPool2d, AvgPool2d, MaxPool2d
from cotan.nn.modules.sparse import Embedding
from cotan.nn.parameter import Buffer, Parameter

__all__ = [
    "ELU",
    "GELU",
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "Buffer",
    "Conv2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "L1Loss",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool2d",
    "Module",
    "ModuleDict",
    "ModuleList",
    "NLLLoss",
    "Parameter",
    "ParameterDict",
    "ParameterList",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "functional",
    "init",
    "utils",
]
