"""A distribution of each kind, made from either library's module `D` and two tensors.

`x` is [2, 3] with any values, and `p` is [3] with values in (0, 1).
"""


def covariance(x):
    return x.mT @ x + x.new_ones(3).diag()


TABLE = {
    "Bernoulli": lambda D, x, p: D.Bernoulli(p),
    "Bernoulli logits": lambda D, x, p: D.Bernoulli(logits=x),
    "Beta": lambda D, x, p: D.Beta(1 + x.exp(), 4 * p),
    "Binomial": lambda D, x, p: D.Binomial(13, p),
    "Binomial logits": lambda D, x, p: D.Binomial(4, logits=x),
    "Categorical": lambda D, x, p: D.Categorical(p),
    "Categorical logits": lambda D, x, p: D.Categorical(logits=x),
    "Cauchy": lambda D, x, p: D.Cauchy(x, p),
    "Chi2": lambda D, x, p: D.Chi2(5 * p),
    "Dirichlet": lambda D, x, p: D.Dirichlet(x.exp() + p),
    "Exponential": lambda D, x, p: D.Exponential(p),
    "Gamma": lambda D, x, p: D.Gamma(x.exp(), p),
    "Geometric": lambda D, x, p: D.Geometric(p),
    "Gumbel": lambda D, x, p: D.Gumbel(x, p),
    "HalfNormal": lambda D, x, p: D.HalfNormal(p),
    "Independent": lambda D, x, p: D.Independent(D.Normal(x, p), 1),
    "Laplace": lambda D, x, p: D.Laplace(x, p),
    "LogNormal": lambda D, x, p: D.LogNormal(x, p / 2),
    "Mixture": lambda D, x, p: D.MixtureSameFamily(D.Categorical(logits=x), D.Normal(x, p)),
    "Mixture of vectors": lambda D, x, p: D.MixtureSameFamily(
        D.Categorical(p), D.Independent(D.Normal(x.t(), 1.0), 1)
    ),
    "Multinomial": lambda D, x, p: D.Multinomial(5, logits=x),
    "MultivariateNormal": lambda D, x, p: D.MultivariateNormal(x, covariance(x)),
    "MultivariateNormal precision": lambda D, x, p: D.MultivariateNormal(
        p, precision_matrix=covariance(x)
    ),
    "MultivariateNormal factor": lambda D, x, p: D.MultivariateNormal(
        p, scale_tril=(x.exp()[:, None] + p[:, None]).tril()
    ),
    "NegativeBinomial": lambda D, x, p: D.NegativeBinomial(1 + x.exp(), p),
    "Normal": lambda D, x, p: D.Normal(x, p),
    "Normal of a number": lambda D, x, p: D.Normal(1, p),
    "OneHotCategorical": lambda D, x, p: D.OneHotCategorical(logits=x),
    "Poisson": lambda D, x, p: D.Poisson(20 * p),
    "RelaxedBernoulli": lambda D, x, p: D.RelaxedBernoulli(1 + p[0], logits=x),
    "RelaxedOneHotCategorical": lambda D, x, p: D.RelaxedOneHotCategorical(1 + p[0], logits=x),
    "StudentT": lambda D, x, p: D.StudentT(9 + p, x, 2.0),
    "Uniform": lambda D, x, p: D.Uniform(x, x + p),
    "squashed": lambda D, x, p: D.TransformedDistribution(D.Normal(x, p), D.TanhTransform()),
    "logistic": lambda D, x, p: D.TransformedDistribution(
        D.Uniform(0 * p, 1), [D.SigmoidTransform().inv, D.AffineTransform(x, -p)]
    ),
    "chained": lambda D, x, p: D.TransformedDistribution(
        D.Normal(x, 1.0),
        [
            D.ComposeTransform([D.SoftplusTransform(), D.PowerTransform(p)]),
            D.AffineTransform(1.0, 2.0, event_dim=1),
            D.IndependentTransform(D.ExpTransform(), 2),
        ],
    ),
}


def make(name, library, shift=0.0):
    """The distribution, and the two leaves that it is made from."""
    x = [[0.3 + shift, -0.8, 1.1], [-0.2, 0.6, 0.1 - shift]]
    p = [0.25, 0.45 + shift, 0.7]
    leaves = [library.tensor(v, dtype=library.float64, requires_grad=True) for v in (x, p)]
    return TABLE[name](library.distributions, *leaves), leaves
