"""The objects in tests/stored: how each was made, and how it is put to use.

`python stored_objects.py FOLDER` writes the files of today's version. Those of a release are never
written again: a new class or version gets a new file.
"""

import collections
import copy
import math
import sys
from pathlib import Path

import distribution_table
import numpy as np

import cotan as ct
from cotan import nn
from cotan.nn.utils import parametrizations
from cotan.optim import lr_scheduler, swa_utils
from cotan.training import Callback, EarlyStopping


def wave(*shape):
    return (ct.arange(ct.Size(shape).numel()) * 1.7 + len(shape)).sin().reshape(shape)


def digest(value):
    """One number that depends on each element of some tensors, and on its place."""
    if isinstance(value, tuple | list):
        return sum(digest(part) * (1 + place) for place, part in enumerate(value))
    return (value.detach().flatten().double() * (wave(value.numel()) + 2)).sum().item()


# ---- Modules: a function that makes each, and its inputs ----

ROWS, OTHER, STEPS = wave(3, 4), wave(4, 3).t(), wave(3, 2, 4)
CLASSES, SIGNS = ct.tensor([1, 0, 3]), ct.tensor([1.0, -1, 1])
MODULES = {}


def add(names, inputs, *args, **kwargs):
    for name in names.split():
        MODULES[name] = (lambda kind=name: getattr(nn, kind)(*args, **kwargs)), inputs


add("ReLU SiLU SELU Mish RReLU ReLU6 Hardsigmoid Hardswish PReLU LogSigmoid Softsign", [ROWS])
add("Tanhshrink Sigmoid Tanh GLU Identity Hardtanh", [ROWS])
add("LeakyReLU ELU CELU Hardshrink Softshrink Softplus Dropout AlphaDropout", [ROWS], 0.3)
add("Softmax LogSoftmax Softmin Flatten", [STEPS], 0)
add("Threshold", [ROWS], 0.1, 2.0)
add("GELU", [ROWS], "tanh")
add("Unflatten", [ROWS], 1, (2, 2))
add("Softmax2d FeatureAlphaDropout", [STEPS])
add("Linear", [ROWS], 4, 2)
add("LazyLinear", [ROWS], 2)
add("Bilinear", [ROWS, OTHER], 4, 4, 2)
add("LayerNorm RMSNorm SyncBatchNorm", [ROWS], 4)
add("GroupNorm", [ROWS], 2, 4)
add("LocalResponseNorm ChannelShuffle", [STEPS], 2)
add("Embedding", [CLASSES], 4, 2, padding_idx=0)
add("EmbeddingBag", [CLASSES[None]], 4, 2, mode="sum")
add("RNN LSTM GRU", [STEPS], 4, 1, bidirectional=True)
add("RNNCell LSTMCell GRUCell", [ROWS], 4, 2)
add("MultiheadAttention", [STEPS] * 3, 4, 2)
add("TransformerEncoderLayer", [STEPS], 4, 2, 2)
add("TransformerDecoderLayer", [STEPS] * 2, 4, 2, 2, activation="gelu", norm_first=True)
add("Transformer", [STEPS] * 2, 4, 2, 1, 1, 2)
add("Upsample UpsamplingNearest2d UpsamplingBilinear2d", [STEPS[None]], scale_factor=2)
add("PixelShuffle", [wave(4, 2, 2)], 2)
add("PixelUnshuffle Unfold", [wave(1, 1, 2, 4)], 2)
add("Fold", [wave(1, 4, 2)], (2, 3), 2)
add("CosineSimilarity PairwiseDistance", [ROWS, OTHER])
add("L1Loss MSELoss SmoothL1Loss HuberLoss SoftMarginLoss PoissonNLLLoss", [ROWS, OTHER])
add("BCELoss BCEWithLogitsLoss MultiLabelSoftMarginLoss", [ROWS.sigmoid(), OTHER.sigmoid()])
add("KLDivLoss", [ROWS, OTHER.sigmoid()], reduction="sum")
add("NLLLoss CrossEntropyLoss MultiMarginLoss", [ROWS, CLASSES], weight=wave(4) + 2)
add("MultiLabelMarginLoss", [ROWS[0], ct.tensor([2, 0, -1, 0])])
add("GaussianNLLLoss TripletMarginLoss TripletMarginWithDistanceLoss", [ROWS, OTHER, ROWS.exp()])
add("CTCLoss", [STEPS.log_softmax(2), ct.tensor([[1], [3]]), (3, 3), (1, 1)])
add("MarginRankingLoss", [ROWS[:, 0], OTHER[:, 0], SIGNS], 0.2)
add("HingeEmbeddingLoss", [ROWS[:, 0], SIGNS], 0.2)
add("CosineEmbeddingLoss", [ROWS, OTHER, SIGNS], 0.2)
for axes in 1, 2, 3:
    images = wave(2, 2, *[4] * axes)
    for kinds, *settings in [
        ("Conv ConvTranspose", 2, 1, 2, 2, 1),
        ("LazyConv LazyConvTranspose", 1, 2),
        ("BatchNorm InstanceNorm MaxPool AvgPool AdaptiveAvgPool AdaptiveMaxPool", 2),
        ("LazyBatchNorm LazyInstanceNorm Dropout",),
        ("ZeroPad ReflectionPad ReplicationPad CircularPad", 1),
        ("ConstantPad LPPool", 2, 2),
    ]:
        add(" ".join(f"{kind}{axes}d" for kind in kinds.split()), [images], *settings)
    add(f"MaxUnpool{axes}d", [wave(*[1] * (axes + 2)), ct.ones([1] * (axes + 2)).long()], 2)
    if axes > 1:
        add(f"FractionalMaxPool{axes}d", [images], 2, 2)


