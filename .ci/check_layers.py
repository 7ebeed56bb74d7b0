"""Checks that each C++ file named on the command line includes only from its own folder and those below."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["common", "kernels", "comm", "cache_manager", "worker", "engine", "launch", "tests"]  # lowest first
PUBLIC = "baton"  # include/baton, as it is included


def allowed_for(file: Path) -> list[str]:
    """The public headers, and what stands for a user's program, see nothing else."""
    if file.parts[0] == "include" or file.parts[:2] == ("launch", "examples"):
        return [PUBLIC]
    if file.parts[0] not in LAYERS:
        return []
    below = LAYERS[: LAYERS.index(file.parts[0]) + 1]
    return [*below, PUBLIC] if "launch" in below or file.parts[:2] == ("engine", "python") else below


def faults(file: Path) -> Iterator[str]:
    allowed = allowed_for(file)
    if not allowed:
        yield f"{file}: lies in none of include, {', '.join(LAYERS)}"
        return
    for number, line in enumerate(file.read_text().split("\n"), start=1):
        if include := re.match(r'\s*#\s*include\s*(["<])(.+?)[">]', line):
            parts = include[2].split("/")
            ours = include[1] == '"' or parts[0] in LAYERS
            if ours and (parts[0] not in allowed or ".." in parts):
                yield f"{file}:{number}: includes {include[2]}; expected a path under {', '.join(allowed)}"


def main() -> None:
    found = [fault for name in sys.argv[1:] for fault in faults(Path(name))]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
