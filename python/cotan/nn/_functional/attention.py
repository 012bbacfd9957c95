"""Attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cotan as ct
from cotan import Tensor
from cotan._C import ops

__all__ = ["multi_head_attention_forward"]


_NAME = "multi-head attention"


def check_inputs(query: Tensor, key: Tensor, value: Tensor, width: int, batch_axis: int) -> None:
    """Fails unless these are three sequences, or three batches of them, that fit together."""
    rank = query.dim()
    if rank not in (2, 3) or key.dim() != rank or value.dim() != rank:
        problem = "all have 2 dimensions, or all 3"
    elif query.size(-1) != width:
        problem = f"have a query of width embed_dim, {width}"
    elif key.shape[:-1] != value.shape[:-1]:
        problem = "have a value for each key"
    elif rank == 3 and key.size(batch_axis) != query.size(batch_axis):
        problem = "have one batch size"
    else:
        return
    shapes = f"{list(query.shape)}, {list(key.shape)} and {list(value.shape)}"
    raise ct.ShapeError(f"{_NAME}: query, key and value must {problem}, but they are {shapes}")


def project(
    inputs: Sequence[Tensor], weights: Tensor | Sequence[Tensor | None], bias: Tensor | None
) -> Sequence[Tensor]:
    """Query, key and value after their linear maps, whose weights may be stacked in one tensor."""
    query, key, value = inputs
    if isinstance(weights, Tensor):
        if query is key is value:
            return ops.linear(query, weights, bias).chunk(3, -1)
        weights = weights.chunk(3)
    biases = (None,) * 3 if bias is None else bias.chunk(3)
    projected = []
    for x, weight, offset, letter in zip(inputs, weights, biases, "qkv"):
        if weight is None:
            raise ct.ArgumentError(f"{_NAME}: the weight that projects {letter} is None")
        projected.append(ops.linear(x, weight, offset))
    return projected


def split_heads(x: Tensor, heads: int, batch_axis: int) -> Tensor:
    """A view of a sequence or a batch as [batch, heads, length, the width of a head]."""
    if heads < 1 or x.size(-1) % heads:
        raise ct.ShapeError(f"{_NAME}: a width of {x.size(-1)} does not divide into {heads} heads")
    batch = x.unsqueeze(batch_axis) if x.dim() == 2 else x
    return batch.unflatten(2, (heads, x.size(-1) // heads)).permute(
        batch_axis, 2, 1 - batch_axis, 3
    )


def join_heads(x: Tensor, is_batched: bool, batch_axis: int) -> Tensor:
    """Undoes `split_heads`."""
    batch = (x.permute(2, 0, 1, 3) if batch_axis else x.transpose(1, 2)).flatten(2)
    return batch if is_batched else batch.squeeze(batch_axis)


def _additive(name: str, mask: Tensor, shapes: Sequence[tuple[int, ...]], like: Tensor) -> Tensor:
    if tuple(mask.shape) not in shapes:
        wanted = " or ".join(str(list(shape)) for shape in shapes)
        raise ct.ShapeError(f"{_NAME}: {name} must be {wanted}, but it is {list(mask.shape)}")
    if mask.dtype == ct.bool:
        return ct.where(mask, -math.inf, like.new_zeros(()))
    if not mask.is_floating_point():
        raise ct.DTypeError(f"{_NAME}: {name} must hold bools or floats, not {mask.dtype}")
    return mask.to(like.dtype)


def merged_mask(
    attn_mask: Tensor | None, padding: Tensor | None, query: Tensor, keys: int, is_batched: bool
) -> Tensor | None:
    """What both masks add to the scores, for a query that is split into heads."""
    batch, heads, queries, _ = query.shape
    if attn_mask is not None:
        shapes = (queries, keys), (batch * heads, queries, keys)
        attn_mask = _additive("attn_mask", attn_mask, shapes, query)
        attn_mask = attn_mask.unflatten(0, (batch, heads)) if attn_mask.dim() == 3 else attn_mask
    if padding is None:
        return attn_mask
    shape = (batch, keys) if is_batched else (keys,)
    padding = _additive("key_padding_mask", padding, [shape], query).reshape(batch, 1, 1, keys)
    return padding if attn_mask is None else attn_mask + padding


def _with_extra_rows(x: Tensor, learned: Tensor | None, add_zero: bool) -> Tensor:
    batch, heads, _, width = x.shape
    rows = [] if learned is None else [learned.reshape(heads, 1, width).to(x.dtype)]
    rows += [x.new_zeros(())] * add_zero
    return ct.cat([x, *(row.expand(batch, heads, 1, width) for row in rows)], 2) if rows else x


def attend(
    heads: Sequence[Tensor],
    is_batched: bool,
    *,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    key_padding_mask: Tensor | None,
    need_weights: bool,
    attn_mask: Tensor | None,
    average_attn_weights: bool,
    is_causal: bool,
) -> tuple[Tensor, Tensor | None]:
    """Each head's output, and the weights, for a query, key and value that are split into heads."""
    query, key, value = heads
    keys = key.size(2)
    if is_causal and attn_mask is None:
        raise ct.ArgumentError(
            f"{_NAME}: is_causal only describes attn_mask, which is missing; "
            "Transformer.generate_square_subsequent_mask makes one"
        )
    if (bias_k is None) != (bias_v is None):
        raise ct.ArgumentError(f"{_NAME}: give both bias_k and bias_v, or neither")
    is_causal = is_causal and key_padding_mask is None and not need_weights
    mask = None if is_causal else merged_mask(attn_mask, key_padding_mask, query, keys, is_batched)
    key = _with_extra_rows(key, bias_k, add_zero_attn)
    value = _with_extra_rows(value, bias_v, add_zero_attn)
    if mask is not None and key.size(2) > keys:
        mask = ct.cat([mask, mask.new_zeros(*mask.shape[:-1], key.size(2) - keys)], -1)
    if not need_weights:
        return ops.scaled_dot_product_attention(query, key, value, mask, dropout_p, is_causal), None
    scores = query / math.sqrt(query.size(-1)) @ key.mT
    if mask is not None:  # a hidden score may be inf or NaN
        scores = ops.where(mask == -math.inf, -math.inf, scores + mask)
    weights = ops.dropout(scores.softmax(-1), dropout_p, True)
    shown = weights.mean(1) if average_attn_weights else weights
    return weights @ value, shown if is_batched else shown.squeeze(0)


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `MultiheadAttention` computes, for [length, batch, width] or [length, width].

    `static_k` and `static_v` replace the projected key and value, as [batch * heads, keys, width].
    """
    check_inputs(query, key, value, embed_dim_to_check, 1)
    separate = q_proj_weight, k_proj_weight, v_proj_weight
    weights = separate if use_separate_proj_weight or in_proj_weight is None else in_proj_weight
    projected = project((query, key, value), weights, in_proj_bias)
    heads = [split_heads(x, num_heads, 1) for x in projected]
    for place, static in (1, static_k), (2, static_v):
        if static is not None:
            if bias_k is not None:
                raise ct.ArgumentError(f"{_NAME}: a static key or value takes no bias_k or bias_v")
            heads[place] = static.unflatten(0, heads[0].shape[:2])
    is_batched = query.dim() == 3
    mixed, shown = attend(
        heads,
        is_batched,
        bias_k=bias_k,
        bias_v=bias_v,
        add_zero_attn=add_zero_attn,
        dropout_p=dropout_p if training else 0.0,
        key_padding_mask=key_padding_mask,
        need_weights=need_weights,
        attn_mask=attn_mask,
        average_attn_weights=average_attn_weights,
        is_causal=is_causal,
    )
    return ops.linear(join_heads(mixed, is_batched, 1), out_proj_weight, out_proj_bias), shown
