"""The command that gives a stored run's weights again, for anyone who has its data and code.

It spells out every setting that is not a default. So it needs no experiment, arm or config folder,
any of which may be private or have changed since.
"""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from fedreplay.description import DEFAULTS, Description, argument_key, is_of_a_part, section
from fedreplay.migration import Row
from fedreplay.settings import FUNCTIONS, PARTS, flatten
from fedreplay.tracking.privacy import FILES, Variable, parsed, public_value

# They are the same in any folder, and their config files imply nothing else.
BENCHMARKS = ("mnist", "mnist5k", "fashion_mnist", "cifar10")
LABELS = ("experiment", "scaled_down")  # they say where a run belongs, and change no weight
MAX_EXACT = 3000  # characters; MLflow cuts a param off at 6,000, which would spoil the run's record


def exact_arguments(nodes: Mapping[str, Mapping[str, Any]]) -> str:
    """As JSON, those of the parts' arguments that their params would give back changed, such as
    the text "007", or a key with a dot."""
    exact = {
        argument_key(kind, name): value
        for kind, node in nodes.items()
        for name, value in node.items()
        if _nested(dict(flatten({name: value}))) != {name: value}
    }
    text = json.dumps(exact)
    return text if exact and len(text) <= MAX_EXACT else ""


def command_of(row: Row) -> str:
    """Empty for a server whose clients were on other hosts, which no one command repeats."""
    if row.get("agents.role"):
        return ""
    settings = {
        name: row[name]
        for name in Description(row).deciding
        if not is_of_a_part(name) and name not in LABELS
    }
    is_benchmark = settings.get("data", DEFAULTS["data"]) in BENCHMARKS
    if not is_benchmark:  # as data=, it would bring its own partition, model or rate
        settings["data.name"] = settings.pop("data")
    chosen = [key for key in ("data", "data.name", "partition") if key in settings]
    groups = [f"{key}={settings.pop(key)}" for key in chosen]
    last = {"seed": row["seed"], "workers": row.get("threads") or row.get("workers")}
    if row.get("device") not in (None, "", DEFAULTS["device"]):
        last["device"] = row["device"]
    values = {name: _setting(text) for name, text in (settings | last).items() if text}
    for name in values.keys() & FILES:
        values[name] = public_value(name, values[name], row.get("folder"))
    words = [
        *groups,
        *(word for kind in FUNCTIONS for word in _added(kind, row)),
        *(word for kind in PARTS for word in _part(kind, row)),
        *(f"{name}={spelt(value)}" for name, value in values.items()),
    ]
    if not is_benchmark and _has_own_folder(row):
        words.append(f"data_dir={spelt(Variable('DATA_DIR'))}")
    return shlex.join(["fedreplay", *words])


def _setting(text: str) -> Any:
    """A column that is called 1.50 is no number."""
    value = parsed(text)
    return value if json.dumps(value, separators=(",", ":")) == text else text


def _has_own_folder(row: Row) -> bool:
    """Without data_dir, the command would read other data, and might not notice."""
    if "data_dir" in row:
        return row["data_dir"] != DEFAULTS["data_dir"]
    return row["data"] == "image_folder"


def _part(kind: str, row: Row) -> Iterator[str]:
    target = row.get(f"{kind}._target_")
    if not target:
        return
    if target != DEFAULTS[f"{kind}._target_"]:
        name = row[kind] if target.startswith("fedreplay.") else target
        is_option = re.fullmatch(r"[\w.]+", name, re.ASCII)
        yield f"{kind}={name}" if is_option else f"{kind}._target_={spelt(target)}"
    yield from _added(kind, row)


def _added(kind: str, row: Row) -> Iterator[str]:
    for key, value in _arguments(kind, row).items():
        yield f"+{key}={spelt(public_value(key, value, row.get('folder')))}"


def _arguments(kind: str, row: Row) -> dict[str, Any]:
    keys = (key for key in row if key.startswith(f"{kind}.") and is_of_a_part(key))
    texts = {key: row[key] for key in keys if row[key] and key != f"{kind}._target_"}
    given = _nested(texts).get(kind, {})
    if kind in FUNCTIONS:
        given |= given.pop("arguments", {})
    exact = json.loads(row.get("arguments") or "{}")
    likely = {argument_key(kind, name): value for name, value in given.items()}
    return likely | {key: value for key, value in exact.items() if section(key) == kind}


def _nested(params: Mapping[str, str]) -> dict[str, Any]:
    """The likeliest inverse of `flatten`. An empty text is how a table says that there is none."""
    tree: dict[str, Any] = {}
    for key, text in params.items():
        *parents, name = key.split(".")
        node = tree
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        if text:
            node[name] = parsed(text)
    return tree


def spelt(value: Any) -> str:
    """In the grammar of Hydra's overrides."""
    match value:
        case Variable(name):
            return f"${{oc.env:{name}}}"
        case dict():
            keys = (re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", key) for key in value)
            pairs = zip(keys, map(spelt, value.values()), strict=True)
            return "{" + ",".join(f"{key}:{each}" for key, each in pairs) + "}"
        case list():
            return f"[{','.join(map(spelt, value))}]"
        case str():
            return _spelt_text(value)
        case float():
            return repr(value)
    return json.dumps(value)


def _spelt_text(text: str) -> str:
    is_word = re.fullmatch(r"[a-zA-Z][\w./-]*", text, re.ASCII)
    if is_word and text.lower() not in ("true", "false", "null", "inf", "nan"):
        return text
    # OmegaConf would take ${ for an interpolation, and the backslashes before it for escapes.
    escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return QuotedString(escaped, Quote.double).with_quotes()
