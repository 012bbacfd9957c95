"""The package's Python on a device that is not the default, against the same code on the CPU.

A helper tensor that is made in the wrong place fails here, and not under a default device.
"""

import copy

import pytest
from distribution_table import TABLE

import cotan as ct
import cotan.nn.functional as F
from cotan import distributions, nn
from cotan._nested import leaves
from cotan.nn.utils import parametrizations, rnn
from cotan.testing import assert_close
from cotan.utils.data import DataLoader, TensorDataset

pytestmark = pytest.mark.usual_devices("toy")


def agree(device, compute, tolerance=2e-5):
    """`compute` takes a device, and gives tensors. They draw the same random numbers."""
    results = []
    for where in (ct.device("cpu"), device):
        ct.manual_seed(0)
        results.append(compute(where))
    expected, found = (leaves(result, ct.Tensor) for result in results)
    assert found and {x.device for x in found} == {device}
    assert_close(
        found, expected, rtol=tolerance, atol=tolerance, equal_nan=True, check_device=False
    )


def packed(layer, x):
    output, _ = layer(rnn.pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False))
    return rnn.pad_packed_sequence(output)[0]


def transforms():
    pytest.importorskip("PIL", exc_type=ImportError)
    return ct.vision.transforms


def ctc(layer, x):
    return layer(x.log_softmax(-1), ct.tensor([[1, 2], [3, 1]]), (6, 5), ct.tensor([2, 1]))


LAYERS = {
    "conv": (lambda: nn.Conv2d(2, 3, 3, padding=1, padding_mode="circular"), (2, 2, 4, 4)),
    "transposed": (lambda: nn.ConvTranspose1d(2, 3, 3, 2), (2, 2, 4)),
    "batch norm": (lambda: nn.BatchNorm1d(3, momentum=None), (4, 3)),
    "instance norm": (lambda: nn.InstanceNorm1d(3, track_running_stats=True), (2, 3, 4)),
    "response norm": (lambda: nn.LocalResponseNorm(2), (2, 3, 4)),
    "lazy": (lambda: nn.LazyLinear(2), (2, 3)),
    "dropout": (lambda: nn.Sequential(nn.Dropout(), nn.Dropout1d(), nn.AlphaDropout()), (2, 3, 4)),
    "rrelu": (nn.RReLU, (2, 3)),
    "fractional pool": (lambda: nn.FractionalMaxPool2d(2, 3), (1, 2, 5, 5)),
    "upsample": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), (1, 2, 3, 3)),
    "gru": (lambda: nn.GRU(3, 2, 2, bidirectional=True), (4, 2, 3)),
    "lstm cell": (lambda: nn.LSTMCell(3, 2), (2, 3)),
    "packed": (lambda: nn.LSTM(2, 3), (4, 3, 2), packed),
    "encoder": (lambda: nn.TransformerEncoderLayer(4, 2, 8), (3, 2, 4)),
    "attention": (
        lambda: nn.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True),
        (3, 2, 4),
        lambda layer, x: layer(x, x, x, x[..., 0].T > 1),
    ),
    "causal": (
        nn.Identity,
        (1, 2, 3, 4),
        lambda _, x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    ),
    "bag": (lambda: nn.EmbeddingBag(3, 2), (2, 4), lambda layer, x: layer((x > 0).long())),
    "gumbel": (nn.Identity, (2, 3), lambda _, x: F.gumbel_softmax(x, hard=True)),
    "ctc": (nn.CTCLoss, (6, 2, 4), ctc),
    "spectral norm": (lambda: parametrizations.spectral_norm(nn.Linear(3, 2)), (2, 3)),
    "orthogonal": (lambda: parametrizations.orthogonal(nn.Linear(3, 2)), (2, 3)),
    "normalize": (lambda: transforms().Normalize([0, 1], [2, 3]), (2, 4, 4)),
    "blur": (lambda: transforms().GaussianBlur(3), (2, 4, 4)),
    "rotate": (lambda: transforms().RandomRotation(30, 2, fill=1), (2, 4, 4)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(device, name):
    make, shape, call = (*LAYERS[name], lambda layer, x: layer(x))[:3]

    def compute(where):
        layer, x = make().to(where), ct.randn(shape, device=where, requires_grad=True)
        output = leaves(call(layer, x), ct.Tensor)
        (output[0] * ct.randn_like(output[0])).sum().backward()
        return output, x.grad, [param.grad for param in layer.parameters()], list(layer.buffers())

    agree(device, compute)


@pytest.mark.parametrize("fill", ["orthogonal_", "eye_", "trunc_normal_", "kaiming_uniform_"])
def test_an_initializer(device, fill):
    agree(device, lambda where: getattr(nn.init, fill)(ct.empty(3, 4, device=where)))


def bend(x):
    return (x * x.flip(-1)).tanh()


FUNCTIONS = {
    "jacobian": lambda x: ct.autograd.functional.jacobian(bend, x),
    "hessian": ct.func.hessian(lambda x: bend(x).sum()),
    "jvp": lambda x: ct.autograd.functional.jvp(bend, x, x),
    "vmap": ct.vmap(bend),
    "cotangent": lambda x: ct.grad(bend)(x, cotangent=2),
    "gradcheck": lambda x: x * ct.autograd.gradcheck(bend, x.double().requires_grad_()),
    "histogram": lambda x: ct.histogram(x, 3),
    "sparse": lambda x: ct.sparse_coo_tensor([[0, 1], [2, 0]], x[0, :2], (2, 3)).to_dense(),
    "random_": lambda x: x.clone().random_(5),
    "apply_": lambda x: x.clone().apply_(abs),
    "resize_": lambda x: x.clone().resize_(7)[:6],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function(device, name):
    agree(device, lambda where: FUNCTIONS[name](ct.randn(2, 3).to(where)))


@pytest.mark.parametrize("name", TABLE)
def test_a_distribution(device, name):
    def compute(where):
        x, p = (each.to(where, ct.float64) for each in (ct.randn(2, 3), ct.tensor([0.2, 0.5, 0.7])))
        made = TABLE[name](distributions, x, p)
        draws = made.sample([2])
        return draws, made.log_prob(draws), made.has_enumerate_support and made.enumerate_support()

    agree(device, compute, 1e-9)


def problem(where):
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)).to(where)
    return net, ct.randn(8, 3), ct.randint(2, (8,))


