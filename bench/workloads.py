"""The rows for Cotan and PyTorch, which run the same code. `fw` is the framework's module."""

import operator
from functools import partial
from itertools import pairwise

import problems as p
import sizes
from problems import Workload


def dense_layers(nn, widths, activation):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


# ---- Each training row gives a model, and its loss as a function of the batch. ----


def tiny(fw, size):
    model = dense_layers(fw.nn, size.widths, fw.nn.ReLU)
    return model, lambda x, y: fw.nn.functional.l1_loss(model(x), y)


def loop(fw, size):
    linear = fw.nn.Linear(*size.widths)

    def advance(h, t):  # a function of its own, so that torch.compile can take at least this
        dt = p.LOOP_DT + p.LOOP_DT_SWING * fw.tanh(h.mean())
        return h + dt * fw.tanh(linear(h)), t + dt

    def loss(h):
        t = fw.zeros((), device=h.device)
        while t < 1:
            h, t = advance(h, t)
        return h.square().mean()

    return linear, loss


def pinn(fw, size):
    model = dense_layers(fw.nn, size.widths, fw.nn.Tanh)

    def loss(points):
        x = points.detach().requires_grad_()
        u = model(x)
        (slope,) = fw.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = fw.autograd.grad(slope.sum(), x, create_graph=True)
        return (curvature + u).square().mean()

    return model, loss


def mlp(fw, size):
    model = dense_layers(fw.nn, size.widths, fw.nn.ReLU)
    return model, lambda x, y: fw.nn.functional.cross_entropy(model(x), y)


def cnn(fw, size):
    nn = fw.nn
    layers = []
    for inputs, outputs in pairwise(size.channels):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), dense_layers(nn, size.widths, nn.ReLU))
    return model, lambda x, y: nn.functional.cross_entropy(model(x), y)


def resnet(fw, size):
    nn = fw.nn

    def normalized(inputs, outputs, taps, stride=1):
        convolution = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = 1 if inputs == outputs else 2
            self.first = normalized(inputs, outputs, 3, stride)
            self.second = normalized(outputs, outputs, 3)
            self.shortcut = normalized(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x):
            return fw.relu(self.second(fw.relu(self.first(x))) + self.shortcut(x))

    layers = [normalized(3, size.stages[0], 3), nn.ReLU()]
    for inputs, outputs in pairwise((size.stages[0], *size.stages)):
        layers += [Block(inputs, outputs), Block(outputs, outputs)]
    head = nn.Linear(size.stages[-1], size.classes)
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    return model, lambda x, y: nn.functional.cross_entropy(model(x), y)


def next_token_loss(fw, model):
    return lambda x, y: fw.nn.functional.cross_entropy(model(x).flatten(0, 1), y.flatten())


def lstm(fw, size):
    nn = fw.nn

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = nn.Embedding(size.vocabulary, size.width)
            self.layers = nn.LSTM(size.width, size.width, size.layers)
            self.head = nn.Linear(size.width, size.vocabulary)

        def forward(self, tokens):
            return self.head(self.layers(self.tokens(tokens))[0])

    model = Recurrent()
    return model, next_token_loss(fw, model)


def gpt(fw, size):
    nn, width = fw.nn, size.width

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1 = nn.LayerNorm(width)
            self.qkv = nn.Linear(width, 3 * width)
            self.project = nn.Linear(width, width)
            self.norm2 = nn.LayerNorm(width)
            self.mlp = dense_layers(nn, (width, 4 * width, width), nn.GELU)

        def forward(self, x):
            batch, context, _ = x.shape
            q, k, v = (
                part.view(batch, context, size.heads, -1).transpose(1, 2)
                for part in self.qkv(self.norm1(x)).split(width, dim=2)
            )
            attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.project(attended.transpose(1, 2).reshape(x.shape))
            return x + self.mlp(self.norm2(x))

    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = nn.Embedding(size.vocabulary, width)
            self.positions = nn.Embedding(size.context, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(size.layers)))
            self.norm = nn.LayerNorm(width)
            self.head = nn.Linear(width, size.vocabulary)

        def forward(self, tokens):
            places = fw.arange(tokens.shape[1], device=tokens.device)
            x = self.tokens(tokens) + self.positions(places)
            return self.head(self.norm(self.blocks(x)))

    model = Transformer()
    return model, next_token_loss(fw, model)


