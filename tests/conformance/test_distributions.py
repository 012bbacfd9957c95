"""Each distribution against PyTorch's: values, dtypes, shapes and gradients."""

import numpy as np
import pytest
import torch
from distribution_table import TABLE, make

import cotan as ct

QUESTIONS = {
    "mean": lambda d, other, value: d.mean,
    "mode": lambda d, other, value: d.mode,
    "variance": lambda d, other, value: d.variance,
    "stddev": lambda d, other, value: d.stddev,
    "probs": lambda d, other, value: getattr(d, "probs", value),
    "logits": lambda d, other, value: getattr(d, "logits", value),
    "precision": lambda d, other, value: getattr(d, "precision_matrix", value),
    "log_prob": lambda d, other, value: d.log_prob(value),
    "cdf": lambda d, other, value: d.cdf(value),
    "icdf": lambda d, other, value: d.icdf(value.detach().sin().abs()),
    "entropy": lambda d, other, value: d.entropy(),
    "enumerate": lambda d, other, value: d.enumerate_support(),
    "enumerate once": lambda d, other, value: d.enumerate_support(expand=False),
    "kl": lambda d, other, value: other.distributions.kl_divergence(d, other.twin),
}
LACKING = {
    ("Multinomial", "entropy"),
    ("Binomial", "kl"),
    ("Binomial logits", "kl"),
    ("Gumbel", "kl"),
}


class Side:
    """One library's form of a distribution."""

    def __init__(self, library, name):
        self.library, self.distributions = library, library.distributions
        self.d, self.leaves = make(name, library)
        self.twin, _ = make(name, library, shift=0.2)

    def answer(self, question, value):
        result = QUESTIONS[question](self.d, self, self.library.tensor(value))
        grads = []
        if result.requires_grad and result.isfinite().all() and question != "cdf":
            total = result.sin().sum()
            grads = self.library.autograd.grad(
                total, self.leaves, retain_graph=True, materialize_grads=True
            )
        return [x.detach().numpy() for x in (result, *grads)]


@pytest.mark.parametrize("name", TABLE)
def test_against_pytorch(name):
    ours, theirs = Side(ct, name), Side(torch, name)
    for trait in "batch_shape", "event_shape", "has_rsample", "has_enumerate_support":
        assert getattr(ours.d, trait) == getattr(theirs.d, trait), trait
    torch.manual_seed(0)
    value, drawn = theirs.d.sample([4]).numpy(), ours.d.sample([4]).numpy()
    assert (drawn.shape, drawn.dtype) == (value.shape, value.dtype)
    for question in QUESTIONS:
        if (name, question) in LACKING:
            continue
        try:
            expected = theirs.answer(question, value)
        except NotImplementedError:
            continue
        for got, wanted in zip(ours.answer(question, value), expected, strict=True):
            np.testing.assert_allclose(got, wanted, 1e-8, 1e-9, err_msg=question, strict=True)