class Hooked(nn.Identity):
    def double(self, module, args, output):
        return 2 * output


def with_a_hook():
    module = Hooked()
    module.register_forward_hook(module.double, always_call=True)
    return module


def in_containers():
    outer = nn.Sequential(nn.Linear(4, 2))
    outer[0].lists = nn.ModuleList([nn.ModuleDict({"a": nn.ParameterList([wave(2)])})])
    outer[0].named = nn.ParameterDict({"b": outer[0].weight})
    outer[0].register_buffer("passing", wave(1), persistent=False)
    return outer.eval()


for name, wrap in {
    "weight_norm": nn.utils.weight_norm,
    "spectral_norm": nn.utils.spectral_norm,
    "parametrized weight_norm": parametrizations.weight_norm,
    "parametrized spectral_norm": parametrizations.spectral_norm,
    "orthogonal": parametrizations.orthogonal,
    "DataParallel": nn.DataParallel,
    "AveragedModel": swa_utils.AveragedModel,
}.items():
    MODULES[name] = (lambda wrap=wrap: wrap(nn.Linear(4, 2))), [ROWS]
MODULES |= {"hook": (with_a_hook, [ROWS]), "containers": (in_containers, [ROWS])}


def call(name, module):
    ct.manual_seed(1)
    return digest([module(*MODULES[name][1]), *module.state_dict().values()])


# ---- Training: a weight, its optimizer, a scheduler and a scaler ----


def slowly(epoch):
    return 1 / (1 + epoch / 8)


