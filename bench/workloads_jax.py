"""The rows for JAX. A whole step is one jitted call, which is given its state's buffers to reuse.

Parameters have the names and starting values of workloads.py, in the layouts that JAX prefers.
"""

import math
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp

import problems as p
import sizes
from problems import Workload

# Every result is waited for at once, so handing the call to another thread would only cost time.
jax.config.update("jax_cpu_enable_async_dispatch", False)

BETA1, BETA2, EPS, WEIGHT_DECAY = 0.9, 0.999, 1e-8, 0.01


def layer(name, *shape):
    """A weight, with its axes from last input to output, and a bias."""
    weight = p.initial_value(f"{name}weight", shape)
    weight = weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T
    return weight, p.initial_value(f"{name}bias", shape[:1])


def dense_layers(widths, prefix=""):
    return [layer(f"{prefix}{2 * i}.", b, a) for i, (a, b) in enumerate(pairwise(widths))]


def linear(params, x):
    return x @ params[0] + params[1]


def dense(params, activation, x):
    for each in params[:-1]:
        x = activation(linear(each, x))
    return linear(params[-1], x)


def layer_norm(params, x):
    centered = x - x.mean(-1, keepdims=True)
    variance = jnp.square(centered).mean(-1, keepdims=True)
    return centered * jax.lax.rsqrt(variance + 1e-5) * params[0] + params[1]


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


# ---- Each training row gives its parameters, and a loss of them and the batch. ----


def tiny(size):
    def loss(params, x, y):
        return jnp.abs(dense(params, jax.nn.relu, x) - y).mean()

    return dense_layers(size.widths), loss


def loop(size):
    """JAX has no reverse mode through `while`, so this is a masked scan of the most trips."""
    most_trips = math.ceil(1 / (p.LOOP_DT - p.LOOP_DT_SWING))

    def loss(params, h):
        def advance(carried, _):
            h, t = carried
            dt = jnp.where(t < 1, p.LOOP_DT + p.LOOP_DT_SWING * jnp.tanh(h.mean()), 0)
            return (h + dt * jnp.tanh(linear(params, h)), t + dt), None

        (h, _), _ = jax.lax.scan(advance, (h, jnp.zeros(())), length=most_trips)
        return jnp.square(h).mean()

    return layer("", *size.widths), loss


def pinn(size):
    def loss(params, x):
        def with_slope(f):
            return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))

        (u, _), (_, curvature) = with_slope(with_slope(partial(dense, params, jnp.tanh)))(x)
        return jnp.square(curvature + u).mean()

    return dense_layers(size.widths), loss


def mlp(size):
    def loss(params, x, y):
        return cross_entropy(dense(params, jax.nn.relu, x), y)

    return dense_layers(size.widths), loss


