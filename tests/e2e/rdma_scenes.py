"""What test_rdma.py runs in tests/softroce-vm. Emulation is slow, so all of it is small."""

import json
import re
import signal
import subprocess

from fleet import Instance, Pair, start_pair
from outputs import assert_equal_bits, generate_alone, random_ids
from scenes import Unavailable, play, scene
from server import BATON, ROOT, Server
from worker_kills import kill_and_await_replacement

MODEL = ROOT / "tests/fixtures/models/qwen3"
SMALL = (
    "--max-model-len",
    128,
    "--max-num-seqs",
    4,
    "--max-num-batched-tokens",
    32,
    "--num-gpu-blocks-override",
    16,
)
RDMA = ("--cache-transfer-protocol", "rdma,tcp", "--kv-transfer-timeout", 120)


def run_program(name: str, *arguments: str) -> None:
    """A GoogleTest program, of which some cases must run, and none be skipped."""
    command = [str(BATON.parent / "tests" / name), *arguments]
    run = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    print(run.stdout)
    assert run.returncode == 0
    assert re.search(r"\[  PASSED  \] [1-9]", run.stdout) and "SKIPPED" not in run.stdout


@scene
def the_manager() -> None:
    run_program("rdma_verbs_test")


@scene
def the_doctor() -> None:
    unprivileged = ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock"]
    command = [*unprivileged, str(BATON), "doctor", "--json", "--device", "cpu"]
    findings = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["findings"]
    (rdma,) = (finding for finding in findings if finding["topic"] == "rdma")
    print(rdma)
    assert rdma["status"] == "warning" and "ulimit -l" in rdma["advice"]
    assert "would use rxe0 port 1" in rdma["text"] and rdma["facts"]["ports"][0]["active"]


@scene
def the_messagers() -> None:
    run_program("transfer_test", "--gtest_filter=*rdma*")


@scene
def a_pair_gives_a_single_servers_bits_also_after_S38_a_restart() -> None:
    prompts = [random_ids(count, seed=count) for count in (17, 40)]
    settings = [{"max_tokens": 2, "temperature": 1, "seed": 5, "n": 2}]
    with (
        Server(MODEL, *SMALL, wait=False) as plain,
        start_pair(MODEL, *SMALL, *RDMA, prefill=["--tensor-parallel-size", 2]) as pair,
    ):
        plain.wait_until_ready()
        expected = generate_alone(plain, prompts, settings)
        with pair.transfers("rdma"):
            assert_equal_bits(generate_alone(pair.front, prompts, settings), expected)
        for instance in (pair.prefill, pair.decode):
            instance.wait_for_log(re.escape("RDMA uses rxe0 port 1, GID 1 (RoCE v2, 192.0.2.1)"))
            instance.wait_for_log("RDMA reaches the KV pool directly")

        for side in (pair.prefill, pair.decode):
            kill_and_await_replacement(side)
            fresh = [random_ids(20, seed=side.pid)]
            with pair.transfers("rdma"):
                outputs = generate_alone(pair.front, fresh, settings)
            assert_equal_bits(outputs, generate_alone(plain, fresh, settings))

        pair.decode.stop(signal.SIGKILL)
        with Instance(
            MODEL, "decode", *SMALL, *RDMA, "--rdma-device", "rxe0:1", "--rdma-gid-index", 1, "-tp", 3
        ) as again:
            again.prefill = pair.prefill.address
            with Pair(pair.prefill, again, again).transfers("rdma"):
                assert_equal_bits(generate_alone(again, prompts, settings), expected)


@scene
def gpus_that_the_card_cannot_reach_are_staged() -> None:
    if not (BATON.parent / "libbaton_cuda.so").exists():
        raise Unavailable("the CUDA toolkit was not found at build time")
    flags = (
        "--device",
        "cuda",
        "--enforce-eager",
        "--no-enable-prefix-caching",
        "--num-gpu-blocks-override",
        8,
    )
    prompts, settings = [random_ids(18, seed=1)], [{"max_tokens": 1}]
    with start_pair(
        MODEL,
        *SMALL,
        *RDMA,
        *flags,
        prefix=["bash", ROOT / "tests/on-simulator"],
        env={"CUDA_VISIBLE_DEVICES": None, "BATON_BUILD": BATON.parent},
    ) as pair:
        with pair.transfers("rdma"):
            outputs = generate_alone(pair.front, prompts, settings)
        for instance in (pair.prefill, pair.decode):
            instance.wait_for_log("RDMA stages the KV pool through host memory")
        pair.decode.prefill = None  # now it is a plain server, which spares starting one
        assert_equal_bits(outputs, generate_alone(pair.decode, prompts, settings))


if __name__ == "__main__":
    play()
