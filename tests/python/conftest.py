"""Fixtures that several test files share."""

import pytest

import cotan as ct
from cotan.testing._check_op import MODES

ct._C.set_verifying(True)


@pytest.fixture(params=["eager", "compiled", "decomposed"])
def mode(request):
    """Prepares a function or module to run in the execution mode under test."""
    return MODES[request.param]


@pytest.fixture(autouse=True)
def seeded():
    """Makes a test's random tensors the same whichever tests ran before it."""
    ct.manual_seed(0)
