"""nn.RNN, nn.LSTM, nn.GRU and their cells, and packed sequences."""

import copy
import pickle

import pytest
from op_table.recurrence import recurrent

import cotan as ct
from cotan import nn
from cotan.nn.utils import rnn
from cotan.testing import assert_close

LAYERS = {
    "relu": lambda **more: nn.RNN(3, 4, 2, "relu", bias=False, **more),
    "gru": lambda **more: nn.GRU(3, 4, 2, bidirectional=True, **more),
    "lstm": lambda **more: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2, **more),
}
each_layer = pytest.mark.parametrize("cell", LAYERS)


def parts(state):
    return list(state) if isinstance(state, tuple) else [state]


def each_part(function, state):
    return tuple(map(function, state)) if isinstance(state, tuple) else function(state)


def random_state(layer, x):
    return each_part(ct.randn_like, layer(x)[1])


@each_layer
def test_values(cell, mode):
    layer, x = LAYERS[cell](dtype=ct.float64), ct.randn(5, 2, 3, dtype=ct.float64)
    state = random_state(layer, x)
    weights = [param.numpy() for param in layer.parameters()]
    given = [*(part.numpy() for part in parts(state)), None][:2]
    expected = recurrent(x.numpy(), weights, cell, *given, 2, layer.bidirectional)
    output, last = mode(layer)(x, state)
    for actual, right in zip([output, *parts(last)], expected):
        assert_close(actual, ct.tensor(right))


def test_names_and_shapes_are_pytorchs():
    layer = LAYERS["lstm"]()
    names = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"
    units = "l0", "l0_reverse", "l1", "l1_reverse"
    assert list(layer.state_dict()) == [f"{name}_{unit}" for unit in units for name in names]
    assert [w.shape for w in layer.all_weights[2]] == [(16, 4), (16, 2), (16,), (16,), (2, 4)]
    assert repr(layer) == "LSTM(3, 4, proj_size=2, num_layers=2, bidirectional=True)"
    assert repr(nn.RNNCell(1, 2, False, "relu")) == "RNNCell(1, 2, bias=False, nonlinearity=relu)"
    assert 0.4 < max(param.abs().max() for param in layer.parameters()) <= 0.5


@each_layer
def test_each_form_of_input_gives_what_a_sequence_gives_alone(cell):
    layer, lengths = LAYERS[cell](batch_first=True), [2, 5, 1, 5]
    x = ct.randn(4, 5, 3, requires_grad=True)
    state = random_state(layer, x)
    packed, last = layer(rnn.pack_padded_sequence(x, lengths, True, False), state)
    outputs = rnn.unpack_sequence(packed)
    for i, length in enumerate(lengths):
        alone, end = layer(x[i, :length], each_part(lambda part, i=i: part[:, i], state))
        assert_close([outputs[i], *(part[:, i] for part in parts(last))], [alone, *parts(end)])
        slopes = [ct.autograd.grad(y.sum(), x, retain_graph=True) for y in (outputs[i], alone)]
        assert_close(*slopes)
    assert_close(layer(x, state)[0][1], outputs[1])


@pytest.mark.parametrize(
    ("whole", "single"), [(nn.RNN, nn.RNNCell), (nn.GRU, nn.GRUCell), (nn.LSTM, nn.LSTMCell)]
)
@pytest.mark.parametrize("batch", [(), (2,), (0,)])
def test_a_cell_takes_the_steps_of_its_layer(whole, single, batch, mode):
    layer, cell, x = whole(3, 4), single(3, 4), ct.randn(3, *batch, 3)
    cell.load_state_dict({key[:-3]: value for key, value in layer.state_dict().items()})
    state, step = None, mode(cell)
    for row in x:
        state = step(row, state)
    assert_close(state, each_part(lambda part: part[0], layer(x)[1]))


def test_a_compiled_layer_follows_its_settings_and_its_weights():
    layer, x = nn.LSTM(3, 4, 2, dropout=1.0), ct.randn(2, 1, 3)
    compiled = ct.compile(layer)
    assert_close(compiled(x)[0], layer(2 * x)[0])  # the second layer gets only zeros
    layer.eval()
    assert not ct.allclose(compiled(x)[0], layer(2 * x)[0])
    del layer.weight_hh_l1
    for _ in range(2):
        layer.weight_hh_l1 = ct.randn(16, 4)
        assert_close(compiled(x), layer(x))


def test_the_results_can_be_changed_in_place_before_the_backward_pass():
    layer, x = nn.GRU(3, 4), ct.randn(2, 1, 3, requires_grad=True)
    expected = ct.autograd.grad(2 * layer(x)[0].sum(), x)
    output, last = layer(x)
    last.detach_().zero_()
    assert_close(ct.autograd.grad(output.mul_(2).sum(), x), expected)


