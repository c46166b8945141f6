"""Models with branches, attention, tokens and recurrence, stacked and on the plain loop."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fedreplay import models
from fedreplay.algorithms.moon import Moon, MoonSettings
from fedreplay.learning import composites
from fedreplay.learning.aggregation import weighted_mean
from fedreplay.learning.dropout import KeyedDropout, Masks
from fedreplay.learning.stacked.stack import stack_of
from fedreplay.randomness import CPU
from tests.learning.training import TASK, assert_same, made, textbook, train
from tests.samples import DEVICES

POSITIONS, WIDTH = 4, 6
SIZES, STEPS = [9, 7, 2], {"momentum": 0.5, "workers": 1}  # padded batches, and one of one sample


class Around(nn.Module):
    """`middle(self, x)` gets and gives [sample, position, feature]."""

    def __init__(self, middle, **parts):
        super().__init__()
        self.first, self.middle = nn.Linear(64, WIDTH), middle
        for name, part in parts.items():
            setattr(self, name, part)
        self.last = nn.Linear(WIDTH, 4)

    def forward(self, images):
        return self.last(self.middle(self, self.first(images.view(-1, POSITIONS, 64))).mean(dim=1))


def through(layer):
    return Around(lambda m, x: m.layer(x), layer=layer)


def encoder(**options):
    return nn.TransformerEncoderLayer(WIDTH, 2, 8, **{"batch_first": True} | options)


def parameter(*shape):
    return nn.Parameter(torch.randn(shape))


def causal():
    return torch.full((POSITIONS, POSITIONS), -math.inf, dtype=torch.float64).triu(1)


def with_class_token(m, x):
    x = torch.cat([m.token.expand(len(x), -1, -1), x], dim=1) + m.positions
    return m.layer(x)[:, :1]


def by_hand(m, x):
    """With the heads among the samples, as many write it."""
    query, key, value = (
        part.view(len(x), -1, 2, 3).transpose(1, 2).contiguous().view(-1, POSITIONS, 3)
        for part in m.layer(x).chunk(3, dim=-1)
    )
    scores = torch.einsum("bid,bjd->bij", query, key) / math.sqrt(key.size(-1))
    hidden = torch.ones(POSITIONS, POSITIONS, device=x.device).tril() == 0
    weights = F.dropout(scores.masked_fill_(hidden, -math.inf).softmax(-1), 0.2)
    return (weights @ value).view(-1, 2, POSITIONS, 3).transpose(1, 2).reshape(x.shape)


def asking(m, x):
    query = m.token.repeat(x.shape[0], 1, 1)
    padding = (x[..., 0] > 0) & (torch.arange(POSITIONS, device=x.device) > 0)
    found, weights = m.layer(query, x, x, key_padding_mask=padding)
    return found + weights @ x


def in_place(m, x):
    y = m.layer(x)
    y += x
    y[:, 0] = m.token
    total = torch.zeros(WIDTH, dtype=x.dtype, device=x.device).expand_as(y).clone()
    return total.add_(y).relu_()


def tokens(m, x):
    places = m.places(torch.arange(POSITIONS, device=x.device))
    return x + m.words((3 * x[..., 0].sigmoid()).long()) + places


def recurrent(kind, width=WIDTH, **options):
    def middle(m, x):
        is_first = m.layer.batch_first
        states, last = m.layer(x if is_first else x.transpose(0, 1))
        ends = sum(last) if isinstance(last, tuple) else last
        return m.out(states if is_first else states.transpose(0, 1)) + ends.sum(0)[:, None, :WIDTH]

    layer = kind(WIDTH, width, **options)
    return Around(middle, layer=layer, out=nn.Linear(width * (1 + layer.bidirectional), WIDTH))


GRAPHS = {
    "resnet": lambda: nn.Sequential(
        *(nn.Conv2d(1, 2, 4, 4), models.resnets.Block(2, 2), models.resnets.Block(2, 4)),
        *(nn.Flatten(), nn.Linear(16, 4)),
    ),
    "encoder": lambda: through(encoder(dropout=0.0)),
    "class token and dropout": lambda: Around(
        with_class_token,
        layer=encoder(norm_first=True, activation="gelu"),
        token=parameter(1, 1, WIDTH),
        positions=parameter(POSITIONS + 1, WIDTH),
    ),
    "positions first": lambda: Around(
        lambda m, x: m.layer(x.transpose(0, 1), m.mask.to(x)).transpose(0, 1),
        layer=nn.TransformerEncoder(encoder(batch_first=False), 1, enable_nested_tensor=False),
        mask=causal(),
    ),
    "causal function": lambda: Around(
        lambda m, x: F.scaled_dot_product_attention(x, x.tanh(), x, dropout_p=0.1, is_causal=True)
    ),
    "attention by hand": lambda: Around(by_hand, layer=nn.Linear(WIDTH, 3 * WIDTH)),
    "a learned query": lambda: Around(
        asking,
        layer=nn.MultiheadAttention(WIDTH, 3, batch_first=True),
        token=parameter(1, 1, WIDTH),
    ),
    "in place": lambda: Around(in_place, layer=nn.Linear(WIDTH, WIDTH), token=parameter(WIDTH)),
    "tokens": lambda: Around(
        tokens, words=nn.Embedding(3, WIDTH, padding_idx=1), places=nn.Embedding(POSITIONS, WIDTH)
    ),
    "1D convolution": lambda: through(
        nn.Sequential(nn.Conv1d(POSITIONS, 3, 3, padding=1), nn.GroupNorm(1, 3), nn.BatchNorm1d(3))
    ),
}
RECURRENT = {
    "lstm": lambda: recurrent(nn.LSTM, 40, batch_first=True),
    "gru": lambda: recurrent(nn.GRU, 16, bias=False, batch_first=True),
    "deep lstm": lambda: recurrent(nn.LSTM, num_layers=2, dropout=0.3, bidirectional=True),
    "deep gru": lambda: recurrent(nn.GRU, 9, num_layers=2, bidirectional=True),
}


def assert_stacked_like_plain(model, device="cpu", **options):
    stacked, used = train(model, SIZES, "lockstep", device, **STEPS | options)
    plain, _ = train(model, SIZES, "plain", **STEPS | options)
    assert used == {"lockstep"}
    assert_same([update.weights for update in stacked], [update.weights for update in plain])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_trains_in_lockstep_as_on_the_plain_loop(name, device):
    assert_stacked_like_plain(made(GRAPHS[name]), device)


@pytest.mark.parametrize("name", RECURRENT)
def test_so_does_a_recurrent_network(name):
    assert_stacked_like_plain(made(RECURRENT[name]))


@pytest.mark.parametrize("name", ["resnet", "class token and dropout", "lstm"])
def test_a_loss_that_takes_features_at_other_weights_is_lifted(name):
    model = made((GRAPHS | RECURRENT)[name])
    assert_stacked_like_plain(model, algorithm=Moon(MoonSettings(), model))


def test_a_residual_network_is_pooled():
    model, options = made(GRAPHS["resnet"]), {"only_mean": True, "workers": 1}
    pooled, used = train(model, [3, 4], "auto", **options)
    assert used == {"pooled"}
    assert_same(weighted_mean(pooled), weighted_mean(train(model, [3, 4], "plain", **options)[0]))


def test_a_call_that_acts_otherwise_on_a_larger_batch_is_not_pooled():
    def factory():
        return Around(lambda m, x: torch.cat([part.tanh() for part in x.split(12)]))

    updates, used = train(made(factory), [9, 9], "auto", workers=1, only_mean=True, batch_size=9)
    assert used == {"lockstep"}
    assert_same([update.weights for update in updates], textbook(factory, [9, 9], batch_size=9))


def changing_a_view(m, x):
    x[:, 0].mul_(2)
    return x


UNSTACKABLE = {
    "the batch's mean": lambda m, x: x - x.mean(dim=0),
    "a softmax over samples": lambda m, x: x.softmax(dim=0),
    "another order": lambda m, x: x + x.flip(0),
    "a neighbour": lambda m, x: x + x.roll(1, 0),
    "pairs": lambda m, x: (x[:, 0] @ x[:, 0].T @ x[:, 0])[:, None],
    "the batch size": lambda m, x: x / len(x),
    "a sample's place": lambda m, x: x + torch.arange(len(x))[:, None, None],
    "a threshold that the probe never passes": lambda m, x: x + (x > 1e6).cumsum(0),
    "a weight of zero": lambda m, x: x + (x * m.zero).cumsum(0),
    "a reshape across samples": lambda m, x: x.transpose(0, 1).reshape(x.shape),
    "attention over samples": lambda m, x: m.layer(x, x, x)[0],
    "a table of samples": lambda m, x: F.embedding((x[..., 0] > 0).long(), x[:, 0]),
    "a changed view": changing_a_view,
    "a value in Python": lambda m, x: x * m.zero.item(),
    "a shape by value": lambda m, x: x + x[x > 0].sum(),
}


@pytest.mark.parametrize("name", UNSTACKABLE)
def test_what_mixes_samples_or_cannot_be_followed_has_no_stacked_form(name):
    def stack(middle):
        parts = {"zero": nn.Parameter(torch.zeros(())), "layer": nn.MultiheadAttention(WIDTH, 2)}
        return stack_of(Around(middle, **parts), TASK, CPU, "float32")

    assert stack(lambda m, x: x.cumsum(1) * m.zero)
    assert stack(UNSTACKABLE[name]) is None


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True, "scale": 0.3},
        {"attn_mask": causal()},
        {"attn_mask": torch.ones(POSITIONS, POSITIONS).tril(-1).bool()},  # the first sees nothing
        {"enable_gqa": True},
    ],
)
def test_attention_in_plain_calls_is_torchs(options):
    heads = 2 if "enable_gqa" in options else 4
    shapes = [(3, count, POSITIONS, 5) for count in (4, heads, heads)]
    inputs = made(lambda: nn.ParameterList([parameter(*shape) for shape in shapes]))
    ours, theirs = (
        (y := attend(*inputs, **options), torch.autograd.grad(y.square().sum(), inputs))
        for attend in (composites.scaled_dot_product, F.scaled_dot_product_attention)
    )
    assert_same(ours, theirs)


@pytest.mark.parametrize(
    ("factory", "layers"), [(encoder, 4), (lambda: nn.GRU(WIDTH, 5, 3, dropout=0.1), 2)]
)
def test_dropout_within_torchs_layers_takes_our_masks_and_changes_nothing_else(factory, layers):
    class KeepingAll(Masks):
        def kept(self, layer, shape, p):
            return super().kept(layer, shape, 0) * (1 - p)  # which undoes the scaling

    layer, x = made(factory), made(lambda: parameter(3, POSITIONS, WIDTH))
    with KeyedDropout(KeepingAll(0, 0, 0)) as dropout:
        found = layer(x)
    assert dropout.layers == layers
    assert_same(found, layer.eval()(x))
