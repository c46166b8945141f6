"""torch's attention in plain calls, so that its dropout and its dense layers can be seen."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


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
    return _weights(query, key, attn_mask, dropout_p, is_causal, scale) @ value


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
    average_attn_weights: bool,
    use_separate_proj_weight: bool,
    static_k: Tensor | None,
    static_v: Tensor | None,
    **_: object,
) -> tuple[Tensor, Tensor]:
    """As `F.multi_head_attention_forward`, on [position, sample, feature]."""
    has_extras = any(x is not None for x in (key_bias, value_bias, static_k, static_v))
    if has_extras or add_zero_attn or use_separate_proj_weight or query.dim() != 3:
        raise NotImplementedError
    if query is key is value:
        parts = F.linear(query.transpose(0, 1), in_weight, in_bias).unflatten(2, (3, heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4).unbind()
    else:
        biases = [None] * 3 if in_bias is None else in_bias.chunk(3)
        query, key, value = (
            F.linear(x, weight, bias).unflatten(2, (heads, -1)).permute(1, 2, 0, 3)
            for x, weight, bias in zip((query, key, value), in_weight.chunk(3), biases, strict=True)
        )
    # `nn.MultiheadAttention` has made both masks into numbers to add.
    mask = attn_mask
    if mask is not None and mask.dim() == 3:
        mask = mask.unflatten(0, (-1, heads))
    if key_padding_mask is not None:
        mask = key_padding_mask[:, None, None] + (0 if mask is None else mask)
    weights = _weights(query, key, mask, dropout_p if training else 0.0)
    mixed = F.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return mixed.transpose(0, 1), weights.mean(dim=1) if average_attn_weights else weights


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
