"""A model, made from its `_target_` and checked against the data."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from fedreplay import parts
from fedreplay.randomness import generator, seeded_globals


def build_model(
    model: Mapping[str, Any] | nn.Module, seed: int, image_shape: tuple[int, ...], classes: int
) -> nn.Module:
    """`model` is a config's node, or a module that the caller made."""
    if not isinstance(model, Mapping):
        return model
    offers = {"image_shape": image_shape, "in_channels": image_shape[0], "num_classes": classes}
    if str(model.get("_target_")).startswith("torchvision."):  # which hides it in **kwargs
        model = {"num_classes": classes, **model}
    with seeded_globals(generator(seed, "first weights")):
        return parts.build("model", model, offers)  # type: ignore[no-any-return]
