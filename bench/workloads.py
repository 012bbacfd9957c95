"""The rows for Cotan and PyTorch, which run the same code. `fw` is the framework's module."""

import math
import operator
from functools import partial
from itertools import pairwise

import problems as p
from problems import Workload


def dense_layers(nn, widths, activation):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


# ---- Each training row gives a model, and its loss as a function of the batch. ----


def tiny(fw):
    model = dense_layers(fw.nn, p.TINY_WIDTHS, fw.nn.ReLU)
    return model, lambda x, y: fw.nn.functional.l1_loss(model(x), y)


def loop(fw):
    linear = fw.nn.Linear(p.LOOP_STATE[1], p.LOOP_STATE[1])

    def advance(h, t):  # a function of its own, so that torch.compile can take at least this
        dt = p.LOOP_DT + p.LOOP_DT_SWING * fw.tanh(h.mean())
        return h + dt * fw.tanh(linear(h)), t + dt

    def loss(h):
        t = fw.zeros(())
        while t < 1:
            h, t = advance(h, t)
        return h.square().mean()

    return linear, loss


def pinn(fw):
    model = dense_layers(fw.nn, p.PINN_WIDTHS, fw.nn.Tanh)

    def loss(points):
        x = points.detach().requires_grad_()
        u = model(x)
        (slope,) = fw.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = fw.autograd.grad(slope.sum(), x, create_graph=True)
        return (curvature + u).square().mean()

    return model, loss


def mlp(fw):
    model = dense_layers(fw.nn, p.MLP_WIDTHS, fw.nn.ReLU)
    return model, lambda x, y: fw.nn.functional.cross_entropy(model(x), y)


def cnn(fw):
    nn = fw.nn
    layers = []
    for inputs, outputs in pairwise(p.CNN_CHANNELS):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), dense_layers(nn, p.CNN_WIDTHS, nn.ReLU))
    return model, lambda x, y: nn.functional.cross_entropy(model(x), y)


def causal_attention(fw):
    if hasattr(fw.nn.functional, "scaled_dot_product_attention"):
        return partial(fw.nn.functional.scaled_dot_product_attention, is_causal=True)
    future = fw.ones(p.GPT_CONTEXT, p.GPT_CONTEXT).tril() == 0

    def attend(q, k, v):
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
        return scores.masked_fill(future, -math.inf).softmax(-1) @ v

    return attend


def gpt(fw):
    nn, width, attend = fw.nn, p.GPT_WIDTH, causal_attention(fw)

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
                part.view(batch, context, p.GPT_HEADS, -1).transpose(1, 2)
                for part in self.qkv(self.norm1(x)).split(width, dim=2)
            )
            x = x + self.project(attend(q, k, v).transpose(1, 2).reshape(x.shape))
            return x + self.mlp(self.norm2(x))

    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = nn.Embedding(p.GPT_VOCABULARY, width)
            self.positions = nn.Embedding(p.GPT_CONTEXT, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(p.GPT_LAYERS)))
            self.norm = nn.LayerNorm(width)
            self.head = nn.Linear(width, p.GPT_VOCABULARY)

        def forward(self, tokens):
            x = self.tokens(tokens) + self.positions(fw.arange(tokens.shape[1]))
            return self.head(self.norm(self.blocks(x)))

    model = Transformer()
    return model, lambda x, y: nn.functional.cross_entropy(model(x).flatten(0, 1), y.flatten())


MODELS = {model.__name__: model for model in (tiny, loop, pinn, mlp, cnn, gpt)}


def training_step(fw, compiled, row):
    model, loss_of = MODELS[row](fw)
    weights = {
        name: fw.tensor(p.initial_value(name, tuple(value.shape)))
        for name, value in model.state_dict().items()
    }
    model.load_state_dict(weights)
    batch = [fw.tensor(array) for array in p.batch(row)]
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

    if compiled and fw.__name__ == "cotan":
        step = fw.compile(step)
    elif compiled:  # torch.compile takes a step in pieces, and has no fused Adamax to beat
        loss_of = fw.compile(loss_of)
        update = fw.compile(update) if row == "tiny" else update
    return Workload(lambda: step(*batch).item(), rewind=partial(model.load_state_dict, weights))


# ---- The other rows ----


def to_numpy(tensor):
    return tensor.detach().numpy()


def single_op(fw, accelerate, row):
    op = {
        "add": operator.add,
        "logsumexp": lambda x: fw.logsumexp(x, dim=1),
        "normalize_rows": lambda x: fw.nn.functional.normalize(x, dim=1),
        "normalize_4d": lambda x: fw.nn.functional.normalize(x, dim=2),
    }[row]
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


def make(fw, row, compiled):
    accelerate = fw.compile if compiled else lambda function: function
    if row in MODELS:
        return training_step(fw, compiled, row)
    if row.startswith("matmul"):
        return Workload(partial(operator.matmul, *p.matmul_operands(row, fw.tensor)), to_numpy)
    if row == "adamax":
        return adamax(fw, accelerate)
    if row == "grad_norm":
        return grad_norm(fw, accelerate)
    return single_op(fw, accelerate, row)
