"""Fine-tunes a ResNet-18 that was trained on ImageNet, on Fashion-MNIST.

It needs `pip install huggingface_hub`. With --output, Ctrl-C saves the run, and the same command
goes on with it.
"""

import argparse
import math
import sys
from pathlib import Path

import cotan as ct
import cotan.nn.functional as F
from cotan import nn
from dataset import CLASSES, DatasetError, read_dataset

WEIGHTS = "timm/resnet18.a1_in1k"
BATCH = 64
SIDE = 64  # of the enlarged images
LEARNING_RATE = 0.002
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                [convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)]
            )

    def forward(self, x: ct.Tensor) -> ct.Tensor:
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """He and others (2016), with the names that the published weights have."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(3, 64, 7, stride=2), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, stride=2), Block(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: ct.Tensor) -> ct.Tensor:
        x = F.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


class AsPhotographs(nn.Module):
    """From small grey uint8 images to what the network has seen."""

    def forward(self, images: ct.Tensor) -> ct.Tensor:
        mean, std = ct.tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
        return (F.interpolate(images / 255, SIDE, mode="bilinear") - mean) / std


def fetch_weights() -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(WEIGHTS, "model.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has the data set's four files")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--images", type=int, help="use only so many of each part")
    parser.add_argument("--output", type=Path, help="a folder for the checkpoint and the weights")
    args = parser.parse_args()
    if args.epochs < 1 or (args.images is not None and args.images < 1):
        parser.error("--epochs and --images must be at least 1")
    try:
        train, test = (
            [column[: args.images] for column in read_dataset(args.folder, part)]
            for part in ("train", "t10k")
        )
    except DatasetError as error:
        sys.exit(f"error: {error}")

    ct.manual_seed(1)
    resnet = ResNet18()
    resnet.load_state_dict(ct.load(fetch_weights()))
    resnet.fc = nn.Linear(512, CLASSES)

    optimizer = ct.optim.AdamW(resnet.parameters())
    steps = args.epochs * math.ceil(len(train[0]) / BATCH)
    net = nn.Sequential(AsPhotographs(), resnet)
    history = ct.Model(net, F.cross_entropy, optimizer, metrics=["accuracy"]).fit(
        train,
        args.epochs,
        batch_size=BATCH,
        validation=test,
        scheduler=ct.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, steps),
        checkpoint=args.output and args.output / "checkpoint.safetensors",
        resume=args.output is not None,
    )
    if args.output:
        ct.save(resnet.state_dict(), args.output / "resnet18.safetensors")
    print(f"test accuracy {history['val_accuracy'][-1]:.1%}")


if __name__ == "__main__":
    main()
