"""Pre-trained models and fitted selectors, shared by the runs that would make the same."""

from collections.abc import Callable
from typing import Any

from fedreplay.description import short_hash
from fedreplay.reading import READS, own_modules, unchanged
from fedreplay.settings import Settings
from fedreplay.tracking.identity import named_files, source_hash
from fedreplay.tracking.states import load_state, save_state
from fedreplay.tracking.store import Store


def cached(
    store: Store, settings: Settings, part: str, inputs: Any, make: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    nodes = {part: getattr(settings, part)}
    name = f"{part}-{short_hash(inputs, source_hash(nodes), named_files(nodes))}"
    path = store.folder / "cache" / f"{name}.safetensors"
    with store.lock(name):
        kept = None if settings.force else load_state(path)
        if kept and unchanged(kept["files"]):
            READS.add(kept["files"])
            return kept["state"]  # type: ignore[no-any-return]
        state = make()
        save_state(path, {"state": state, "files": READS.files() if own_modules(nodes) else {}})
    return state