MODELS = {model.__name__: model for model in (tiny, loop, pinn, mlp, cnn, gpt, resnet, lstm)}
MODELS["gpt_large"] = gpt


def training_step(fw, accelerate, row, device):
    model, loss_of = MODELS[sizes.kind_of(row)](fw, sizes.MODELS[row])
    model.to(device)
    weights = {
        name: fw.tensor(p.initial_value(name, tuple(value.shape)), device=device)
        for name, value in model.named_parameters()
    }
    rewind = partial(model.load_state_dict, weights, strict=False)
    rewind()
    batch = [fw.tensor(array, device=device) for array in p.batch(row)]
    if row == "tiny":
        optimizer = fw.optim.Adamax(model.parameters(), p.LEARNING_RATE)
    else:
        optimizer = fw.optim.AdamW(model.parameters(), p.LEARNING_RATE, fused=True)
    update = optimizer.step

    def step(*batch):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        update()
        return loss

    if accelerate and fw.__name__ == "cotan":
        step = accelerate(step)
    elif accelerate:  # torch.compile takes a step in pieces, and has no fused Adamax to beat
        loss_of = accelerate(loss_of)
        update = fw.compile(update) if row == "tiny" else update
    spare_bytes = sizes.FLOAT_BYTES * sum(weight.numel() for weight in weights.values())
    return Workload(lambda: step(*batch).item(), rewind=rewind, spare_bytes=spare_bytes)


# ---- The other rows ----


def to_numpy(tensor):
    return tensor.detach().cpu().numpy()


def single_op(fw, accelerate, row):
    op = {
        "add": operator.add,
        "logsumexp": lambda x: fw.logsumexp(x, dim=1),
        "normalize_rows": lambda x: fw.nn.functional.normalize(x, dim=1),
        "normalize_4d": lambda x: fw.nn.functional.normalize(x, dim=2),
    }[sizes.kind_of(row)]
    return Workload(partial(accelerate(op), *map(fw.tensor, p.operands(row))), to_numpy)


def many_parameters(fw):
    params = [fw.nn.Parameter(fw.tensor(array)) for array in p.many_tensors("param")]
    for param, grad in zip(params, p.many_tensors("grad")):
        param.grad = fw.tensor(grad)
    return params


def adamax(fw, accelerate):
    params = many_parameters(fw)
    optimizer = fw.optim.Adamax(params, p.LEARNING_RATE)
    return Workload(accelerate(optimizer.step), lambda _: to_numpy(params[-1]))


def grad_norm(fw, accelerate):
    params = many_parameters(fw)
    if fw.__name__ == "cotan":
        norms = partial(fw.grad_norm, fw.nn.ParameterList(params), digits=None)
        return Workload(norms, operator.itemgetter("grad_2.0_norm_total"))
    grads = [param.grad for param in params]
    return Workload(partial(accelerate(fw.nn.utils.get_total_norm), grads), to_numpy)


def as_is(function):
    return function


def make(fw, row, accelerate, device):
    """`accelerate` is the contestant's compiler, or None. Only the steps heed `device`."""
    if row in sizes.MODELS:
        return training_step(fw, accelerate, row, device)
    accelerate = accelerate or as_is
    if row.startswith("matmul"):
        return Workload(partial(operator.matmul, *p.matmul_operands(row, fw.tensor)), to_numpy)
    if row == "adamax":
        return adamax(fw, accelerate)
    if row == "grad_norm":
        return grad_norm(fw, accelerate)
    return single_op(fw, accelerate, row)
