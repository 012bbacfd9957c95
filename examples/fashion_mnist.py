"""Trains a small convolutional network on Fashion-MNIST, with Adamax: fashion_mnist.c in Python."""

import argparse
import sys
import time
from pathlib import Path

import cotan as ct
from cotan import nn
from dataset import CLASSES, DatasetError, read_dataset

BATCH = 64
TEST_BATCH = 250
LEARNING_RATE = 0.004
PIXEL_MEAN, PIXEL_STD = 73.0, 90.0  # of the training images


class Network(nn.Module):
    """From uint8 images to one score per class."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 32, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(32, 64, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(64 * 7 * 7, 128),
            nn.ReLU(),
            nn.Linear(128, CLASSES),
        )

    def forward(self, images: ct.Tensor) -> ct.Tensor:
        return self.layers((images - PIXEL_MEAN) / PIXEL_STD)


def train(network: Network, images: ct.Tensor, labels: ct.Tensor, epochs: int) -> None:
    optimizer = ct.optim.Adamax(network.parameters())
    count = len(labels)
    # A terminal gets one line per epoch, which is rewritten often. A log gets a few.
    terminal = sys.stdout.isatty()
    steps_per_report = 10 if terminal else 200

    @ct.compile
    def learn(batch: ct.Tensor) -> ct.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(images[batch]), labels[batch])
        loss.backward()
        optimizer.step()
        return loss

    for epoch in range(epochs):
        start, seen, loss_sum = time.perf_counter(), 0, 0.0
        for step, batch in enumerate(ct.randperm(count).split(BATCH), start=1):
            # The learning rate falls in a straight line, to reach 0 at the end of the last epoch.
            done = (epoch + seen / count) / epochs
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - done)

            loss_sum += learn(batch).item()
            seen += len(batch)
            if step % steps_per_report == 0 or seen == count:
                norm = ct.grad_norm(network)["grad_2.0_norm_total"]
                rate = seen / (time.perf_counter() - start)
                print(
                    f"epoch {epoch + 1}/{epochs} {100 * seen // count:3}%  "
                    f"loss {loss_sum / step:.4f}  gradient norm {norm:6.3f}  {rate:6.0f} samples/s",
                    end="\r" if terminal and seen < count else "\n",
                    flush=True,
                )


def accuracy(network: Network, images: ct.Tensor, labels: ct.Tensor) -> float:
    with ct.no_grad():
        guesses = ct.cat([network(batch).argmax(1) for batch in images.split(TEST_BATCH)])
    return (guesses == labels).sum().item() / len(labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has the data set's four files")
    parser.add_argument("epochs", type=int, nargs="?", default=3)
    parser.add_argument("device", nargs="?", default="cpu", help="such as cuda or opencl")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error("epochs must be at least 1")

    try:
        train_images, train_labels = read_dataset(args.folder, "train")
        test_images, test_labels = read_dataset(args.folder, "t10k")
    except DatasetError as error:
        sys.exit(f"error: {error}")
    try:
        ct.set_default_device(args.device)
    except RuntimeError as error:
        sys.exit(f"error: {error}")
    device = ct.get_default_device()
    place = f"threads: {ct.get_num_threads()}" if device.type == "cpu" else device
    print(
        f"Cotan {ct.__version__} ({place}), "
        f"{len(train_labels)} training and {len(test_labels)} test images"
    )

    ct.manual_seed(1)
    network = Network()
    train(network, train_images.to(device), train_labels.to(device), args.epochs)
    share = accuracy(network, test_images.to(device), test_labels.to(device))
    print(f"test accuracy {share:.1%}")


if __name__ == "__main__":
    main()
