"""RDMA on real verbs, in one boot of tests/softroce-vm; and a host that has no RDMA."""

import os
from pathlib import Path

import pytest

import rdma_scenes
from checkpoints import MODELS
from fleet import start_pair
from outputs import generate, random_ids
from scenes import names_in
from server import refusal
from stage import Stage

without_rdma = pytest.mark.skipif(any(Path("/sys/class/infiniband").glob("*")), reason="this host has RDMA")
# In an emulated machine these take longer than all the rest together.
SLOW = ("gpus", "doctor")
SCENES = [
    name
    for name in names_in("rdma_scenes")
    if not any(word in name for word in SLOW) or os.environ.get("BATON_SLOW") == "1"
]


@pytest.fixture(scope="module")
def vm(request):
    return Stage(request, "softroce-vm", rdma_scenes)


@pytest.mark.parametrize("scene", SCENES)
def test_on_soft_roce(vm, scene):
    vm.check(scene)


@without_rdma
def test_a_host_without_a_device_says_so_and_takes_the_next_protocol(llama):
    prompts = [random_ids(40, seed=1)]
    with start_pair(MODELS / "llama", "--cache-transfer-protocol", "rdma,tcp") as pair:
        with pair.transfers("tcp"):
            assert generate(pair.front, prompts, max_tokens=4) == generate(llama, prompts, max_tokens=4)
        pair.decode.wait_for_log("rdma: this host has no RDMA device")


@without_rdma
def test_a_start_that_leaves_no_other_protocol_is_refused():
    log = refusal(MODELS / "llama", "--splitwise-role", "decode", "--cache-transfer-protocol", "rdma")
    assert "no --cache-transfer-protocol works here; rdma: this host has no RDMA device" in log


def test_a_device_that_the_host_lacks_is_refused_by_name():
    log = refusal(MODELS / "llama", "--splitwise-role", "decode", "--rdma-device", "mlx5_O")
    assert '--rdma-device names "mlx5_O"' in log
