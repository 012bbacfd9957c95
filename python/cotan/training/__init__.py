"""What goes with `cotan.Model.fit`: callbacks, metrics, and the history of a run."""

from cotan.training._callbacks import Callback, EarlyStopping, SaveBest
from cotan.training._finite import NonFiniteError
from cotan.training._history import History
from cotan.training._run import Run
from cotan.training._steps import accuracy, binary_accuracy

__all__ = [
    "Callback",
    "EarlyStopping",
    "History",
    "NonFiniteError",
    "Run",
    "SaveBest",
    "accuracy",
    "binary_accuracy",
]
