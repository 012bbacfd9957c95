"""Residual networks, by He and others (2015). A bottleneck strides in its 3x3 convolution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cotan as ct
from cotan import nn
from cotan._C import Tensor

__all__ = [
    "BasicBlock",
    "Bottleneck",
    "ResNet",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "wide_resnet50_2",
]

_Norm = Callable[[int], nn.Module]


def _convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2d:
    """One without a bias, that at stride 1 keeps the image's size."""
    return nn.Conv2d(inputs, outputs, size, stride, size // 2 * dilation, dilation, groups, False)


class _Block(nn.Module):
    """Adds its input to a chain of ``conv1``, ``bn1``, ``conv2`` and so on."""

    expansion = 1  # its output's channels, as a multiple of `planes`

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: _Norm | None = None,
    ) -> None:
        super().__init__()
        width = planes * base_width // 64 * groups
        chain = self._chain(inplanes, width, planes * self.expansion, stride, groups, dilation)
        for number, convolution in enumerate(chain, 1):
            self.add_module(f"conv{number}", convolution)
            self.add_module(f"bn{number}", (norm_layer or nn.BatchNorm2d)(convolution.out_channels))
        self.relu, self.downsample, self.stride = nn.ReLU(), downsample, stride

    def forward(self, x: Tensor) -> Any:
        change = self._change(x)
        return self.relu(change + (x if self.downsample is None else self.downsample(x)))

    def _chain(
        self, inputs: int, width: int, outputs: int, stride: int, groups: int, dilation: int
    ) -> list[nn.Conv2d]:
        raise NotImplementedError

    def _change(self, x: Tensor) -> Any:
        return self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))


class BasicBlock(_Block):
    """Two convolutions of 3x3."""

    def _chain(
        self, inputs: int, width: int, outputs: int, stride: int, groups: int, dilation: int
    ) -> list[nn.Conv2d]:
        if (width, groups, dilation) != (outputs, 1, 1):
            raise ct.ArgumentError("BasicBlock: only a Bottleneck has groups, a width or dilation")
        return [_convolution(inputs, outputs, 3, stride), _convolution(outputs, outputs, 3)]


class Bottleneck(_Block):
    """A convolution of 3x3 on few channels, between two of 1x1."""

    expansion = 4

    def _chain(
        self, inputs: int, width: int, outputs: int, stride: int, groups: int, dilation: int
    ) -> list[nn.Conv2d]:
        middle = _convolution(width, width, 3, stride, groups, dilation)
        return [_convolution(inputs, width, 1), middle, _convolution(width, outputs, 1)]

    def _change(self, x: Tensor) -> Any:
        return self.bn3(self.conv3(self.relu(super()._change(x))))


class ResNet(nn.Module):
    """A stem, four stages with ``layers`` blocks each, and a linear classifier.

    ``zero_init_residual`` starts each block as the identity. ``replace_stride_with_dilation`` says
    which of the last three stages keep the image's size.
    """

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: _Norm | None = None,
    ) -> None:
        super().__init__()
        norm, dilates = norm_layer or nn.BatchNorm2d, replace_stride_with_dilation or [False] * 3
        if (len(layers), len(dilates)) != (4, 3):
            raise ct.ArgumentError("ResNet: it takes 4 layers, and 3 replace_stride_with_dilation")
        self.conv1, self.bn1 = _convolution(3, 64, 7, 2), norm(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        channels, dilation = 64, 1
        for stage, count in enumerate(layers):
            planes, blocks = 64 << stage, nn.Sequential()
            is_dilated, outputs = stage > 0 and dilates[stage - 1], planes * block.expansion
            for position in range(count):
                stride = 2 if stage > 0 and position == 0 and not is_dilated else 1
                shortcut = None
                if (stride, channels) != (1, outputs):
                    shortcut = nn.Sequential(
                        _convolution(channels, outputs, 1, stride), norm(outputs)
                    )
                settings = stride, shortcut, groups, width_per_group, dilation, norm
                blocks.append(block(channels, planes, *settings))
                channels, dilation = outputs, dilation * (2 if is_dilated and position == 0 else 1)
            self.add_module(f"layer{stage + 1}", blocks)
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(channels, num_classes)
        self._initialize(zero_init_residual)

    def _initialize(self, zero_init_residual: bool) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, _Block):
                nn.init.zeros_(
                    (module.bn3 if isinstance(module, Bottleneck) else module.bn2).weight
                )

    def forward(self, x: Tensor) -> Any:
        stem = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        features = self.layer4(self.layer3(self.layer2(self.layer1(stem))))
        return self.fc(self.avgpool(features).flatten(1))


def _builder(name: str, block: type, layers: Sequence[int], **shape: Any) -> Callable[..., ResNet]:
    def build(
        *, weights: object = None, pretrained: bool = False, progress: bool = True, **options: Any
    ) -> ResNet:
        """A ``ResNet`` with new weights. The other options are that class's."""
        if weights or pretrained:
            raise NotImplementedError(
                f"{name}: Cotan lacks weights= and pretrained=; use load_state_dict on a checkpoint"
            )
        return ResNet(block, layers, **(options | shape))

    build.__name__ = build.__qualname__ = name
    return build


resnet18 = _builder("resnet18", BasicBlock, (2, 2, 2, 2))
resnet34 = _builder("resnet34", BasicBlock, (3, 4, 6, 3))
resnet50 = _builder("resnet50", Bottleneck, (3, 4, 6, 3))
resnet101 = _builder("resnet101", Bottleneck, (3, 4, 23, 3))
resnet152 = _builder("resnet152", Bottleneck, (3, 8, 36, 3))
resnext50_32x4d = _builder(
    "resnext50_32x4d", Bottleneck, (3, 4, 6, 3), groups=32, width_per_group=4
)
wide_resnet50_2 = _builder("wide_resnet50_2", Bottleneck, (3, 4, 6, 3), width_per_group=128)
