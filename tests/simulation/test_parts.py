import sys

import pytest

from fedreplay import parts
from fedreplay.errors import FedreplayError
from fedreplay.settings import Settings

OFFERS = vars(Settings()) | {"seed": 7, "num_classes": 3, "image_shape": (1, 8, 8)}


def switches(robust=False, trust=0.5, reward="mean", seed=True, attack: float | None = None):
    return locals()


def takers(oort, seed=0, num_classes=10, fleet=None, image_shape=[3, 32, 32]):  # noqa: B006
    return locals()


def node(target, **keys):
    return {"_target_": f"{__name__}.{target.__name__}", **keys}


def test_a_default_of_another_kind_is_kept():
    assert parts.build("selector", node(switches), OFFERS) == switches()


def test_a_default_of_the_offered_kind_or_none_gives_way():
    got = parts.build("selector", node(takers), OFFERS)
    assert got == takers(OFFERS["oort"], 7, 3, OFFERS["fleet"], (1, 8, 8))


def test_a_key_of_the_node_wins():
    assert "seed" not in parts.offered("selector", node(takers, seed=1), OFFERS)
    assert parts.build("selector", node(takers, seed=1), OFFERS)["seed"] == 1


def test_a_function_is_found_before_the_module_of_its_name():
    models = pytest.importorskip("torchvision.models")
    assert parts.locate("model", {"_target_": "torchvision.models.alexnet"}) is models.alexnet
    inside = {"_target_": "torchvision.models.alexnet.AlexNet"}
    assert parts.locate("model", inside) is models.AlexNet
    with pytest.raises(FedreplayError, match="must name a class or a function"):
        parts.locate("model", {"_target_": "torchvision.models.resnet"})


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_an_annotation_may_name_what_only_a_type_checker_imports(here):
    (here / "hinted.py").write_text(
        "from typing import TYPE_CHECKING\n"
        "if TYPE_CHECKING:\n"
        "    from numbers import Integral\n"
        "def make(seed: Integral | None):\n"
        "    return seed\n"
    )
    assert parts.build("selector", {"_target_": "hinted.make"}, {"seed": 7}) == 7