def take_step(net, optimizer, x, labels):
    def closure():
        optimizer.zero_grad()
        where = net[0].weight.device
        loss = F.cross_entropy(net(x.to(where)), labels.to(where))
        loss.backward()
        return loss

    optimizer.step(closure)


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW", "Adamax", "Adagrad", "RMSprop", "LBFGS"])
def test_an_optimizer_goes_on_from_state_saved_elsewhere(device, kind):
    options = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(kind, {})

    def compute(where):
        net, *batch = problem("cpu")
        first = getattr(ct.optim, kind)(net.parameters(), lr=0.1, **options)
        take_step(net, first, *batch)
        net = copy.deepcopy(net).to(where)
        second = getattr(ct.optim, kind)(net.parameters(), lr=0.1, **options)
        second.load_state_dict(first.state_dict())
        take_step(net, second, *batch)
        return list(net.parameters())

    agree(device, compute)


@pytest.mark.parametrize("kind", ["Adagrad", "Adam"])
def test_an_optimizer_may_be_made_before_its_module_moves(device, kind):
    def compute(where):
        net, *batch = problem("cpu")
        optimizer = getattr(ct.optim, kind)(net.parameters(), lr=0.1)
        take_step(net, optimizer, *batch)
        take_step(net.to(where), optimizer, *batch)
        return list(net.parameters()), optimizer.state_dict()["state"]

    agree(device, compute)


@pytest.mark.parametrize("compile", [False, True])
def test_fit_takes_the_data_to_the_network(device, compile, tmp_path):
    pytest.importorskip("tqdm", exc_type=ImportError)

    def compute(where):
        net, x, labels = problem(where)
        optimizer = ct.optim.AdamW(net.parameters(), 0.1)
        model = ct.Model(net, F.cross_entropy, optimizer, metrics="accuracy", compile=compile)
        settings = {"batch_size": 4, "clip_grad_norm": 1, "progress": False}
        path = tmp_path / where.type
        model.fit((x.numpy(), labels), 1, checkpoint=path, **settings)
        model.fit((x.numpy(), labels), 2, checkpoint=path, resume=True, **settings)
        return model.predict(x), ct.tensor([*model.evaluate((x, labels)).values()], device=where)

    agree(device, compute)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_works_beside_a_device(device, workers):
    rows = ct.arange(6)
    with device:
        assert ct.ones(1).device == device
        loader = DataLoader(TensorDataset(rows), 4, True, num_workers=workers, pin_memory=True)
        batches = [batch.to(device, non_blocking=True) for (batch,) in loader]
    assert sorted(ct.cat(batches).tolist()) == rows.tolist()


def test_a_loader_takes_rows_where_they_are(device):
    def compute(where):
        return list(DataLoader(TensorDataset(ct.randn(6, 2, device=where)), 4, shuffle=True))

    agree(device, compute)


def test_autocast_is_for_the_kind_that_it_names(device, mode):
    here, there = ct.ones(2, 2), ct.ones(2, 2, device=device)
    product = mode(lambda x: x @ x)
    for kind, wanted in (("cpu", (ct.bfloat16, ct.float32)), (device.type, (ct.float32, ct.half))):
        with ct.autocast(kind):
            assert (product(here).dtype, product(there).dtype) == wanted
            assert ct.is_autocast_enabled(device.type) == (kind != "cpu")
    assert product(there).dtype is ct.float32


def test_a_scaler_skips_a_step_that_overflows(device, mode):
    weight = ct.ones(2, device=device, requires_grad=True)
    optimizer, scaler = ct.optim.SGD([weight], lr=1), ct.GradScaler(device.type, 2.0**16)

    @mode
    def step(x):
        optimizer.zero_grad()
        with ct.autocast(device.type):
            loss = (weight @ x).float()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    seen = []
    for _ in range(2):  # float16 cannot hold 65536
        step(ct.full((2,), 0.25, device=device))
        seen.append((weight.tolist(), scaler.get_scale()))
    assert seen == [([1, 1], 2.0**15), ([0.75, 0.75], 2.0**15)]


def test_a_generator_for_a_device_draws_what_the_cpus_does(device):
    generator = ct.Generator(device).manual_seed(5)
    draws = ct.rand(5, generator=generator, device=device)
    assert generator.device == device
    assert draws.tolist() == ct.rand(5, generator=ct.Generator().manual_seed(5)).tolist()
