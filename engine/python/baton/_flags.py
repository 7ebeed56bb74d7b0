"""Keyword arguments as flags of `baton serve`."""

import json
from collections.abc import Mapping


def _spell(value: object) -> str:
    if isinstance(value, bool | Mapping):
        return json.dumps(value)
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)


def as_arguments(flags: Mapping[str, object]) -> list[str]:
    """None leaves a flag out."""
    return [f"--{name}={_spell(value)}" for name, value in flags.items() if value is not None]
