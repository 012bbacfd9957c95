"""A case is a parameter, its gradient, the settings, the steps taken so far, and the state."""

from typing import NamedTuple

import numpy as np

import cotan as ct

from .rows import FLOATS, ODD, Case, T, row

SHAPES = [(2, 3), (), (0, 3), (ODD,)]
SQUARES = {"low": 0.25}


class Settings(NamedTuple):
    """As in src/ir/update.h."""

    lr: float = 0.5
    beta1: float = 0.75
    beta2: float = 0.5
    eps: float = 0.125
    sign: float = 1
    decay: float = 0
    decoupled_decay: float = 0
    nesterov: float = 0
    step_decay: float = 0.25


PLAIN, DECAYED = Settings(), Settings(sign=-1, decay=0.25, decoupled_decay=0.125)


def stepped(state_lists):
    """Returns the parameter and its state after the update, in the parameter's dtype."""

    def around(op):
        def step(param, grad, settings, steps, *state):
            dtype = ct.promote_types(param.dtype, ct.float32)
            param, state = param.clone(), [each.to(dtype).clone() for each in state]
            unused = [ct.empty(0, dtype=dtype)] * (state_lists - len(state))
            settings, counter = ct.tensor(settings, dtype=ct.float64), ct.tensor(float(steps))
            op(*([each] for each in (param, grad, settings, counter, *state, *unused)))
            assert counter.item() == steps + 1
            return [each.to(param.dtype) for each in (param, *state)]

        return step

    return around


def decayed(param, grad, s):
    param = param * (1 - s.lr * s.decoupled_decay)
    return param, s.sign * grad + s.decay * param


def sgd(param, grad, s, steps, momentum=None):
    param, grad = decayed(param, grad, s)
    if momentum is None:
        return [param - s.lr * grad]
    momentum = s.beta1 * momentum + (1 - s.beta2) * grad if steps else grad
    return param - s.lr * (grad + s.beta1 * momentum if s.nesterov else momentum), momentum


def descended(param, grad, s, steps, mean, scale):
    mean = s.beta1 * mean + (1 - s.beta1) * grad
    return param - s.lr / (1 - s.beta1 ** (steps + 1)) * mean / scale, mean


def adam(param, grad, s, steps, mean, squares, *greatest):
    param, grad = decayed(param, grad, s)
    squares = [s.beta2 * squares + (1 - s.beta2) * grad**2]
    squares += [np.maximum(each, squares[0]) for each in greatest]
    scale = np.sqrt(squares[-1] / (1 - s.beta2 ** (steps + 1))) + s.eps
    return *descended(param, grad, s, steps, mean, scale), *squares


def adamax(param, grad, s, steps, mean, peak):
    param, grad = decayed(param, grad, s)
    peak = np.maximum(s.beta2 * peak, abs(grad) + s.eps)
    return *descended(param, grad, s, steps, mean, peak), peak


def nadam(param, grad, s, steps, mean, squares, product):
    param, grad = decayed(param, grad, s)
    now, following = (s.beta1 * (1 - 0.96 ** ((steps + k) * s.step_decay) / 2) for k in (1, 2))
    mean, squares = (
        s.beta1 * mean + (1 - s.beta1) * grad,
        s.beta2 * squares + (1 - s.beta2) * grad**2,
    )
    product = product * now
    blend = (1 - now) / (1 - product) * grad + following / (1 - product * following) * mean
    scale = np.sqrt(squares / (1 - s.beta2 ** (steps + 1))) + s.eps
    return param - s.lr * blend / scale, mean, squares, product


def radam(param, grad, s, steps, mean, squares):
    param, grad = decayed(param, grad, s)
    squares, power = s.beta2 * squares + (1 - s.beta2) * grad**2, s.beta2 ** (steps + 1)
    limit = 2 / (1 - s.beta2) - 1
    length, scale = limit - 2 * (steps + 1) * power / (1 - power), 1
    if length > 5:
        trust = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        scale = (np.sqrt(squares) + s.eps) / (trust * (1 - power)) ** 0.5
    return *descended(param, grad, s, steps, mean, scale), squares


def rmsprop(param, grad, s, steps, squares, momentum=None, mean=None):
    param, grad = decayed(param, grad, s)
    spread = squares = s.beta2 * squares + (1 - s.beta2) * grad**2
    if mean is not None:
        mean = s.beta2 * mean + (1 - s.beta2) * grad
        spread = np.maximum(squares - mean**2, 0)
    direction = grad / (np.sqrt(spread) + s.eps)
    if momentum is not None:
        direction = momentum = s.beta1 * momentum + direction
    return param - s.lr * direction, squares, *(x for x in (momentum, mean) if x is not None)


def adadelta(param, grad, s, steps, squares, deltas):
    param, grad = decayed(param, grad, s)
    squares = s.beta2 * squares + (1 - s.beta2) * grad**2
    delta = grad * np.sqrt((deltas + s.eps) / (squares + s.eps))
    return param - s.lr * delta, squares, s.beta2 * deltas + (1 - s.beta2) * delta**2


def adagrad(param, grad, s, steps, total):
    param, grad = decayed(param, grad, s)
    total = total + grad**2
    return param - s.lr / (1 + steps * s.step_decay) * grad / (np.sqrt(total) + s.eps), total


def case(shape, settings, steps, *domains):
    return Case(T(*shape), T(*shape), settings, steps, *(T(*shape, **each) for each in domains))


def cases(*domains):
    return [
        *(case(shape, PLAIN, 2, *domains) for shape in SHAPES),
        case((ODD,), DECAYED, 0, *domains),
    ]


SCALED = cases({}, SQUARES)

row(
    "sgd_update",
    sgd,
    *(case(shape, PLAIN, 2, {}) for shape in SHAPES),
    case((ODD,), DECAYED, 2),
    case((ODD,), PLAIN, 0, {}),
    case((ODD,), Settings(beta2=0, nesterov=1), 2, {}),
    takes=FLOATS,
    around=stepped(1),
)
row(
    "adam_update",
    adam,
    *SCALED,
    case((ODD,), PLAIN, 2, {}, SQUARES, SQUARES),
    takes=FLOATS,
    around=stepped(3),
)
row("adamax_update", adamax, *SCALED, takes=FLOATS, around=stepped(2))
row(
    "nadam_update",
    nadam,
    *(
        Case(T(*s), T(*s), DECAYED, 2, T(*s), T(*s, **SQUARES), T(low=0.25, high=0.75))
        for s in SHAPES
    ),
    takes=FLOATS,
    around=stepped(3),
)
row(
    "radam_update",
    radam,
    *SCALED,
    case((ODD,), Settings(beta2=0.875), 20, {}, SQUARES),
    takes=FLOATS,
    around=stepped(2),
)
row(
    "rmsprop_update",
    rmsprop,
    *cases(SQUARES),
    case((ODD,), PLAIN, 2, SQUARES, {}),
    case((ODD,), PLAIN, 2, SQUARES, {}, {"low": -0.25, "high": 0.25}),
    takes=FLOATS,
    around=stepped(3),
)
row("adadelta_update", adadelta, *cases(SQUARES, SQUARES), takes=FLOATS, around=stepped(2))
row("adagrad_update", adagrad, *cases(SQUARES), takes=FLOATS, around=stepped(1))