def test_copies_run_on_their_own_weights():
    layer, x = nn.GRU(3, 4), ct.randn(2, 3)
    expected, twins = layer(x), [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    layer.reset_parameters()
    for twin in twins:
        twin.flatten_parameters()
        assert_close(twin(x), expected)


@pytest.mark.cpu_only
def test_packing_and_padding():
    sequences = [ct.tensor(x) for x in ([4, 5], [1, 2, 3], [6])]
    assert rnn.pad_sequence(sequences).tolist() == [[4, 1, 6], [5, 2, 0], [0, 3, 0]]
    left = rnn.pad_sequence(sequences, True, -1, "left")
    assert left.tolist() == [[-1, 4, 5], [1, 2, 3], [-1, -1, 6]]
    packed = rnn.pack_sequence(sequences, enforce_sorted=False)
    assert [x.tolist() for x in packed] == [[1, 4, 6, 2, 5, 3], [3, 2, 1], [1, 0, 2], [1, 0, 2]]
    padded, lengths = rnn.pad_packed_sequence(packed, True, 9, total_length=4)
    assert padded.tolist() == [[4, 5, 9, 9], [1, 2, 3, 9], [6, 9, 9, 9]]
    assert lengths.tolist() == [2, 3, 1]
    assert_close(rnn.unpack_sequence(pickle.loads(pickle.dumps(packed))), sequences)
    assert packed.to("cpu") is packed
    assert [x.dtype for x in packed.double()[:2]] == [ct.float64, ct.int64]


X = ct.zeros(5, 2, 3)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.LSTM(3, 0), ValueError, "hidden_size must be greater than zero"),
        (lambda: nn.LSTM(3, 4.0), TypeError, "hidden_size must be an int"),
        (lambda: nn.LSTM(3, 4, 2, dropout=1.5), ValueError, "dropout must be from 0 to 1"),
        (lambda: nn.LSTM(3, 4, proj_size=4), ValueError, "less than hidden_size"),
        (lambda: nn.GRU(3, 4, proj_size=2), ValueError, "only an LSTM"),
        (lambda: nn.RNN(3, 4, nonlinearity="gelu"), ValueError, "'tanh' or 'relu'"),
        (lambda: nn.GRU(2, 4)(X), ct.ShapeError, "input_size, 2"),
        (lambda: nn.GRU(3, 4)(X[None]), ct.ShapeError, "2 dimensions, or 3"),
        (lambda: nn.GRU(3, 4)(X.double()), ct.DTypeError, "float64 but weight_ih is float32"),
        (lambda: nn.GRU(3, 4)(X, ct.zeros(2, 4)), ct.ShapeError, "must have 3 dimensions"),
        (lambda: nn.GRU(3, 4)(X, ct.zeros(1, 5, 4)), ct.ShapeError, r"\[1, 2, 4\]"),
        (lambda: nn.LSTM(3, 4)(X, ct.zeros(1, 2, 4)), TypeError, "a pair of tensors"),
        (lambda: nn.LSTMCell(3, 4)(X), ct.ShapeError, "1 dimensions, or 2"),
        (lambda: rnn.pack_padded_sequence(X, [2, 3]), RuntimeError, "enforce_sorted=False"),
        (lambda: rnn.pack_padded_sequence(X, [2, 0]), RuntimeError, "one is 0"),
        (lambda: rnn.pack_padded_sequence(X, [6, 1]), RuntimeError, "one is 6"),
        (lambda: rnn.pack_padded_sequence(X, [2]), RuntimeError, "a length for each"),
        (lambda: ct.compile(nn.GRU(3, 4))(rnn.pack_sequence(X)), ct.CompileError, "padded tensor"),
        (lambda: ct.compile(rnn.pack_sequence)(list(X)), ct.CompileError, "padded tensor"),
        (lambda: rnn.pad_sequence([]), RuntimeError, "no sequences"),
        (lambda: rnn.pad_sequence([X], padding_side="up"), RuntimeError, "left or right"),
        (
            lambda: rnn.pad_packed_sequence(rnn.pack_sequence([X]), total_length=4),
            ValueError,
            "has 5 steps",
        ),
    ],
)
@pytest.mark.cpu_only
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_dropout_with_one_layer_warns():
    with pytest.warns(UserWarning, match="there is only one") as caught:
        nn.LSTM(3, 4, dropout=0.5)
    assert caught[0].filename == __file__
