"""Runs `baton bench` on random weights of a published mixture's shape, cut down to a few layers.

    PYTHONPATH=tests/e2e python3 tests/bench/experts.py SHAPE [--layers N] [FLAGS OF baton bench]

The vocabulary is cut in the same proportion, so the head keeps its share of a step. Every layer that is left
has experts. Run it on an otherwise idle machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from server import BATON

SHAPES: dict[str, dict[str, Any]] = {
    "Qwen3-30B-A3B": {
        "architectures": ["Qwen3MoeForCausalLM"],
        "num_hidden_layers": 48,
        "vocab_size": 151936,
        "hidden_size": 2048,
        "num_attention_heads": 32,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "norm_topk_prob": True,
    },
    "ERNIE-4.5-21B-A3B": {
        "architectures": ["Ernie4_5_MoeForCausalLM"],
        "num_hidden_layers": 28,
        "vocab_size": 103424,
        "hidden_size": 2560,
        "num_attention_heads": 20,
        "moe_num_experts": 64,
        "moe_k": 6,
        "moe_intermediate_size": 1536,
        "moe_num_shared_experts": 2,
        "moe_layer_start_index": 0,
        "tie_word_embeddings": True,
    },
}
COMMON = {"num_key_value_heads": 4, "head_dim": 128, "max_position_embeddings": 8192}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--layers", type=int, default=2)
    arguments, flags = parser.parse_known_args()
    shape = SHAPES[arguments.shape]
    tokens = shape["vocab_size"] * arguments.layers // shape["num_hidden_layers"]
    config = shape | COMMON | {"num_hidden_layers": arguments.layers, "vocab_size": tokens}
    with tempfile.TemporaryDirectory() as model:
        Path(model, "config.json").write_text(json.dumps(config))
        given = ["--load-format", "dummy", "--served-model-name", arguments.shape, "--workloads", "decode"]
        return subprocess.call([BATON, "bench", model, *given, *flags])


if __name__ == "__main__":
    sys.exit(main())
