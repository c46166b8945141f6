"""The installed commands."""

from fedreplay.imports import uncollected

with uncollected():  # each of them needs the settings, and with those torch
    import fedreplay.settings  # noqa: F401
