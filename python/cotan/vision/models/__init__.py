"""Networks for images, with torchvision's names for their weights. None comes trained."""

from cotan.vision.models import resnet as resnet
from cotan.vision.models.resnet import *  # noqa: F403
