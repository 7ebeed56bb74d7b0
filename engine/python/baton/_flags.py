"""Keyword arguments as flags of `baton serve`."""

import json
from collections.abc import Mapping

# vLLM's. baton runs no code of a checkpoint's, and logs statistics only with `log_stats_interval`.
_WITHOUT_EFFECT = {"trust_remote_code", "disable_log_stats"}


def _spell(value: object) -> str:
    if isinstance(value, bool | Mapping):
        return json.dumps(value)
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)


def as_arguments(flags: Mapping[str, object]) -> list[str]:
    """None leaves a flag out."""
    given = {
        name: value for name, value in flags.items() if value is not None and name not in _WITHOUT_EFFECT
    }
    if "dtype" in given:
        given["dtype"] = str(given["dtype"]).removeprefix("torch.")
    return [f"--{name}={_spell(value)}" for name, value in given.items()]
