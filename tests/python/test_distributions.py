"""Distributions agree with their own draws. tests/conformance compares them with PyTorch's."""

import copy
import math
import pickle

import pytest
from distribution_table import TABLE, make

import cotan as ct
from cotan import distributions as D
from cotan.testing import assert_close

COUNT = 4000
each_kind = pytest.mark.parametrize("name", TABLE)


def assert_mean(draws, expected):
    error = draws.std(0) / math.sqrt(len(draws))
    assert ((draws.mean(0) - expected).abs() <= 4.5 * error + 1e-9).all()


def has(distribution, name):
    try:
        value = getattr(distribution, name)
        return bool((value() if callable(value) else value).isfinite().all())
    except NotImplementedError:
        return False


@each_kind
def test_draws_follow_the_formulas(name):
    d, _ = make(name, ct)
    draws = d.sample([COUNT])
    assert draws.shape == (COUNT, *d.batch_shape, *d.event_shape) and not draws.requires_grad
    logs = d.log_prob(draws)
    assert logs.shape == (COUNT, *d.batch_shape) and logs.isfinite().all()
    if has(d, "mean"):
        assert_mean(draws, d.mean)
        assert_mean((draws - d.mean).square(), d.variance)
    if has(d, "entropy"):
        assert_mean(-logs, d.entropy())
    if d.has_enumerate_support:
        assert_close(d.log_prob(d.enumerate_support()).logsumexp(0), ct.zeros_like(logs[0]))


@pytest.mark.parametrize("name", [name for name in TABLE if name != "Uniform"])
def test_the_mean_score_is_zero(name):
    """As it is only if the draws come from the density."""
    d, leaves = make(name, ct)
    logs = d.log_prob(d.sample([20, COUNT // 20])).flatten(1).sum(1)
    slopes = [ct.autograd.grad(part, leaves, retain_graph=True, allow_unused=True) for part in logs]
    assert_mean(
        ct.stack([ct.cat([g.flatten() for g in row if g is not None]) for row in slopes]), 0
    )


@pytest.mark.parametrize("name", ["Normal", "Gamma", "Beta", "Dirichlet", "MultivariateNormal"])
def test_rsample_has_the_gradient_of_the_mean(name):
    d, (x, _) = make(name, ct)
    expected = ct.autograd.grad(d.mean[..., 0].sum(), x, retain_graph=True)
    estimate = ct.autograd.grad(d.rsample([COUNT])[..., 0].sum() / COUNT, x)
    assert_close(estimate, expected, rtol=0.05, atol=0.01)


@each_kind
def test_kl_divergence_is_the_mean_log_ratio(name):
    (p, _), (q, _) = make(name, ct), make(name, ct, shift=0.2)
    if name == "Uniform":
        q = D.Uniform(p.low - 1, p.high)
    try:
        divergence = D.kl_divergence(p, q)
    except NotImplementedError as error:
        assert type(p).__name__ in str(error)
        assert name.startswith(
            ("Binom", "Gumbel", "Mix", "Multin", "Neg", "Rel", "Stu", "log", "ch")
        )
    else:
        draws = p.sample([COUNT])
        assert_mean(p.log_prob(draws) - q.log_prob(draws), divergence)


@each_kind
def test_expand(name):
    d, _ = make(name, ct)
    wide = d.expand((4, *d.batch_shape))
    draws = wide.sample()
    assert type(wide) is type(d) and draws.shape == (4, *d.batch_shape, *d.event_shape)
    assert_close(wide.log_prob(draws), d.log_prob(draws))


@each_kind
def test_a_graph_draws_and_scores_as_eager_mode_does(name):
    def score(x, p):
        d = TABLE[name](D, x, p)
        return d.log_prob(d.rsample([2]) if d.has_rsample else d.sample([2])).sum()

    _, leaves = make(name, ct)
    results = []
    for function in score, ct.compile(score):
        ct.manual_seed(1)
        total = function(*leaves)
        results.append((total, *ct.autograd.grad(total, leaves, materialize_grads=True)))
    assert_close(*results)


def test_distributions_pass_in_and_out_of_graphs(mode):
    prior = D.Categorical(ct.tensor([0.25, 0.75]))

    @mode
    def update(given):
        posterior = D.Categorical(logits=given.logits + prior.logits)
        return posterior, D.kl_divergence(posterior, prior)

    for probs in [0.5, 0.5], [0.75, 0.25]:
        posterior, divergence = update(D.Categorical(ct.tensor(probs)))
    assert_close(posterior.probs, ct.tensor([0.5, 0.5]))
    assert divergence.item() == pytest.approx(0.5 * math.log(4 / 3))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: D.Normal(0, -x), "scale"),
        (lambda x: D.Categorical(logits=x * math.nan), "logits"),
        (lambda x: D.Categorical(x - ct.tensor([2, -1])), "probs"),
        (lambda x: D.Categorical(x).log_prob(2 * x), "support"),
        (lambda x: D.Categorical(x).log_prob(x / 2), "support"),
        (lambda x: D.Normal(x, 1).log_prob(ct.ones(3)), "shape"),
        (lambda x: D.Normal(x, 1).log_prob(0.5), "tensor"),
        (lambda x: D.Uniform(x, x), "low"),
        (lambda x: D.Bernoulli(x, x), "either"),
        (lambda x: D.MultivariateNormal(x, -x.diag()), "covariance_matrix"),
    ],
)
def test_bad_arguments_are_named(use, message, mode):
    with pytest.raises(ValueError, match=message):
        mode(use)(ct.ones(2))


