"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import cotan as ct
from cotan._C import Tensor
from cotan.distributions.bernoulli import Bernoulli
from cotan.distributions.beta import Beta
from cotan.distributions.categorical import Categorical
from cotan.distributions.cauchy import Cauchy
from cotan.distributions.dirichlet import Dirichlet, _log_beta
from cotan.distributions.distribution import Distribution
from cotan.distributions.exponential import Exponential
from cotan.distributions.gamma import Gamma
from cotan.distributions.geometric import Geometric
from cotan.distributions.gumbel import Gumbel
from cotan.distributions.half_normal import HalfNormal
from cotan.distributions.independent import Independent
from cotan.distributions.laplace import Laplace
from cotan.distributions.multivariate_normal import (
    MultivariateNormal,
    _half_log_det,
    _solve_lower,
    _squared_distance,
)
from cotan.distributions.normal import Normal
from cotan.distributions.one_hot_categorical import OneHotCategorical
from cotan.distributions.poisson import Poisson
from cotan.distributions.transformed_distribution import TransformedDistribution
from cotan.distributions.uniform import Uniform
from cotan.distributions.utils import _sum_rightmost
from cotan.nn import functional as F

__all__ = ["kl_divergence", "register_kl"]

_Rule = Callable[[Any, Any], Tensor]
_rules: dict[tuple[type, type], _Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Rule], _Rule]:
    """Decorates the function that ``kl_divergence`` is to call for these classes."""

    def register(rule: _Rule) -> _Rule:
        _rules[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of ``log p - log q`` under ``p``, for each pair of the broadcast batches.

    It takes the rule for the nearest classes, and raises ``NotImplementedError`` if there is none.
    """
    for type_p in type(p).__mro__:
        for type_q in type(q).__mro__:
            if (type_p, type_q) in _rules:
                return _rules[type_p, type_q](p, q)
    raise _no_rule(p, q)


def _no_rule(p: Distribution, q: Distribution, detail: str = "") -> NotImplementedError:
    return NotImplementedError(
        f"kl_divergence has no rule for {type(p).__name__} and {type(q).__name__}{detail}"
    )


def _weighted(p: Tensor, log_ratio: Tensor, q: Tensor) -> Tensor:
    """``p * log_ratio``, with its limits where a probability is 0."""
    terms = p * ct.where((p == 0) | (q == 0), 0, log_ratio)
    return ct.where((q == 0) & (p != 0), math.inf, terms)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _weighted(p.probs, p.logits - q.logits, q.probs).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = _weighted(p.probs, F.logsigmoid(p.logits) - F.logsigmoid(q.logits), q.probs)
    zeros = _weighted(1 - p.probs, F.logsigmoid(-p.logits) - F.logsigmoid(-q.logits), 1 - q.probs)
    return ones + zeros


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return -p.entropy() - q.probs.log() - ct.special.xlog1py(p.mean, -q.probs)


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return ct.xlogy(p.rate, p.rate / q.rate) + q.rate - p.rate


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    return _centered_normal(p, q) + 0.5 * ((p.loc - q.loc) / q.scale).square()


@register_kl(HalfNormal, HalfNormal)
def _centered_normal(p: Normal | HalfNormal, q: Normal | HalfNormal) -> Tensor:
    ratio = p.scale / q.scale
    return 0.5 * (ratio.square() - 1) - ratio.log()


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Gumbel, Normal)
@register_kl(Laplace, Normal)
@register_kl(Uniform, Normal)
def _from_moments(p: Distribution, q: Normal) -> Tensor:
    squares = (p.variance + (p.mean - q.loc).square()) / q.variance
    return q.entropy() - p.entropy() + 0.5 * (squares - 1)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ct.ShapeError(f"kl_divergence: the events are {p.event_shape} and {q.event_shape}")
    lower_p, lower_q = p._unbroadcasted_scale_tril, q._unbroadcasted_scale_tril
    trace = _solve_lower(lower_q, lower_p).square().sum((-2, -1))
    squares = trace + _squared_distance(lower_q, p.loc - q.loc)
    return _half_log_det(lower_q) - _half_log_det(lower_p) + 0.5 * (squares - p.event_shape[0])


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc).abs()
    return (q.scale / p.scale).log() + (gap + p.scale * (-gap / p.scale).exp()) / q.scale - 1


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    gap = (p.scale - q.scale).square() + (p.loc - q.loc).square()
    return (gap / (4 * p.scale * q.scale)).log1p()


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return ct.where((q.low <= p.low) & (p.high <= q.high), q.entropy() - p.entropy(), math.inf)


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - ratio.log()


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + b.lgamma() - a.lgamma() + a * (ratio - 1) - b * ratio.log()


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return _log_beta(b) - _log_beta(a) + ((a - b) * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return kl_divergence(p._dirichlet, q._dirichlet)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _no_rule(p, q, " over different axes")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _no_rule(p, q, " with different transforms")
    return kl_divergence(p.base_dist, q.base_dist)