def cnn(size):
    def loss(params, x, y):
        convs, head = params
        x = x.transpose(0, 2, 3, 1)
        for weight, bias in convs:
            x = jax.lax.conv_general_dilated(
                x, weight, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            batch, height, width, channels = x.shape
            windows = jax.nn.relu(x + bias).reshape(batch, height // 2, 2, width // 2, 2, channels)
            x = windows.max((2, 4))
        return cross_entropy(
            dense(head, jax.nn.relu, x.transpose(0, 3, 1, 2).reshape(len(x), -1)), y
        )

    convs = [layer(f"{3 * i}.", b, a, 3, 3) for i, (a, b) in enumerate(pairwise(size.channels))]
    return (convs, dense_layers(size.widths, f"{3 * len(convs) + 1}.")), loss


def gpt(size):
    width = size.width

    def attend(qkv):
        q, k, v = qkv.reshape(size.batch, size.context, 3, size.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        scores = jnp.where(jnp.tri(size.context, dtype=bool), scores, -jnp.inf)
        return (jax.nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(-1, width)

    def loss(params, tokens, targets):
        x = (params["tokens"][tokens] + params["positions"]).reshape(-1, width)
        for norm1, qkv, project, norm2, mlp in params["blocks"]:
            x += linear(project, attend(linear(qkv, layer_norm(norm1, x))))
            x += dense(mlp, partial(jax.nn.gelu, approximate=False), layer_norm(norm2, x))
        return cross_entropy(linear(params["head"], layer_norm(params["norm"], x)), targets.ravel())

    def block(name):
        return (
            layer(f"{name}norm1.", width),
            layer(f"{name}qkv.", 3 * width, width),
            layer(f"{name}project.", width, width),
            layer(f"{name}norm2.", width),
            dense_layers((width, 4 * width, width), f"{name}mlp."),
        )

    params = {
        "tokens": p.initial_value("tokens.weight", (size.vocabulary, width)),
        "positions": p.initial_value("positions.weight", (size.context, width)),
        "blocks": [block(f"blocks.{i}.") for i in range(size.layers)],
        "norm": layer("norm.", width),
        "head": layer("head.", size.vocabulary, width),
    }
    return params, loss


MODELS = {model.__name__: model for model in (tiny, loop, pinn, mlp, cnn, gpt)}


# ---- Optimizers, by PyTorch's rules. The state is a count, and three arrays per parameter. ----


def adamw_rule(count, param, mean, square, grad):
    mean = BETA1 * mean + (1 - BETA1) * grad
    square = BETA2 * square + (1 - BETA2) * grad * grad
    change = mean / (1 - BETA1**count) / (jnp.sqrt(square / (1 - BETA2**count)) + EPS)
    return param - p.LEARNING_RATE * (change + WEIGHT_DECAY * param), mean, square


def adamax_rule(count, param, mean, peak, grad):
    mean = BETA1 * mean + (1 - BETA1) * grad
    peak = jnp.maximum(BETA2 * peak, jnp.abs(grad) + EPS)
    return param - p.LEARNING_RATE / (1 - BETA1**count) * mean / peak, mean, peak


def initial_state(arrays):
    return jnp.zeros(()), [(jnp.array(a), jnp.zeros(a.shape), jnp.zeros(a.shape)) for a in arrays]


def update(rule, state, grads):
    count, slots = state
    return count + 1, [rule(count + 1, *slot, grad) for slot, grad in zip(slots, grads)]


def training_step(row):
    params, loss_of = MODELS[sizes.kind_of(row)](sizes.MODELS[row])
    arrays, tree = jax.tree.flatten(params)
    batch = [jnp.array(array) for array in p.batch(row)]
    state = initial_state(arrays)

    @partial(jax.jit, donate_argnums=0)
    def advance(state, *batch):
        params = tree.unflatten([slot[0] for slot in state[1]])
        loss, grads = jax.value_and_grad(loss_of)(params, *batch)
        rule = adamax_rule if row == "tiny" else adamw_rule
        return update(rule, state, jax.tree.leaves(grads)), loss

    def step():
        nonlocal state
        state, loss = advance(state, *batch)
        return float(loss)  # waits for the whole call

    def rewind():
        nonlocal state
        state = initial_state(arrays)

    return Workload(step, rewind=rewind)


# ---- The other rows ----


def normalize(x, axis):
    return x / jnp.maximum(jnp.linalg.norm(x, axis=axis, keepdims=True), 1e-12)


def total_norm(*arrays):
    return jnp.sqrt(sum(jnp.vdot(array, array) for array in arrays))


def single_op(row):
    op = jax.jit(
        {
            "add": jnp.add,
            "logsumexp": partial(jax.nn.logsumexp, axis=1),
            "normalize_rows": partial(normalize, axis=1),
            "normalize_4d": partial(normalize, axis=2),
            "grad_norm": total_norm,
        }[sizes.kind_of(row)]
    )
    arrays = p.many_tensors("grad") if row == "grad_norm" else p.operands(row)
    operands = [jnp.array(array) for array in arrays]
    return Workload(lambda: op(*operands).block_until_ready())


def adamax():
    state = initial_state(p.many_tensors("param"))
    grads = [jnp.array(array) for array in p.many_tensors("grad")]
    advance = jax.jit(partial(update, adamax_rule), donate_argnums=0)

    def step():
        nonlocal state
        state = advance(state, grads)
        return state[1][-1][0].block_until_ready()

    return Workload(step, read=jnp.copy)  # a view from NumPy would prevent the next donation


def make(row):
    if row in sizes.MODELS:
        return training_step(row)
    return adamax() if row == "adamax" else single_op(row)
