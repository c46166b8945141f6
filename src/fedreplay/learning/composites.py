"""torch's composite functions in plainer calls, so that their dropout and layers can be seen."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import wrap_torch_function

RECURRENT = {torch.lstm, torch.gru}


def scaled_dot_product(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As `F.scaled_dot_product_attention`."""
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    if dropout_p or not query.dim() == key.dim() == value.dim() == 4:
        return _weights(query, key, attn_mask, dropout_p, is_causal, scale) @ value
    masks = [] if attn_mask is None else [attn_mask[(None,) * (4 - attn_mask.dim())]]
    return attend(query, key, value, *masks, is_causal=is_causal, scale=scale)


@wrap_torch_function(lambda *tensors, **_: tensors)
def attend(*tensors: Any, **options: Any) -> Tensor:
    """Attention without dropout, as one call. Queries, keys, values and any mask have four axes."""
    return F.scaled_dot_product_attention(*tensors, **options)


def multi_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor | None,
    key_bias: Tensor | None,
    value_bias: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_weight: Tensor,
    out_bias: Tensor | None,
    *,
    training: bool,
    key_padding_mask: Tensor | None,
    attn_mask: Tensor | None,
    need_weights: bool,
    average_attn_weights: bool,
    use_separate_proj_weight: bool,
    static_k: Tensor | None,
    static_v: Tensor | None,
    **_: object,
) -> tuple[Tensor, Tensor | None]:
    """As `F.multi_head_attention_forward`, on [position, sample, feature]."""
    has_extras = any(x is not None for x in (key_bias, value_bias, static_k, static_v))
    if has_extras or add_zero_attn or use_separate_proj_weight or query.dim() != 3:
        raise NotImplementedError
    if query is key is value:
        parts = F.linear(query.transpose(0, 1), in_weight, in_bias).chunk(3, dim=2)
    else:
        biases = [None] * 3 if in_bias is None else in_bias.chunk(3)
        parts = tuple(
            F.linear(x.transpose(0, 1), weight, bias)
            for x, weight, bias in zip((query, key, value), in_weight.chunk(3), biases, strict=True)
        )
    query, key, value = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
    # `nn.MultiheadAttention` has made both masks into numbers to add.
    mask = attn_mask
    if mask is not None and mask.dim() == 3:
        mask = mask.unflatten(0, (-1, heads))
    if key_padding_mask is not None:
        mask = key_padding_mask[:, None, None] + (0 if mask is None else mask)
    p, weights = dropout_p if training else 0.0, None
    if need_weights:
        weights = _weights(query, key, mask, p)
        mixed, weights = weights @ value, weights.mean(dim=1) if average_attn_weights else weights
    else:
        mixed = scaled_dot_product(query, key, value, mask, p)
    return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias).transpose(0, 1), weights


def _weights(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    scores = query * (query.size(-1) ** -0.5 if scale is None else scale) @ key.mT
    if is_causal:
        scores = scores + scores.new_full(scores.shape[-2:], -math.inf).triu(1)
    if mask is None:
        return F.dropout(scores.softmax(-1), dropout_p)
    if mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -math.inf).to(scores.dtype)
    sees_nothing = mask.isneginf().all(-1, keepdim=True)  # such a position gets zeros
    weights = (scores + mask.masked_fill(sees_nothing, 0)).softmax(-1) * ~sees_nothing
    return F.dropout(weights, dropout_p)


def layer_by_layer(
    function: Callable[..., tuple[Tensor, ...]],
    x: Tensor,
    firsts: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout_p: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """As `torch.lstm` or `torch.gru`, which is the `function`."""
    count, directions, lasts = len(weights) // layers, 1 + bidirectional, []
    for layer in range(layers):
        span = slice(layer * directions, (layer + 1) * directions)
        own = firsts[span] if isinstance(firsts, Tensor) else [first[span] for first in firsts]
        x = F.dropout(x, dropout_p, training) if layer else x
        options = (has_biases, 1, 0.0, training, bidirectional, batch_first)
        x, *last = function(x, own, weights[layer * count : (layer + 1) * count], *options)
        lasts.append(last)
    return x, *(torch.cat(each) for each in zip(*lasts, strict=True))


def has_layers(function: Any, args: Any) -> bool:
    """Whether this is a recurrent call of several layers, on sequences that are not packed."""
    return function in RECURRENT and not isinstance(args[3], list | tuple) and args[4] > 1
