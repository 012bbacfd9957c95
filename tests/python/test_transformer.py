"""nn.MultiheadAttention and the Transformer's layers."""

import math

import numpy as np
import pytest
from op_table.attention import weights_of

import cotan as ct
import cotan.nn.functional as F
from cotan import nn
from cotan.testing import assert_close

BATCH, QUERIES, KEYS, HEADS, WIDTH = 2, 3, 4, 3, 6
CAUSAL = nn.Transformer.generate_square_subsequent_mask(QUERIES)


def randomized(module):
    for param in module.parameters():
        nn.init.normal_(param, std=0.5)
    return module


def attention_of_one(layer, inputs, added):
    """One sample's output and weights, head by head. `added` is [heads, queries, keys]."""
    state = {name: tensor.numpy() for name, tensor in layer.state_dict().items()}
    stacked = state.get("in_proj_weight")
    maps = [state[f"{x}_proj_weight"] for x in "qkv"] if stacked is None else np.split(stacked, 3)
    q, k, v = (
        x.numpy() @ w.T + b for x, w, b in zip(inputs, maps, np.split(state["in_proj_bias"], 3))
    )
    if layer.bias_k is not None:
        k, v = np.vstack([k, state["bias_k"][0]]), np.vstack([v, state["bias_v"][0]])
    k, v = (np.pad(x, [(0, int(layer.add_zero_attn)), (0, 0)]) for x in (k, v))
    added = np.pad(added, [(0, 0), (0, 0), (0, len(k) - added.shape[2])])
    q, k, v = (np.array(np.split(x, HEADS, 1)) for x in (q, k, v))
    weights = weights_of(q @ k.swapaxes(1, 2) / math.sqrt(WIDTH / HEADS) + added)
    return np.hstack(weights @ v) @ state["out_proj.weight"].T + state["out_proj.bias"], weights


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(
    "settings", [{}, {"kdim": 5, "vdim": 2, "add_bias_kv": True}, {"add_zero_attn": True}]
)
def test_attention_with_both_masks(settings, batch_first, mode):
    layer = randomized(nn.MultiheadAttention(WIDTH, HEADS, batch_first=batch_first, **settings))
    shapes = (QUERIES, WIDTH), (KEYS, layer.kdim), (KEYS, layer.vdim)
    inputs = [ct.randn(BATCH, *shape) for shape in shapes]
    added, padding = (
        ct.randn(BATCH, HEADS, QUERIES, KEYS),
        ct.tensor([[0, 1, 0, 1], [1] * 4]).bool(),
    )
    given = inputs if batch_first else [x.transpose(0, 1) for x in inputs]
    masks = {"attn_mask": added.flatten(0, 1), "key_padding_mask": padding}
    output, weights = mode(layer)(*given, **masks, average_attn_weights=False)
    assert_close(mode(layer)(*given, **masks, need_weights=False)[0], output)
    for i, row in enumerate(output.unbind(0 if batch_first else 1)):
        sample = [x[i] for x in inputs]
        expected = attention_of_one(layer, sample, np.where(padding[i], -np.inf, added[i].numpy()))
        assert_close((row, weights[i]), [ct.tensor(x).float() for x in expected])
        assert_close(layer(*sample, padding[i], attn_mask=added[i]), (row, weights[i].mean(0)))


def test_the_function_takes_the_layers_weights_or_static_keys():
    layer, x = randomized(nn.MultiheadAttention(WIDTH, HEADS)), ct.randn(QUERIES, BATCH, WIDTH)
    inner, outer = (layer.in_proj_weight, layer.in_proj_bias), layer.out_proj.parameters()
    settings = WIDTH, HEADS, *inner, None, None, False, 0.5, *outer, False
    expected = layer(x, x.clone(), x.clone())
    assert_close(F.multi_head_attention_forward(x, x, x, *settings), expected)
    _, k, v = (y.reshape(QUERIES, BATCH * HEADS, -1) for y in F.linear(x, *inner).chunk(3, -1))
    static = {"static_k": k.transpose(0, 1), "static_v": v.transpose(0, 1)}
    assert_close(F.multi_head_attention_forward(x, -x, -x, *settings, **static), expected)


def test_dropout_drops_the_same_weights_whether_or_not_they_are_returned():
    layer, x = nn.MultiheadAttention(WIDTH, HEADS, 0.5), ct.randn(9, BATCH, WIDTH)
    ct.manual_seed(1)
    output, weights = layer(x, x, x, average_attn_weights=False)
    ct.manual_seed(1)
    assert_close(layer(x, x, x, need_weights=False)[0], output)
    assert 0.4 < (weights == 0).float().mean() < 0.6
    assert (layer.eval()(x, x, x, average_attn_weights=False)[1] > 0).all()


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_decoder_layer_is_its_three_blocks(norm_first, mode):
    layer = randomized(
        nn.TransformerDecoderLayer(WIDTH, HEADS, 5, 0, "gelu", norm_first=norm_first)
    )
    x = given = ct.randn(QUERIES, BATCH, WIDTH)
    memory, padding = ct.randn(KEYS, BATCH, WIDTH), ct.rand(BATCH, KEYS) < 0.3
    for norm, block in (
        (layer.norm1, lambda x: layer.self_attn(x, x, x, attn_mask=CAUSAL)[0]),
        (layer.norm2, lambda x: layer.multihead_attn(x, memory, memory, padding)[0]),
        (layer.norm3, lambda x: layer.linear2(F.gelu(layer.linear1(x)))),
    ):
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    for hint in False, True:
        output = mode(layer)(given, memory, CAUSAL, None, None, padding, tgt_is_causal=hint)
        assert_close(output, x)