OPTIMIZERS = {
    "SGD": {"momentum": 0.9},
    "Adam": {"amsgrad": True},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "LBFGS": {"max_iter": 2},
    **{name: {} for name in ("AdamW", "Adamax", "NAdam", "RAdam", "Adadelta", "Adagrad")},
}
SCHEDULERS = {
    "StepLR": lambda o: (3, 0.5),
    "MultiStepLR": lambda o: ([1, 3], 0.5),
    "ConstantLR": lambda o: (0.5, 3),
    "LinearLR": lambda o: (),
    "ExponentialLR": lambda o: (0.5,),
    "PolynomialLR": lambda o: (6, 2),
    "CosineAnnealingLR": lambda o: (6,),
    "CosineAnnealingWarmRestarts": lambda o: (3, 2),
    "CyclicLR": lambda o: (0.01, 0.1, 3),
    "OneCycleLR": lambda o: (0.1, 8),
    "LambdaLR": lambda o: (slowly,),
    "MultiplicativeLR": lambda o: (slowly,),
    "ReduceLROnPlateau": lambda o: ("max", 0.5, 2),
    "SequentialLR": lambda o: ([lr_scheduler.LinearLR(o), lr_scheduler.StepLR(o, 1)], [3]),
    "ChainedScheduler": None,
    "SWALR": None,
}
TRAININGS = [*OPTIMIZERS, *SCHEDULERS]


def training(name):
    weight = nn.Parameter(wave(3))
    kind = name if name in OPTIMIZERS else "SGD"
    optimizer = getattr(ct.optim, kind)([weight], lr=0.05, **OPTIMIZERS[kind])
    parts = {"optimizer": optimizer}
    if name == "ChainedScheduler":
        chain = [lr_scheduler.LinearLR(optimizer), lr_scheduler.StepLR(optimizer, 3)]
        parts["scheduler"] = lr_scheduler.ChainedScheduler(chain)
    elif name == "SWALR":
        parts["scheduler"] = swa_utils.SWALR(optimizer, 0.01, 6)
    elif name in SCHEDULERS:
        parts["scheduler"] = getattr(lr_scheduler, name)(optimizer, *SCHEDULERS[name](optimizer))
    elif name == "Adam":
        parts["scaler"] = ct.amp.GradScaler("cpu", init_scale=4.0, growth_interval=3)
    return weight, parts


def train(weight, parts, steps):
    optimizer, scheduler, scaler = map(parts.get, ("optimizer", "scheduler", "scaler"))

    def closure():
        optimizer.zero_grad()
        loss = (weight - 1).cosh().sum()
        (scaler.scale(loss) if scaler else loss).backward()
        return loss

    for _ in range(steps):
        if scaler:
            closure()
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step(closure)
        if scheduler:
            scheduler.step(*[-1.0] * isinstance(scheduler, lr_scheduler.ReduceLROnPlateau))
    return [*weight.tolist(), optimizer.param_groups[0]["lr"], scaler.get_scale() if scaler else 0]


# ---- Distributions ----


def transformed(kinds, x, p):
    chain = [kinds.TanhTransform(), kinds.AffineTransform(1.0, p), kinds.SoftplusTransform()]
    chain += [kinds.PowerTransform(p + 1), kinds.SigmoidTransform(), kinds.ExpTransform().inv]
    whole = kinds.IndependentTransform(kinds.ComposeTransform(chain), 1)
    return kinds.TransformedDistribution(kinds.Normal(x, p), [whole])


DISTRIBUTIONS = distribution_table.TABLE | {
    "transformed": transformed,
    "straight through": lambda kinds, x, p: kinds.OneHotCategoricalStraightThrough(p),
}


def distribution(name):
    return DISTRIBUTIONS[name](ct.distributions, wave(2, 3), wave(3).sigmoid())


# ---- Model.fit ----


class Stop(Callback):
    def on_step_end(self, run, logs):
        if run.step == 4:
            run.stop()


def fit(seed, *callbacks, **options):
    ct.manual_seed(seed)
    net = nn.Sequential(nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3), nn.Dropout(0.2))
    optimizer = ct.optim.AdamW(net.parameters(), lr=0.05)
    data = wave(12, 4), ct.arange(12) % 3
    model = ct.Model(net, nn.CrossEntropyLoss(), optimizer, metrics=["accuracy"], compile=False)
    history = model.fit(
        data,
        3,
        batch_size=4,
        validation=data,
        scheduler=lr_scheduler.StepLR(optimizer, 1, 0.5),
        callbacks=[EarlyStopping(restore_best=True), *callbacks],
        progress=False,
        **options,
    )
    return [*history["loss"], *history["val_loss"], digest(list(net.state_dict().values()))]


