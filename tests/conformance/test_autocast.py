"""The dtypes of results under autocast, against PyTorch's."""

import pytest
import torch

import cotan as ct

# `x` is a matrix of 4x4, and `y` is another, in float32.
CALLS = """
x @ y
x.addmm(y, y)
x.mv(y[0].to(x.dtype))
x.softmax(0)
x.exp().sum()
x.prod()
t.cat([x, y])
t.einsum("ij,jk", x, y)
t.tensordot(x, x)
t.cdist(x, y)
t.linalg.inv(x)
t.linalg.solve(x, y)
t.linalg.svdvals(x)
t.linalg.multi_dot([x, x, x])
F.cross_entropy(x, t.arange(4))
F.binary_cross_entropy_with_logits(x, y)
F.kl_div(x, y, reduction="sum")
F.mse_loss(x, y)
F.scaled_dot_product_attention(x[None], y[None], y[None])
nn.Linear(4, 4)(x)
nn.Conv1d(4, 4, 1)(x)
nn.ConvTranspose2d(1, 1, 2)(x[None])
nn.LayerNorm(4)(x)
nn.GroupNorm(2, 4)(x)
nn.BatchNorm1d(4)(x)
nn.PReLU()(x)
nn.MultiheadAttention(4, 2)(x, x, x)[0]
nn.MultiheadAttention(4, 2)(x, x, x, need_weights=False, attn_mask=y)[0]
nn.TransformerEncoderLayer(4, 2, 8)(x)
nn.RNN(4, 4)(x)[0]
""".strip().splitlines()


@pytest.mark.parametrize("given", ["float32", "bfloat16"])
@pytest.mark.parametrize("call", CALLS)
def test_dtypes(call, given):
    def dtype_in(t):
        x = (t.rand(4, 4) + 4 * t.eye(4)).to(getattr(t, given)).requires_grad_()
        names = {"t": t, "nn": t.nn, "F": t.nn.functional, "x": x, "y": t.rand(4, 4)}
        with t.autocast("cpu"):
            result = eval(call, names)
        result.sum().backward()
        return str(result.dtype).partition(".")[2]

    assert dtype_in(ct) == dtype_in(torch)
