"""Recurrent layers, and the cells that take one step of them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import cotan as ct
from cotan import Tensor
from cotan._C import is_tracing, ops, traced
from cotan.nn import init
from cotan.nn.modules._weighted import Device, empty_parameter
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter
from cotan.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

# For each mode, the ops' name for the cell, and the blocks of rows in its weights.
_CELLS: dict[str, Any] = {"RNN_TANH": "tanh", "RNN_RELU": "relu", "LSTM": "lstm", "GRU": "gru"}
_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "LSTM": 4, "GRU": 3}


def _reset_by_width(module: Module, width: int) -> None:
    bound = 1 / math.sqrt(width) if width else 0.0
    for param in module.parameters():
        init.uniform_(param, -bound, bound)


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ct.ArgumentError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


def _is_batched(layer: Module, input: Tensor, rank: int) -> bool:
    if input.dim() not in (rank - 1, rank):
        raise ct.ShapeError(
            f"{type(layer).__name__}: the input must have {rank - 1} dimensions, or {rank} for a "
            f"batch, but it is {list(input.shape)}"
        )
    return input.dim() == rank


def _state_parts(layer: Module, cell: str, hx: Any, rank: int) -> Sequence[Tensor]:
    """No tensors, the hidden state, or an LSTM's hidden state and memory."""
    if hx is None:
        return ()
    name, parts = type(layer).__name__, tuple(hx) if cell == "lstm" else (hx,)
    if len(parts) != 1 + (cell == "lstm") or not all(isinstance(x, Tensor) for x in parts):
        wanted = "a pair of tensors" if cell == "lstm" else "a tensor"
        raise TypeError(f"{name}: hx must be {wanted}, not this {type(hx).__name__}")
    for part in parts:
        if part.dim() != rank:
            raise ct.ShapeError(
                f"{name}: for this input the state must have {rank} dimensions, "
                f"but it is {list(part.shape)}"
            )
    return parts


def _changed_settings(layer: Module, **defaults: object) -> str:
    changed = [name for name, usual in defaults.items() if getattr(layer, name, usual) != usual]
    sizes = f"{layer.input_size}, {layer.hidden_size}"
    return f"{sizes}, {layer._settings(*changed)}" if changed else sizes