# ---- Values, flat weights, and a program with each form of argument and result ----

VALUES = [
    *({}, [], (), None, True, 2**80, -0.0, 0.1, math.inf, -math.inf, math.nan, 1 + 2j, ...),
    *("", "1e5", "NaN", "é\0\n\udc80", b"\0\xff", bytearray(b"a"), {3}, frozenset([(1, 2)])),
    {1: "a", "1": "b", None: 0, (1, 2.0): [], "ref": {"tensor": "x"}},
    collections.OrderedDict(b=1, a=2),
    collections.Counter([3, 3]),
    collections.defaultdict(list, a=[1]),
    collections.deque([1, 2], 5),
    *(range(1, 9, 2), slice(None, 3), ct.Size([2, 3]), ct.device("cuda:1"), ct.channels_last),
    *(
        ct.bfloat16,
        nn.Linear,
        ct.tanh,
        np.float32(0.1),
        np.bool_(True),
        np.str_(""),
        np.dtype(">u2"),
    ),
    *(np.arange(6).reshape(2, 3).T, np.array(1.5), np.zeros((0, 2)), np.array(["ab", "é"])),
    *(np.arange(3, dtype=">f4"), np.array([1j]), np.array([None, (1,)], object)),
    np.array(["2020-01-02"], "datetime64[D]"),
]
HOLDERS = [
    ct.tensor([[1, 5], [3, 2]]).max(1),
    ct.tensor([1.5], requires_grad=True),
    ct.sparse_coo_tensor([[0, 2]], [1.0, 2], [3]),
    ct.distributions.AbsTransform(),
    ct.distributions.SoftmaxTransform(),
]
DTYPES = [
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint8",
    "bool",
]
Pair = collections.namedtuple("Pair", "first second")


def with_forms(batch, pair, factor):
    total = sum(batch["parts"]) * batch.get("scale", factor) + pair.second
    return {"total": total, "rest": [(pair.first.sum().item(), "text"), None]}


def write(folder):
    weights = {name: ct.tensor([[0, 1, 100]]).to(getattr(ct, name)) for name in DTYPES}
    ct.save(weights, folder / "weights-v1.safetensors")

    ct.save({"plain": VALUES, "holders": HOLDERS}, folder / "values-v1.safetensors")

    def made_alike():
        ct.manual_seed(0)
        return {name: make() for name, (make, _) in MODULES.items()}

    modules, results = made_alike(), {name: call(name, each) for name, each in made_alike().items()}
    ct.save({"objects": modules, "results": results}, folder / "modules-v1.safetensors")

    runs, states = {name: training(name) for name in TRAININGS}, {}
    for name, (weight, parts) in runs.items():
        train(weight, parts, 2)
        states[name] = weight.detach(), {key: part.state_dict() for key, part in parts.items()}
    stored = copy.deepcopy({"objects": runs}) | {"states": copy.deepcopy(states)}
    stored["results"] = {name: train(*run, 3) for name, run in runs.items()}
    ct.save(stored, folder / "optimizers-v1.safetensors")

    made = {name: distribution(name) for name in DISTRIBUTIONS}
    samples = {name: each.sample() for name, each in made.items()}
    results = {name: digest(made[name].log_prob(sample)) for name, sample in samples.items()}
    stored = {"objects": made, "samples": samples, "results": results}
    ct.save(stored, folder / "distributions-v1.safetensors")

    fit(0, Stop(), checkpoint=folder / "fit-v1.safetensors")
    print("fit goes on to", fit(0))

    example = {"parts": [wave(2), wave(2)]}, Pair(wave(2), wave(2)), 3
    ct.compile(with_forms).save(folder / "forms-v1.safetensors", *example)


if __name__ == "__main__":
    import stored_objects  # so that the files do not name __main__

    stored_objects.write(Path(sys.argv[1]))
