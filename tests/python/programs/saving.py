"""What the tests of saved programs share."""

import io
import json
import zlib

import cotan as ct
from cotan import nn


def saved(function, *args, **kwargs):
    compiled = function if hasattr(function, "trace_count") else ct.compile(function)
    file = io.BytesIO()
    compiled.save(file, *args, **kwargs)
    return file.getvalue()


def loaded(content, device=None):
    return ct.load_program(io.BytesIO(content), device)


def round_trip(function, *args, **kwargs):
    return loaded(saved(function, *args, **kwargs))


def split(content):
    """The header and the data of a safetensors file."""
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def joined(header, data):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def text_of(content):
    return split(content)[0]["__metadata__"]["cotan.program"]


def with_text(content, text):
    """The file with another text, and the checksum that goes with it."""
    header, data = split(content)
    metadata = header["__metadata__"]
    of_data = metadata["cotan.program.checksums"].split()[1]
    metadata["cotan.program.checksums"] = f"{zlib.crc32(text.encode()):08x} {of_data}"
    metadata["cotan.program"] = text
    return joined(header, data)


def from_text(text):
    """A file for a program that has no state."""
    metadata = {"cotan.program.version": "1", "cotan.program.checksums": "- 00000000"}
    return with_text(joined({"__metadata__": metadata}, b""), text)


class Settling(nn.Module):
    """Repeats a layer as often as the data asks for, with dropout, and a head that it may skip."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 8)
        self.norm = nn.BatchNorm1d(8)
        self.again = nn.Linear(8, 8)
        self.dropout = nn.Dropout(0.25)
        self.head = nn.Linear(8, 1)
        self.extra = nn.Linear(8, 1)

    def forward(self, x):
        hidden, left = self.norm(self.first(x)), x[0, 0].abs() * 4
        while left > 0.3:
            hidden, left = self.dropout(ct.tanh(self.again(hidden))), left - 1
        return self.head(hidden) + self.extra(hidden) if x[0, 1] > 0 else self.head(hidden)


def training(kind=ct.optim.AdamW, device="cpu", **settings):
    ct.manual_seed(3)
    model = Settling().to(device)
    optimizer = kind(model.parameters(), **{"lr": 0.01, **settings})

    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return model, optimizer, step


def batch(number):
    """Eighths from -1 to 1, by a rule that the tests in C repeat."""
    x = [[((number * 7 + i * 5 + j * 11 + i * j) % 17 - 8) / 8 for j in range(4)] for i in range(6)]
    return ct.tensor(x), ct.tensor([[row[0] - row[2] / 2] for row in x])


def losses(step, numbers):
    return [step(*batch(number)).item() for number in numbers]