class RNNBase(Module):
    """Layers of cells over [steps, batch, input_size], [steps, input_size] or a `PackedSequence`.

    A call gives the last layer's hidden state at each step, with the two directions side by side,
    and the last state, as [layers * directions, batch, width]. `hx` is the first state, by
    default zeros. `dropout` applies between layers.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__()
        self.mode = mode
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = dropout
        self.bidirectional = bidirectional
        self.proj_size = proj_size
        self._check_settings()
        self.dropout = float(dropout)
        suffixes = ("", "_reverse") if bidirectional else ("",)
        rows, outputs = _GATES[mode] * hidden_size, proj_size or hidden_size
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            inputs = outputs * len(suffixes) if layer else input_size
            shapes = {"weight_ih": [rows, inputs], "weight_hh": [rows, outputs]}
            shapes |= {"bias_ih": [rows], "bias_hh": [rows]} if bias else {}
            shapes |= {"weight_hr": [proj_size, hidden_size]} if proj_size else {}
            for suffix in suffixes:
                self._all_weights.append([f"{name}_l{layer}{suffix}" for name in shapes])
                for name, shape in zip(self._all_weights[-1], shapes.values()):
                    self.register_parameter(name, empty_parameter(shape, device, dtype))
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()

    def _check_settings(self) -> None:
        layer = type(self).__name__
        if self.mode not in _GATES:
            raise ValueError(f"{layer}: mode must be one of {list(_GATES)}, not {self.mode!r}")
        for name in "input_size", "hidden_size", "num_layers":
            size = getattr(self, name)
            if not hasattr(size, "__index__"):
                raise TypeError(f"{layer}: {name} must be an int, not {type(size).__name__}")
            if size <= 0:
                raise ValueError(f"{layer}: {name} must be greater than zero, not {size}")
        if isinstance(self.dropout, bool | str) or not 0 <= self.dropout <= 1:
            raise ValueError(f"{layer}: dropout must be from 0 to 1, not {self.dropout!r}")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(
                f"{layer}: proj_size must be 0, or less than hidden_size, {self.hidden_size}, "
                f"but it is {self.proj_size}"
            )
        if self.proj_size and self.mode != "LSTM":
            raise ValueError(f"{layer}: only an LSTM takes proj_size")
        if self.dropout and self.num_layers == 1:
            warnings.warn(
                f"{layer}: dropout is between layers, and there is only one", stacklevel=4
            )

    def reset_parameters(self) -> None:
        """Draws every weight and bias uniformly within 1 / sqrt(hidden_size)."""
        _reset_by_width(self, self.hidden_size)

    def flatten_parameters(self) -> None:
        """Does nothing, since the weights need not lie together in memory."""

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each direction of each layer."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def _run(self, rows: Tensor, state: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
        """The output, and then the parts of the last state."""
        # By name, since a user may have put a computed tensor in a parameter's place.
        read, cell = traced(getattr), _CELLS[self.mode]
        weights = [read(self, name) for name in self._flat_weights_names]
        hidden, memory, *_ = *state, None, None
        dropout = self.dropout if self.training else 0.0
        settings = self.num_layers, bool(self.bidirectional), dropout, sizes
        results = ops.recurrent(rows, weights, cell, hidden, memory, *settings)
        return list(results[: 3 if cell == "lstm" else 2])

    def _run_packed(self, input: PackedSequence, hx: Any) -> tuple[Any, list[Tensor]]:
        if is_tracing():
            raise ct.CompileError(
                "the lengths of a PackedSequence decide shapes, which are fixed in a graph; give "
                "the layer a padded tensor, or call it outside the compiled function"
            )
        data, batch_sizes, order, inverse = input
        state = _state_parts(self, _CELLS[self.mode], hx, 3)
        if order is not None:
            # A state with another batch size goes on as it is, for the op to refuse.
            state = [x[:, order] if x.size(1) == len(order) else x for x in state]
        output, *last = self._run(data, state, batch_sizes.tolist())
        last = last if inverse is None else [x[:, inverse] for x in last]
        return PackedSequence(output, batch_sizes, order, inverse), last

    def _run_padded(self, input: Tensor, hx: Any) -> tuple[Any, list[Tensor]]:
        is_batched = _is_batched(self, input, 3)
        state = _state_parts(self, _CELLS[self.mode], hx, input.dim())
        if not is_batched:
            results = self._run(input.unsqueeze(1), [x.unsqueeze(1) for x in state], ())
            output, *last = (x.squeeze(1) for x in results)
            return output, last
        output, *last = self._run(input.transpose(0, 1) if self.batch_first else input, state, ())
        return output.transpose(0, 1) if self.batch_first else output, last

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            output, last = self._run_packed(input, hx)
        else:
            output, last = self._run_padded(input, hx)
        return output, tuple(last) if self.mode == "LSTM" else last[0]

    def extra_repr(self) -> str:
        return _changed_settings(
            self,
            proj_size=0,
            num_layers=1,
            bias=True,
            batch_first=False,
            dropout=0,
            bidirectional=False,
        )


class RNN(RNNBase):
    """Elman's network: h = tanh(W x + b + U h + c), or the same with ReLU. See `RNNBase`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        mode = _plain_mode(nonlinearity)
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory. Its state is a pair, (hidden, memory). See `RNNBase`.

    The weights' rows are the input gate's, the forget gate's, the candidate's and the output
    gate's. With `proj_size`, one more weight maps the hidden state to that width.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    """Gated recurrent units. See `RNNBase`.

    The weights' rows are the reset gate's, the update gate's and the candidate's. The reset gate
    scales the hidden state's term after its weight and bias.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNNCellBase(Module):
    """The weights of one cell, with `num_chunks` blocks of rows.

    From [batch, input_size] or [input_size], and a state or else zeros, it gives the next state.
    """

    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__()
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias
        rows = num_chunks * hidden_size
        self.weight_ih = empty_parameter((rows, input_size), device, dtype)
        self.weight_hh = empty_parameter((rows, hidden_size), device, dtype)
        for name in "bias_ih", "bias_hh":
            self.register_parameter(name, empty_parameter((rows,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws every weight and bias uniformly within 1 / sqrt(hidden_size)."""
        _reset_by_width(self, self.hidden_size)

    def _step(self, cell: Any, input: Tensor, hx: Any) -> tuple[Tensor, Tensor]:
        is_batched = _is_batched(self, input, 2)
        state = _state_parts(self, cell, hx, input.dim())
        weights: list[Tensor] = [self.weight_ih, self.weight_hh]
        if self.bias_ih is not None and self.bias_hh is not None:
            weights += self.bias_ih, self.bias_hh
        if not is_batched:
            input, state = input.unsqueeze(0), [x.unsqueeze(0) for x in state]
        hidden, memory = ops.recurrent_cell(input, weights, cell, *state)
        return (hidden, memory) if is_batched else (hidden.squeeze(0), memory.squeeze(0))

    def extra_repr(self) -> str:
        return _changed_settings(self, bias=True, nonlinearity="tanh")


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(_CELLS[_plain_mode(self.nonlinearity)], input, hx)[0]


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`. Its state is a pair, (hidden, memory)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: Sequence[Tensor] | None = None) -> tuple[Tensor, Tensor]:
        return self._step("lstm", input, hx)


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("gru", input, hx)[0]
