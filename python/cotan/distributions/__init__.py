"""Probability distributions, with PyTorch's names. A compiled function traces them like its own."""

# ruff: noqa: F403

import typing as _typing

from cotan.distributions import constraints as constraints
from cotan.distributions.bernoulli import Bernoulli as Bernoulli
from cotan.distributions.beta import Beta as Beta
from cotan.distributions.binomial import Binomial as Binomial
from cotan.distributions.categorical import Categorical as Categorical
from cotan.distributions.cauchy import Cauchy as Cauchy
from cotan.distributions.chi2 import Chi2 as Chi2
from cotan.distributions.dirichlet import Dirichlet as Dirichlet
from cotan.distributions.distribution import Distribution as Distribution
from cotan.distributions.exp_family import ExponentialFamily as ExponentialFamily
from cotan.distributions.exponential import Exponential as Exponential
from cotan.distributions.gamma import Gamma as Gamma
from cotan.distributions.geometric import Geometric as Geometric
from cotan.distributions.gumbel import Gumbel as Gumbel
from cotan.distributions.half_normal import HalfNormal as HalfNormal
from cotan.distributions.independent import Independent as Independent
from cotan.distributions.kl import kl_divergence as kl_divergence
from cotan.distributions.kl import register_kl as register_kl
from cotan.distributions.laplace import Laplace as Laplace
from cotan.distributions.log_normal import LogNormal as LogNormal
from cotan.distributions.mixture_same_family import MixtureSameFamily as MixtureSameFamily
from cotan.distributions.multinomial import Multinomial as Multinomial
from cotan.distributions.multivariate_normal import MultivariateNormal as MultivariateNormal
from cotan.distributions.negative_binomial import NegativeBinomial as NegativeBinomial
from cotan.distributions.normal import Normal as Normal
from cotan.distributions.one_hot_categorical import OneHotCategorical as OneHotCategorical
from cotan.distributions.one_hot_categorical import (
    OneHotCategoricalStraightThrough as OneHotCategoricalStraightThrough,
)
from cotan.distributions.poisson import Poisson as Poisson
from cotan.distributions.relaxed_bernoulli import RelaxedBernoulli as RelaxedBernoulli
from cotan.distributions.relaxed_categorical import (
    RelaxedOneHotCategorical as RelaxedOneHotCategorical,
)
from cotan.distributions.studentT import StudentT as StudentT
from cotan.distributions.transformed_distribution import (
    TransformedDistribution as TransformedDistribution,
)
from cotan.distributions.transforms import *
from cotan.distributions.uniform import Uniform as Uniform

if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0] != "_"]