def test_a_transformer_sees_neither_padding_nor_the_future(mode):
    model = nn.Transformer(WIDTH, HEADS, 2, 2, 5, batch_first=True).eval()
    source = ct.randn(BATCH, KEYS, WIDTH, requires_grad=True)
    target = ct.randn(BATCH, QUERIES, WIDTH, requires_grad=True)
    padding = ct.tensor([[False, False, True, False]] * BATCH)
    masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    mode(model)(source, target, tgt_mask=CAUSAL.isinf(), **masks)[0, 1, 0].backward()
    assert (source.grad != 0).any(-1).tolist() == [[True, True, False, True], [False] * 4]
    assert (target.grad != 0).any(-1).tolist() == [[True, True, False], [False] * 3]


def test_names_are_pytorchs_and_copies_share_nothing():
    model = nn.Transformer(WIDTH, HEADS, 2, 1, 5, bias=False)
    block = "self_attn.in_proj_weight self_attn.out_proj.weight linear1.weight linear2.weight"
    names = [*block.split(), "norm1.weight", "norm2.weight"]
    expected = [f"encoder.layers.{i}.{name}" for i in (0, 1) for name in names]
    assert [name for name, _ in model.named_parameters()][:13] == [*expected, "encoder.norm.weight"]
    assert not ct.equal(*(layer.linear1.weight for layer in model.encoder.layers))
    assert nn.modules.activation.MultiheadAttention is nn.MultiheadAttention


def test_a_compiled_subclass_follows_its_own_blocks_and_activation():
    gain = [1.0]

    def activation(x):
        return x * gain[0] if x.sum() > 0 else -x * gain[0]

    class Layer(nn.TransformerEncoderLayer):
        def _sa_block(self, x, attn_mask, key_padding_mask, is_causal=False):
            return self.share * super()._sa_block(x, attn_mask, key_padding_mask, is_causal)

    encoder = nn.TransformerEncoder(Layer(WIDTH, HEADS, 5, 0.5, activation), 2).eval()
    compiled, x = ct.compile(encoder), ct.randn(QUERIES, BATCH, WIDTH)
    for share, gain[0], training in (1, 1, False), (2, 1, False), (2, 3, False), (2, 3, True):
        for layer in encoder.train(training).layers:
            layer.share = share
        ct.manual_seed(1)
        expected = encoder(x)
        ct.manual_seed(1)
        assert_close(compiled(x), expected)


def test_a_learned_mask_gets_its_gradient(mode):
    x, bias = ct.randn(BATCH, KEYS, WIDTH), ct.randn(KEYS, KEYS, requires_grad=True)
    with nn.attention.sdpa_kernel([nn.attention.SDPBackend.FLASH_ATTENTION]):
        output = mode(F.scaled_dot_product_attention)(x, x, x, bias, scale=0.5)
    expected = (0.5 * x @ x.mT + bias).softmax(-1) @ x
    assert_close(*(ct.autograd.grad(y.square().sum(), bias) for y in (output, expected)))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"query": ct.zeros(3, 2, 5)}, ct.ShapeError, "embed_dim, 6"),
        ({"query": ct.zeros(3, 6)}, ct.ShapeError, "2 dimensions, or all 3"),
        ({"query": ct.zeros(3, 1, 6)}, ct.ShapeError, "one batch size"),
        ({"value": ct.zeros(4, 2, 6)}, ct.ShapeError, "a value for each key"),
        ({"attn_mask": ct.zeros(2, 3, 3)}, ct.ShapeError, r"\[3, 3\] or \[6, 3, 3\]"),
        ({"key_padding_mask": ct.zeros(3, 2)}, ct.ShapeError, r"key_padding_mask must be \[2, 3\]"),
        ({"attn_mask": ct.zeros(3, 3).long()}, ct.DTypeError, "bools or floats"),
        ({"is_causal": True}, RuntimeError, "attn_mask, which is missing"),
    ],
)
def test_mistakes(changes, error, message):
    inputs = dict.fromkeys(("query", "key", "value"), ct.zeros(3, 2, 6))
    with pytest.raises(error, match=message):
        nn.MultiheadAttention(6, 3)(**inputs | changes)


def test_wrong_settings():
    with pytest.raises(ValueError, match="divisible by num_heads"):
        nn.MultiheadAttention(6, 4)
    with pytest.raises(RuntimeError, match="'relu', 'gelu' or a function"):
        nn.TransformerEncoderLayer(6, 3, activation="swish")
    with pytest.raises(TypeError, match="SDPBackend"), nn.attention.sdpa_kernel("math"):
        pass
