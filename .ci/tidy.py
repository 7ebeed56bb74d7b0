"""Runs clang-tidy on the .cpp files among those named, which also checks the headers that they include.

A pass leaves a stamp in the user's cache folder, named by a hash of all that decides the result: the file,
every header that it includes, its compiler flags, the configs and clang-tidy's version. A file whose stamp
exists is skipped, in any checkout.

With --new, it checks only what differs from the commit named in .ci/tidied, where every file passed.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
STAMPS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "baton/tidy"
# Version 22 passes over system headers, which makes it three times as quick as 19.
TIDY = ["clang-tidy-22", "-p", str(BUILD), "--quiet"]

Command = list[str]


def compile_commands() -> dict[Path, list[Command]]:
    """For each source, the commands that compile it, less their output files."""
    commands: dict[Path, list[Command]] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        output = words.index("-o")
        commands.setdefault(Path(entry["file"]).resolve(), []).append(words[:output] + words[output + 2 :])
    return commands


@functools.cache
def tidy_version() -> str:
    return subprocess.check_output([TIDY[0], "--version"], text=True)


@functools.cache
def content_hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def included(commands: list[Command]) -> list[Path]:
    rules = [subprocess.check_output([*command, "-M"], cwd=BUILD, text=True) for command in commands]
    return [BUILD / name for rule in rules for name in shlex.split(rule.replace("\\\n", " "))[1:]]


def changed_files() -> set[Path] | None:
    """None if that cannot be told, as in a shallow clone, or if the checks themselves have changed."""
    base = (ROOT / ".ci/tidied").read_text().strip()
    names: list[str] = []
    for question in (
        ["diff", "--name-only", "--diff-filter=d", base],
        ["ls-files", "-o", "--exclude-standard"],
    ):
        answer = subprocess.run(["git", *question], cwd=ROOT, capture_output=True, text=True, check=False)
        if answer.returncode != 0:
            return None
        names += answer.stdout.splitlines()
    return None if any(name.endswith(".clang-tidy") for name in names) else {ROOT / name for name in names}


def only_new(sources: list[Path], commands: dict[Path, list[Command]]) -> list[Path]:
    """The sources that have changed, and for each changed header at least one that includes it."""
    changed = changed_files()
    if changed is None:
        return sources
    unseen = {file for file in changed if file.suffix == ".h"}
    folders = {header.parent for header in unseen}
    chosen = []
    for source in sorted(sources, key=lambda file: (file not in changed, file.parent not in folders)):
        files = {file.resolve() for file in included(commands.get(source, []))} if unseen else set()
        if source in changed or files & unseen:
            chosen.append(source)
        unseen -= files
    return chosen


def stamp_of(source: Path, commands: list[Command]) -> Path:
    inputs = [config for folder in source.parents if (config := folder / ".clang-tidy").exists()]
    inputs += included(commands)
    facts = [tidy_version(), TIDY, commands, [(str(file), content_hash(file)) for file in inputs]]
    return STAMPS / hashlib.sha256(str(facts).replace(str(ROOT), "").encode()).hexdigest()


def check(source: Path, commands: list[Command]) -> str:
    """Returns "passed", "skipped" or "failed"."""
    if not commands:
        print(f"{source} is in no CMake target", flush=True)
        return "failed"
    stamp = stamp_of(source, commands)
    if stamp.exists():
        return "skipped"
    result = subprocess.run([*TIDY, source], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(f"{source}:\n{result.stdout}{result.stderr}", flush=True)
        return "failed"
    stamp.touch()
    return "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--new", action="store_true")
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()
    sources = [file.resolve() for file in arguments.files if file.suffix == ".cpp"]
    commands = compile_commands()
    if arguments.new:
        sources = only_new(sources, commands)
    STAMPS.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        outcomes = list(pool.map(lambda source: check(source, commands.get(source, [])), sources))
    failed, skipped = outcomes.count("failed"), outcomes.count("skipped")
    print(
        f"clang-tidy: faults in {failed} of {len(sources)} files; {skipped} were unchanged since they passed"
    )
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
