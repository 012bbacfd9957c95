"""Multi-head attention."""

from __future__ import annotations

import cotan as ct
from cotan import Tensor
from cotan._C import ops
from cotan.nn import init
from cotan.nn._functional.attention import attend, check_inputs, join_heads, project, split_heads
from cotan.nn.modules._weighted import Device, empty_parameter
from cotan.nn.modules.linear import NonDynamicallyQuantizableLinear
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter


class MultiheadAttention(Module):
    """Projects query, key and value, attends in `num_heads` heads, and projects the result.

    `add_bias_kv` appends a learned key and value to each sequence, and `add_zero_attn` zeros.
    """

    in_proj_weight: Parameter | None
    in_proj_bias: Parameter | None
    q_proj_weight: Parameter | None
    k_proj_weight: Parameter | None
    v_proj_weight: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        if embed_dim <= 0 or num_heads <= 0 or embed_dim % num_heads:
            raise ValueError(
                "MultiheadAttention: embed_dim and num_heads must be positive, and embed_dim "
                f"divisible by num_heads, but they are {embed_dim} and {num_heads}"
            )
        super().__init__()
        self.embed_dim = embed_dim
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.num_heads = num_heads
        self.head_dim = embed_dim // num_heads
        self.dropout = dropout
        self.add_zero_attn = add_zero_attn
        self.batch_first = batch_first
        self._qkv_same_embed_dim = is_stacked = self.kdim == self.vdim == embed_dim
        for name, wanted, shape in (
            ("in_proj_weight", is_stacked, (3 * embed_dim, embed_dim)),
            ("q_proj_weight", not is_stacked, (embed_dim, embed_dim)),
            ("k_proj_weight", not is_stacked, (embed_dim, self.kdim)),
            ("v_proj_weight", not is_stacked, (embed_dim, self.vdim)),
            ("in_proj_bias", bias, (3 * embed_dim,)),
            ("bias_k", add_bias_kv, (1, 1, embed_dim)),
            ("bias_v", add_bias_kv, (1, 1, embed_dim)),
        ):
            self.register_parameter(name, empty_parameter(shape, device, dtype) if wanted else None)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        for fill, params in (
            (init.xavier_uniform_, (self.in_proj_weight, *separate)),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for param in params:
                if param is not None:
                    fill(param)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the weights as [batch, queries, keys] or [batch, heads, queries, keys].

        A bool mask is true where attention is forbidden, and a float one is added to the scores.
        `key_padding_mask` is [batch, keys]. `attn_mask` is [queries, keys] or [batch * heads,
        queries, keys], and `is_causal` promises that it is the causal one. `need_weights=False` is
        quicker, and never stores the weights.
        """
        batch_axis, is_batched = 0 if self.batch_first else 1, query.dim() == 3
        check_inputs(query, key, value, self.embed_dim, batch_axis)
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        stacked = self.in_proj_weight
        weights = separate if stacked is None else stacked
        projected = project((query, key, value), weights, self.in_proj_bias)
        mixed, shown = attend(
            [split_heads(x, self.num_heads, batch_axis) for x in projected],
            is_batched,
            bias_k=self.bias_k,
            bias_v=self.bias_v,
            add_zero_attn=self.add_zero_attn,
            dropout_p=self.dropout if self.training else 0.0,
            key_padding_mask=key_padding_mask,
            need_weights=need_weights,
            attn_mask=attn_mask,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
        )
        joined = join_heads(mixed, is_batched, batch_axis)
        return ops.linear(joined, self.out_proj.weight, self.out_proj.bias), shown
