"""Measures a GPU server through its HTTP API, on random weights of Llama-3.1-8B's shape, with and without
--no-exact; or with --quantized, in the integer formats; or with --experts, on a mixture of experts. Under
--tiny the model and the workloads are toys, and the figures mean nothing.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from checkpoints import copy_model
from gpu import GpuServer
from server import Server

LLAMA_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}
TINY = LLAMA_8B | {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "vocab_size": 400}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 1}
# A third of Qwen3-30B-A3B's layers and vocabulary.
MIXTURE = LLAMA_8B | {
    "hidden_size": 2048,
    "num_hidden_layers": 16,
    "num_key_value_heads": 4,
    "vocab_size": 50688,
}
MIXTURE |= {"num_local_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
TINY_MIXTURE = TINY | {"num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


@dataclass(frozen=True)
class Workload:
    requests: int
    prompts: int  # in each request
    prompt_tokens: int
    new_tokens: int
    rounds: int  # after one that is not counted, in which kernels are probed and graphs recorded
    cached: bool = False  # every round has the same prompts, so that only decoding is timed


TOYS = {"one stream": Workload(1, 1, 4, 4, rounds=1), "bulk": Workload(2, 2, 4, 3, rounds=1)}
LONG, LONG_TOY = (
    Workload(1, 16, 4096, 128, rounds=1, cached=True),
    Workload(1, 2, 20, 3, rounds=1, cached=True),
)
# Of a gated matrix, and of any other.
BITS = {"none": (16, 16), "wint8": (8, 8), "wint4": (4, 5)}


def full_workloads(bandwidth: float) -> dict[str, Workload]:
    """An H100 gets 64 requests. A slower GPU gets fewer, so that it takes no longer."""
    requests = min(64, max(4, round(64 * (bandwidth / 2.8e12) ** 1.5)))
    return {
        "one stream": Workload(1, 1, 4, 256, rounds=3),
        "bulk": Workload(requests, 32, 128, 128, rounds=1),
    }


def write_model(shape: dict[str, int], parent: Path) -> Path:
    """The tokenizer is filled up too, since ids beyond its size would not be sampled from."""
    config = {**shape, "tie_word_embeddings": False, "mlp_only_layers": []}
    like = "qwen3-moe" if "num_local_experts" in shape else "llama"
    folder = copy_model(like, parent, config, {"model.safetensors": None})
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {f"word{token}": token for token in range(len(vocabulary), shape["vocab_size"])}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def bytes_read_for_a_token(shape: dict[str, int], quantization: str) -> int:
    """Every matrix but the embedding, the routers and the experts that it does not choose."""
    inner = shape.get("num_experts_per_tok", 1) * shape.get(
        "moe_intermediate_size", shape["intermediate_size"]
    )
    attention = 2 * (shape["num_attention_heads"] + shape["num_key_value_heads"]) * shape["head_dim"]
    gated_rows = shape["num_hidden_layers"] * 2 * inner
    rows = shape["num_hidden_layers"] * (attention + inner) + shape["vocab_size"]
    gated_bits, bits = BITS[quantization]
    return (gated_bits * gated_rows + bits * rows) * shape["hidden_size"] // 8


def output_tokens_a_second(server: Server, work: Workload, ids: random.Random) -> float:
    def complete(prompts: list[list[int]]) -> int:
        reply = server.complete(prompts, max_tokens=work.new_tokens, temperature=0, ignore_eos=True)
        return int(reply["usage"]["completion_tokens"])

    if work.cached:
        ids = random.Random(1)
    requests = [
        [ids.choices(range(3, 300), k=work.prompt_tokens) for _ in range(work.prompts)]
        for _ in range(work.requests)
    ]
    with ThreadPoolExecutor(work.requests) as pool:
        start = time.perf_counter()
        return sum(pool.map(complete, requests)) / (time.perf_counter() - start)


def measure(model: Path, workloads: dict[str, Workload], *flags: str) -> dict[str, float]:
    ids = random.Random(0)
    batches = ["--max-num-seqs", 1024, "--max-num-batched-tokens", 4096]
    with GpuServer(model, "--load-format", "dummy", *batches, *flags) as server:
        return {
            name: statistics.median(
                [output_tokens_a_second(server, work, ids) for _ in range(1 + work.rounds)][1:]
            )
            for name, work in workloads.items()
        }


def report(model: Path, workloads: dict[str, Workload], method: str, bandwidth: float) -> dict[str, float]:
    speeds = measure(model, workloads, "--quantization", method)
    start = "*" if method == "none" else f"* {method},"
    for name, work in workloads.items():
        print(f"{start} {name}: {speeds[name]:.1f} tokens/s over {work.requests * work.prompts} sequence(s)")
    shape = json.loads((model / "config.json").read_text())
    share = speeds["one stream"] * bytes_read_for_a_token(shape, method) / bandwidth
    print(f"{start} one stream reads weights at {share:.1%} of {bandwidth / 1e9:.0f} GB/s")
    return speeds


def compare_exactness(model: Path, workloads: dict[str, Workload], bandwidth: float) -> None:
    exact = report(model, workloads, "none", bandwidth)  # first, in case time runs out
    for name, speed in measure(model, workloads, "--no-exact").items():
        print(f"* {name}: {speed:.1f} with --no-exact; the promise costs {1 - exact[name] / speed:.1%}")


def compare_formats(model: Path, workloads: dict[str, Workload], long: Workload, bandwidth: float) -> None:
    name = "long context"
    report(model, workloads, "wint8", bandwidth)
    wide = report(model, workloads | {name: long}, "wint4", bandwidth)[name]
    narrow = measure(model, {name: long}, "--quantization", "wint4", "--kv-cache-dtype", "int8")[name]
    print(f"* wint4, {name}: {narrow:.1f} with an int8 cache, {narrow / wide:.2f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bandwidth", type=float, required=True, help="bytes a second, from gpu_limits")
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--quantized", action="store_true")
    parser.add_argument("--experts", action="store_true")
    arguments = parser.parse_args()
    shape, workloads = (TINY, TOYS) if arguments.tiny else (LLAMA_8B, full_workloads(arguments.bandwidth))
    if arguments.experts:
        shape = TINY_MIXTURE if arguments.tiny else MIXTURE
    with tempfile.TemporaryDirectory() as parent:
        model = write_model(shape, Path(parent))
        if arguments.experts:
            report(model, workloads, "none", arguments.bandwidth)
        elif arguments.quantized:
            compare_formats(model, workloads, LONG_TOY if arguments.tiny else LONG, arguments.bandwidth)
        else:
            compare_exactness(model, workloads, arguments.bandwidth)


if __name__ == "__main__":
    main()
