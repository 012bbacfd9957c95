"""Fixtures that several test files share."""

import pytest

import cotan as ct


@pytest.fixture
def mode():
    """Prepares a function or module to run in the execution mode under test."""
    return lambda function: function


@pytest.fixture(autouse=True)
def seeded():
    """Makes a test's random tensors the same whichever tests ran before it."""
    ct.manual_seed(0)