def test_the_checks_can_be_turned_off(monkeypatch):
    assert D.Normal(0, -1, validate_args=False).entropy().isnan()
    monkeypatch.setattr(D.Distribution, "_validate_args", True)
    D.Distribution.set_default_validate_args(False)
    assert D.Uniform(0, 1).log_prob(ct.tensor(2.0)) == -math.inf


def test_masked_categories_add_no_nan():
    logits = ct.tensor([0.0, 0.0, -math.inf], requires_grad=True)
    d = D.Categorical(logits=logits)
    assert d.sample([200]).max() == 1
    total = d.entropy() + D.kl_divergence(d, D.Categorical(ct.ones(3)))
    assert total.item() == pytest.approx(math.log(3))
    assert_close(ct.autograd.grad(total, logits)[0], ct.zeros(3))


def test_a_lazy_attribute_keeps_its_gradient():
    d = D.Categorical(logits=ct.zeros(2, requires_grad=True))
    with ct.no_grad():
        d.sample()
    assert d.probs.requires_grad


def test_small_concentrations_do_not_underflow():
    draws = D.Dirichlet(ct.full((3,), 1e-4)).sample([COUNT])
    assert_mean(draws, 1 / 3)
    assert draws.amax(-1).mean() > 0.99


def test_a_cached_transform_inverts_what_has_saturated(mode):
    def score(loc):
        d = D.TransformedDistribution(D.Normal(loc, 1e-3), D.TanhTransform(cache_size=1))
        return d.log_prob(d.rsample())

    assert mode(score)(ct.tensor(30.0)).item() == pytest.approx(64, abs=8)


def test_a_masked_logit_has_no_entropy_and_no_slope():
    logits = ct.tensor([-math.inf, 0, math.inf], requires_grad=True)
    entropy = D.Bernoulli(logits=logits).entropy()
    assert_close(entropy, ct.tensor([0, math.log(2), 0]))
    assert_close(ct.autograd.grad(entropy.sum(), logits)[0], ct.zeros(3))


def test_copies():
    d = D.TransformedDistribution(D.Normal(1, 2), D.AffineTransform(0, 3))
    for twin in copy.deepcopy(d), pickle.loads(pickle.dumps(d)):
        assert D.kl_divergence(d, twin) == 0
