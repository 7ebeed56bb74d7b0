"""Runs every check on this host's GPUs, within ten minutes. It needs no network."""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from server import ROOT, VISIBLE_GPUS, Process

PROGRAMS = ROOT / "build/tests/gpu"
SIMULATED = "BATON_SIM" in os.environ
# The simulator is slow, and the limits are for a GPU that is rented by the minute.
PATIENCE = 10 if SIMULATED else 1
TOTAL_SECONDS, GRACE_SECONDS = 560 * PATIENCE, 10
# Most of a stage's time goes on starting CUDA and on waiting out deadlines, so stages can share a GPU.
AT_ONCE = max(1, min(4, len(os.sched_getaffinity(0)) // 2))
SUMMARY = re.compile(
    r"^(?:\* |\[  (?:PASSED|SKIPPED|FAILED) +\] \d|\d+ (?:passed|failed)|=+ .*SUMMARY).*", re.MULTILINE
)


@dataclass(frozen=True)
class Stage:
    name: str
    command: list[object]
    seconds: int
    impossible: str = ""  # why, if it cannot run here
    alone: bool = False  # it runs before the others, with the GPU to itself


def plan(bandwidth: float) -> list[Stage]:
    """What tells most comes first, in case time runs out."""
    kernels, collectives = PROGRAMS / "gpu_kernels_test", PROGRAMS / "gpu_collectives_test"
    others = sorted(set(PROGRAMS.glob("*_test")) - {kernels, collectives})
    speed = [sys.executable, Path(__file__).with_name("speed.py"), "--bandwidth", bandwidth]
    speed += ["--tiny"] if SIMULATED else []
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    no_sanitizer = "it needs a real GPU" if SIMULATED else "" if sanitizer else "it is not installed"

    def pytest(topic: str, *options: str) -> list[object]:
        file = ROOT / f"tests/e2e/test_gpu_{topic}.py"
        return [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", file, *options]

    def sanitized(tool: str) -> Stage:
        # Neither cuBLASLt's kernels nor the calls that it lets fail are ours to answer for.
        ours = ["--kernel-name", "kns=baton", "--report-api-errors", "no"]
        command: list[object] = [sanitizer, "--tool", tool, *ours, "--error-exitcode", 1, kernels]
        return Stage(tool, command, 150, no_sanitizer)

    return [
        Stage(kernels.name, [kernels], 60, alone=True),
        Stage("speed", speed, 200, alone=True),
        Stage("quantized-speed", [*speed, "--quantized"], 150, alone=True),
        Stage("experts-speed", [*speed, "--experts"], 80, alone=True),
        Stage("one-rank", pytest("numbers", "-k", "not ranks"), 240),
        Stage("ranks", pytest("numbers", "-k", "ranks"), 180),
        Stage("architectures", pytest("architectures"), 120),
        Stage("quantized", pytest("quantized"), 180),
        Stage("experts", pytest("experts"), 180),
        Stage("checkpoints", pytest("checkpoints"), 180),
        Stage("transfer", pytest("transfer"), 240),
        Stage("swap", pytest("swap"), 120),
        Stage("live", pytest("live"), 120),
        Stage(collectives.name, [collectives], 360),
        *(Stage(program.name, [program], 120) for program in others),
        *map(sanitized, ["memcheck", "racecheck", "synccheck"]),
    ]


def run(stage: Stage, deadline: float, env: dict[str, object], logs: Path) -> bool:
    """Reports in one write, since stages end in any order. Returns false if it failed."""
    start = time.monotonic()
    seconds = min(stage.seconds * PATIENCE, deadline - start)
    if stage.impossible or seconds < 1:
        why = f"not run, since {stage.impossible}" if stage.impossible else "FAILED: no time was left"
        sys.stdout.write(f"{stage.name}: {why}\n")
        return bool(stage.impossible)
    process = Process(stage.command, env)
    try:
        verdict = "ok" if process.wait(seconds) == 0 else "FAILED"
    except (subprocess.TimeoutExpired, TimeoutError):
        verdict = "FAILED: out of time"
        with contextlib.suppress(subprocess.TimeoutExpired, TimeoutError):
            process.stop(signal.SIGINT, GRACE_SECONDS)  # lets a Python stage end its servers
    (logs / f"{stage.name}.log").write_text(process.log)
    lines = SUMMARY.findall(process.log) + ([] if verdict == "ok" else process.log.splitlines()[-15:])
    details = "".join(f"    {line[:200]}\n" for line in dict.fromkeys(lines))
    sys.stdout.write(f"{stage.name}: {verdict} ({time.monotonic() - start:.0f} s)\n{details}")
    return verdict == "ok"


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/gpu-check run", description=__doc__)
    parser.add_argument("--logs", type=Path, default=ROOT / "build/gpu-check-logs", metavar="FOLDER")
    parser.add_argument("stages", nargs="*", help="only these")
    arguments = parser.parse_args()
    deadline = time.monotonic() + TOTAL_SECONDS
    probe = subprocess.run([PROGRAMS / "gpu_limits"], stdout=subprocess.PIPE, timeout=60, check=False)
    if probe.returncode != 0:
        sys.exit("No GPU can be used here. tests/on-simulator runs this without one.")
    limits = json.loads(probe.stdout)
    print(f"{limits['gpus']} x {limits['name']}{': the simulator, whose speeds mean nothing' * SIMULATED}")

    stages = {stage.name: stage for stage in plan(limits["bandwidth"])}
    if unknown := set(arguments.stages) - set(stages):
        parser.error(f"there is no stage {min(unknown)}; expected any of: {', '.join(stages)}")
    arguments.logs.mkdir(parents=True, exist_ok=True)
    chosen = [stages[name] for name in arguments.stages or stages]
    with tempfile.TemporaryDirectory() as cache:  # so that every cuBLASLt probe runs anew
        env = {
            "BATON_OWN_GPUS": limits["gpus"],
            "CUDA_VISIBLE_DEVICES": VISIBLE_GPUS,
            "XDG_CACHE_HOME": cache,
        }

        def failures(alone: bool) -> list[str]:
            group = [stage for stage in chosen if stage.alone == alone]
            with ThreadPoolExecutor(1 if alone else AT_ONCE) as pool:
                passed = pool.map(lambda stage: run(stage, deadline, env, arguments.logs), group)
                return [stage.name for stage, ok in zip(group, passed, strict=True) if not ok]

        failed = failures(alone=True) + failures(alone=False)
    print(f"The logs are in {arguments.logs}")
    sys.exit(f"Failed: {' '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
