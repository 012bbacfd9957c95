"""Data sets of (image, label). Their folders are laid out as torchvision's, to be shared."""

from cotan.vision.datasets.cifar import CIFAR10, CIFAR100
from cotan.vision.datasets.fakedata import FakeData
from cotan.vision.datasets.folder import DatasetFolder, ImageFolder
from cotan.vision.datasets.mnist import KMNIST, MNIST, FashionMNIST
from cotan.vision.datasets.vision import VisionDataset

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "KMNIST",
    "MNIST",
    "DatasetFolder",
    "FakeData",
    "FashionMNIST",
    "ImageFolder",
    "VisionDataset",
]
