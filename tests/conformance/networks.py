"""Small training problems, each written once for either library.

A problem takes the library, and returns a network, its optimizer's maker, its loss as a function of
a batch, and a maker of batches as NumPy arrays.
"""

import math

VOCABULARY, CONTEXT = 23, 12


def tokens(random):
    """Sequences that count upwards by some step, so that there is something to learn."""
    start, step = random.integers(0, VOCABULARY, (5, 1)), random.integers(1, 3, (5, 1))
    text = (start + step * range(CONTEXT + 1)) % VOCABULARY
    return text[:, :-1], text[:, 1:]


def gpt(lib):
    nn, F = lib.nn, lib.nn.functional
    width, heads = 24, 3

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.mlp = nn.Sequential(nn.Linear(width, 50), nn.GELU(), nn.Linear(50, width))

        def forward(self, x):
            parts = self.qkv(self.norms[0](x)).split(width, dim=2)
            q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).flatten(2))
            return x + self.mlp(self.norms[1](x))

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(VOCABULARY, width), nn.Embedding(CONTEXT, width)
            self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(width))
            self.head = nn.Linear(width, VOCABULARY, bias=False)
            self.head.weight = self.words.weight

        def forward(self, words):
            return self.head(self.blocks(self.words(words) + self.places(lib.arange(CONTEXT))))

    net = GPT()

    def loss(words, following):
        return F.cross_entropy(net(words).flatten(0, 1), following.flatten())

    return net, lambda: lib.optim.AdamW(net.parameters(), 3e-3), loss, tokens


def llama(lib):
    nn, F = lib.nn, lib.nn.functional
    width, head = 24, 6

    def rotated(x):
        rates = 100 ** -lib.arange(0, 1, 2 / head, dtype=x.dtype)
        angles = lib.outer(lib.arange(CONTEXT, dtype=x.dtype), rates).repeat(1, 2)
        first, second = x.chunk(2, -1)
        return x * angles.cos() + lib.cat([-second, first], -1) * angles.sin()

    class Llama(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.norm = nn.Embedding(VOCABULARY, width), nn.RMSNorm(width, 1e-6)
            self.q, self.kv = nn.Linear(width, width, False), nn.Linear(width, width, False)
            self.up, self.head = nn.Linear(width, 64, False), nn.Linear(32, VOCABULARY)

        def forward(self, words):
            x = self.norm(self.words(words))
            q = self.q(x).unflatten(2, (-1, head)).transpose(1, 2)
            k, v = self.kv(x).unflatten(2, (-1, head)).transpose(1, 2).chunk(2, 1)
            k, v = rotated(k).repeat_interleave(2, 1), v.repeat_interleave(2, 1)
            scores = lib.einsum("bhqd,bhkd->bhqk", rotated(q), k) / math.sqrt(head)
            scores = scores + lib.full((CONTEXT, CONTEXT), -math.inf, dtype=x.dtype).triu(1)
            x = x + lib.einsum("bhqk,bhkd->bqhd", scores.softmax(-1), v).flatten(2)
            gate, value = self.up(x).chunk(2, -1)
            return self.head(F.silu(gate) * value)

    net = Llama()

    def loss(words, following):
        return F.cross_entropy(net(words).mT, following, label_smoothing=0.1)

    return net, lambda: lib.optim.Adam(net.parameters(), 1e-2), loss, tokens


def resnet(lib):
    nn, F = lib.nn, lib.nn.functional

    def normed(inputs, outputs, size, stride=1):
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs, stride):
            super().__init__()
            self.first, self.second = (
                normed(inputs, outputs, 3, stride),
                normed(outputs, outputs, 3),
            )
            self.shortcut = normed(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x):
            out = self.second(F.relu(self.first(x), inplace=True))
            out += self.shortcut(x)
            return F.relu(out)

    stem = normed(3, 6, 3), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(10, 4)
    net = nn.Sequential(*stem, Block(6, 6, 1), Block(6, 10, 2), *head)

    def batch(random):
        labels = random.integers(0, 4, 7)
        return random.normal(size=(7, 3, 13, 13)) + labels.reshape(7, 1, 1, 1) / 2, labels

    def optimizer():
        return lib.optim.SGD(net.parameters(), 0.02, 0.9, weight_decay=1e-3, nesterov=True)

    return net, optimizer, lambda x, labels: F.cross_entropy(net(x), labels), batch


def lstm(lib):
    nn, F = lib.nn, lib.nn.functional
    net = nn.ModuleList([nn.Embedding(VOCABULARY, 9), nn.LSTM(9, 17, 2), nn.Linear(17, VOCABULARY)])

    def loss(words, following):
        states, _ = net[1](net[0](words.T))
        return F.nll_loss(net[2](states).log_softmax(-1).flatten(0, 1), following.T.flatten())

    return net, lambda: lib.optim.RMSprop(net.parameters(), 1e-2), loss, tokens


def critic(lib):
    """A GAN's critic with a gradient penalty, which takes second derivatives of its layers."""
    nn = lib.nn
    net = nn.Sequential(
        *(nn.ConvTranspose2d(2, 4, 4, 2, 1), nn.GroupNorm(2, 4), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(4, 6, 4, 2, 1, groups=2), nn.InstanceNorm2d(6, affine=True), nn.Mish()),
        *(nn.Flatten(), nn.Linear(150, 1)),
    )

    def loss(real, fake, share):
        between = lib.lerp(real, fake, share).requires_grad_()
        (slope,) = lib.autograd.grad(net(between).sum(), between, create_graph=True)
        penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
        return 20 + net(fake).mean() - net(real).mean() + 10 * penalty

    def batch(random):
        real, fake = random.normal(size=(2, 6, 2, 5, 5))
        return real + 1, fake, random.uniform(size=(6, 1, 1, 1))

    return net, lambda: lib.optim.Adadelta(net.parameters()), loss, batch


PROBLEMS = (gpt, llama, resnet, lstm, critic)
